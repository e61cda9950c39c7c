//! One permission or prohibition: which actions, on which names, from which addresses.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use strum::IntoEnumIterator;

use crate::operation::Quoted;

const MAX_NAME_BYTES: usize = 255;

/// A network of clients, or one address.
pub type Source = ipnet::IpNet;

/// What a request does, by RocketMQ 5's names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::EnumString, strum::EnumIter)]
#[strum(ascii_case_insensitive)]
pub enum Action {
    /// Send to a topic, and end or recall what was sent.
    Pub = 1,
    /// Read a topic's messages, or be a member of a group.
    Sub = 2,
    /// Make a topic or a group by hand.
    Create = 4,
    /// Change settings, or a group's offsets.
    Update = 8,
    /// Delete a topic or a group.
    Delete = 16,
    /// See settings, offsets, members and statistics.
    Get = 32,
    /// See all topics or groups at once.
    List = 64,
}

impl Action {
    /// Whether it is an administrator's change, which is logged.
    pub(crate) fn is_audited(self) -> bool {
        matches!(self, Self::Create | Self::Update | Self::Delete)
    }
}

/// A set of [`Action`]s, written as `Pub,Sub` or `All`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Actions(u8);

impl Actions {
    /// Every action.
    pub const ALL: Self = Self(127);

    /// Whether the set has this action.
    pub fn contains(self, action: Action) -> bool {
        self.0 & action as u8 != 0
    }

    pub(super) fn is_empty(self) -> bool {
        self.0 & Self::ALL.0 == 0
    }

    pub(super) fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub(super) fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl FromIterator<Action> for Actions {
    fn from_iter<I: IntoIterator<Item = Action>>(actions: I) -> Self {
        Self(actions.into_iter().fold(0, |bits, action| bits | action as u8))
    }
}

impl FromStr for Actions {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.split([',', '|']).map(str::trim).try_fold(Self::default(), |set, word| {
            if word.eq_ignore_ascii_case("all") {
                return Ok(Self::ALL);
            }
            let action = word.parse().map_err(|_| {
                format!(
                    "{} is not Pub, Sub, Create, Update, Delete, Get, List or All",
                    Quoted(word)
                )
            })?;
            Ok(set.with([action].into_iter().collect()))
        })
    }
}

impl fmt::Display for Actions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::ALL {
            return f.write_str("All");
        }
        let names = Action::iter().filter(|action| self.contains(*action)).map(|it| it.to_string());
        f.write_str(&names.collect::<Vec<_>>().join(","))
    }
}

/// What sort of thing a [`Pattern`] names.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString,
)]
#[strum(ascii_case_insensitive)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Kind {
    Topic,
    Group,
    Cluster,
}

/// `Topic:orders`, `Group:billing-*`, `Cluster:*`, or `*` for everything.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern {
    pub(super) kind: Option<Kind>,
    pub(super) name: String,
    pub(super) is_prefix: bool,
}

impl Pattern {
    pub(super) fn every(kind: Kind) -> Self {
        Self { kind: Some(kind), name: String::new(), is_prefix: true }
    }

    pub(super) fn matches(&self, kind: Kind, name: &str) -> bool {
        self.kind.is_none_or(|own| own == kind)
            && if self.is_prefix { name.starts_with(&self.name) } else { name == self.name }
    }
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse =
            || {
                if text.trim() == "*" {
                    return Some(Self { kind: None, name: String::new(), is_prefix: true });
                }
                let (kind, name) = text.split_once(':')?;
                let (kind, name) = (kind.trim().parse().ok()?, name.trim());
                let (stem, is_prefix) =
                    name.strip_suffix('*').map_or((name, false), |it| (it, true));
                let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"%|_-.".contains(&byte);
                ((1..=MAX_NAME_BYTES).contains(&name.len()) && stem.bytes().all(plain))
                    .then(|| Self { kind: Some(kind), name: stem.into(), is_prefix })
            };
        parse().ok_or_else(|| {
            let forms = "Topic:NAME, Group:NAME, Cluster:NAME or *, where a name may end in *";
            format!("{} is not {forms}", Quoted(text))
        })
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.kind.map_or(Ok(()), |kind| write!(f, "{kind}:{}", self.name))?;
        f.write_str(if self.is_prefix { "*" } else { "" })
    }
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.to_string()
    }
}

/// Allows or denies some actions on what a pattern matches.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rule {
    /// What it is about.
    pub pattern: Pattern,
    /// What it allows or denies.
    pub actions: Actions,
    /// Whether it denies them.
    pub denies: bool,
    /// The clients' addresses for which it holds. Empty for all.
    pub sources: Vec<Source>,
}

impl Rule {
    pub(super) fn covers(&self, action: Action, source: IpAddr) -> bool {
        self.actions.contains(action)
            && (self.sources.is_empty() || self.sources.iter().any(|net| net.contains(&source)))
    }

    /// Of the rules that match, the highest decides.
    pub(super) fn rank(&self) -> impl Ord + use<> {
        let Pattern { kind, name, is_prefix } = &self.pattern;
        (kind.is_some(), !is_prefix, name.len(), self.denies)
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.denies { "deny" } else { "allow" };
        write!(f, "{verb} {} on {}", self.actions, self.pattern)?;
        let mut sources = self.sources.iter().enumerate();
        sources.try_for_each(|(at, net)| write!(f, "{}{net}", if at == 0 { " from " } else { "," }))
    }
}

/// Reads an address, or a network such as `10.0.0.0/8`.
pub fn parse_source(text: &str) -> Result<Source, String> {
    let text = text.trim();
    let address = || text.parse::<IpAddr>().map(|ip| ip.to_canonical().into());
    text.parse()
        .or_else(|_| address())
        .map_err(|_| format!("{} is not an address, or a network such as 10.0.0.0/8", Quoted(text)))
}
