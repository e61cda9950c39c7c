//! Judges one message, from left to right and without allocating.

use std::cmp::Ordering;

use super::value::{Mismatch, Value};
use super::{Junction, MAX_PROPERTIES, Node, Order, Place};
use crate::Set;
use crate::wire::properties;

/// True, false or unknown, unless the evaluation failed.
type Truth = Result<Option<bool>, Mismatch>;

/// A message's value for each name in an expression. Empty is missing, as it is to Java clients.
pub(super) struct Properties<'a>(heapless::Vec<&'a [u8], MAX_PROPERTIES>);

impl<'a> Properties<'a> {
    /// One pass, however often the expression mentions each name.
    pub(super) fn find(names: &Set<Box<[u8]>>, wire: &'a [u8]) -> Self {
        let mut values: heapless::Vec<&[u8], _> = names.iter().map(|_| &[][..]).collect();
        for (name, value) in properties::iter(wire) {
            if let Some(place) = names.get_index_of(name) {
                values[place] = value;
            }
        }
        Self(values)
    }

    pub(super) fn evaluate(&self, node: &'a Node) -> Result<Value<'a>, Mismatch> {
        let truth = match node {
            Node::Number(number) => return Ok(Value::Number(*number)),
            Node::Text(text) => return Ok(Value::Text(text)),
            Node::Property(place) => return Ok(self.get(*place).map_or(Value::Null, Value::Text)),
            Node::Negate(inner) => match self.evaluate(inner)? {
                Value::Number(number) => return Ok(Value::Number(-number)),
                _ => None,
            },
            Node::Null => None,
            Node::Boolean(truth) => Some(*truth),
            Node::BareProperty(place) => self.get(*place).map(|_| false),
            Node::Not(inner) => self.truth(inner)?.map(|truth| !truth),
            Node::Chain(junction, links) => {
                join(*junction, links.iter().map(|link| self.truth(link)))?
            }
            Node::Equal(sides) => self.evaluate(&sides[0])?.equals(self.evaluate(&sides[1])?)?,
            Node::Order(order, sides) => {
                self.order(self.evaluate(&sides[0])?, *order, &sides[1])?
            }
            Node::Between(parts) => {
                let value = self.evaluate(&parts[0])?;
                let bounds = [(Order::AtLeast, &parts[1]), (Order::AtMost, &parts[2])];
                let sides = bounds.into_iter().map(|(order, to)| self.order(value, order, to));
                join(Junction::And, sides)?
            }
            Node::In(place, texts) => self
                .get(*place)
                .map(|value| texts.binary_search_by(|text| (**text).cmp(value)).is_ok()),
            // These are never unknown, and with nothing to search both they and their NOT are false.
            Node::Search { needle, .. } if needle.is_empty() => Some(false),
            Node::Search { place, negated, within, needle } => match self.evaluate(within)? {
                Value::Text(text) => Some(place.has(text, needle) != *negated),
                _ => Some(false),
            },
        };
        Ok(truth.into())
    }

    fn get(&self, place: usize) -> Option<&'a [u8]> {
        Some(self.0[place]).filter(|value| !value.is_empty())
    }

    fn truth(&self, condition: &'a Node) -> Truth {
        self.evaluate(condition).map(Value::truth)
    }

    fn order(&self, left: Value<'a>, order: Order, right: &'a Node) -> Truth {
        if matches!(left, Value::Null) {
            return Ok(None);
        }
        Ok(left.compare(self.evaluate(right)?)?.map(|ordering| order.holds(ordering)))
    }
}

/// Three-valued AND or OR. It stops at the first decisive value, so what follows cannot fail it.
fn join(junction: Junction, truths: impl Iterator<Item = Truth>) -> Truth {
    let mut otherwise = Some(!junction.decisive());
    for truth in truths {
        match truth? {
            Some(truth) if truth == junction.decisive() => return Ok(Some(truth)),
            Some(_) => {}
            None => otherwise = None,
        }
    }
    Ok(otherwise)
}

impl Order {
    fn holds(self, ordering: Ordering) -> bool {
        match self {
            Self::Less => ordering.is_lt(),
            Self::AtMost => ordering.is_le(),
            Self::AtLeast => ordering.is_ge(),
            Self::Greater => ordering.is_gt(),
        }
    }
}

impl Place {
    fn has(self, text: &[u8], needle: &[u8]) -> bool {
        match self {
            Self::Start => text.starts_with(needle),
            Self::Anywhere => memchr::memmem::find(text, needle).is_some(),
            Self::End => text.ends_with(needle),
        }
    }
}
