//! SQL92 filters, with the meaning that RocketMQ 5.5.1 gives them.
//!
//! That is not quite the standard's, and consumers depend on it: a filter that is any stricter here
//! loses their messages. `docs/filters.md` has the rules and the few deliberate differences.

mod evaluate;
mod parser;
mod tag_hashes;
#[cfg(test)]
mod tests;
mod token;
mod value;

use self::evaluate::Properties;
use self::value::{Number, Value};
use crate::Set;
use crate::operation::{Quoted, Refusal};

/// Parsing, evaluating and dropping recurse a few frames for each level.
const MAX_NESTING: usize = 64;

/// Their values are kept on the stack while a message is judged.
const MAX_PROPERTIES: usize = 256;

/// Conditions whose cost grows with a message's values rather than with their own text.
const MAX_SCANS: usize = 128;

/// A parsed expression.
#[derive(Debug)]
pub(crate) struct Sql {
    text: Box<str>,
    root: Node,
    /// The properties that it mentions. A node refers to one by its place here.
    names: Set<Box<[u8]>>,
    /// If only some tags can match, their hashes, sorted.
    tag_hashes: Option<Box<[u32]>>,
}

#[derive(Debug)]
enum Node {
    Null,
    Boolean(bool),
    Number(Number),
    Text(Box<[u8]>),
    Property(usize),
    Negate(Box<Node>),
    /// A property where a condition belongs. Its value is text, so this is never true.
    BareProperty(usize),
    Not(Box<Node>),
    /// A whole chain of one operator, so that its length costs no depth.
    Chain(Junction, Vec<Node>),
    Equal(Box<[Node; 2]>),
    Order(Order, Box<[Node; 2]>),
    /// The value, then its bounds.
    Between(Box<[Node; 3]>),
    /// A property and the sorted texts.
    In(usize, Box<[Box<[u8]>]>),
    Search {
        place: Place,
        negated: bool,
        within: Box<Node>,
        needle: Box<[u8]>,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Junction {
    And,
    Or,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Order {
    Less,
    AtMost,
    AtLeast,
    Greater,
}

/// Where in a text another is looked for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Place {
    Start,
    Anywhere,
    End,
}

/// What is wrong with an expression. Only `at` is the client's text.
#[derive(Debug)]
struct Problem<'a> {
    /// The expression from the offending place to its end.
    at: &'a str,
    cause: String,
}

impl Sql {
    pub(super) fn parse(text: &str) -> Result<Self, Refusal> {
        let (root, names) = parser::parse(text).map_err(|problem| problem.refusal(text))?;
        let tag_hashes = tag_hashes::that_can_match(&root, &names);
        Ok(Self { text: text.into(), root, names, tag_hashes })
    }

    pub(super) fn text(&self) -> &str {
        &self.text
    }

    pub(super) fn may_match(&self, tag_hash: u32) -> bool {
        self.tag_hashes.as_ref().is_none_or(|hashes| hashes.binary_search(&tag_hash).is_ok())
    }

    /// Whether a message with these properties, in wire form, is wanted.
    pub(super) fn matches(&self, properties: &[u8]) -> bool {
        self.evaluate(properties) == Ok(Some(true))
    }

    fn evaluate(&self, properties: &[u8]) -> Result<Option<bool>, value::Mismatch> {
        Properties::find(&self.names, properties).evaluate(&self.root).map(Value::truth)
    }
}

impl Junction {
    /// The value of one condition that settles the whole chain.
    fn decisive(self) -> bool {
        self == Self::Or
    }
}

impl<'a> Problem<'a> {
    fn new(at: &'a str, cause: impl Into<String>) -> Self {
        Self { at, cause: cause.into() }
    }

    fn refusal(self, text: &str) -> Refusal {
        let Self { at, cause } = self;
        let position = text[..text.len() - at.len()].chars().count() + 1;
        let place = if at.is_empty() { "its end".into() } else { Quoted(at).to_string() };
        Refusal::BadFilter(format!("bad SQL92 filter at character {position} ({place}): {cause}"))
    }
}
