//! A stored user, and what its rules come to.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Action, Kind, Resource, Rule};
use crate::catalog::names;

pub(crate) type Users = BTreeMap<Arc<str>, Arc<User>>;

/// Both signature schemes are keyed with the secret itself, so no hash can stand in for it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct User {
    pub(crate) account: Account,
    pub(super) secret: Secret,
}

/// A secret key, which no formatting shows.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Secret(String);

impl Secret {
    /// The key itself.
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Whether it may be a user's. The complaint does not repeat it.
    pub fn check(&self) -> Result<(), &'static str> {
        if !(6..=256).contains(&self.0.len()) {
            return Err("a secret must be 6 to 256 bytes long");
        }
        if self.0.trim() != self.0 || self.0.contains(char::is_control) {
            return Err("a secret must be one line, with no space at either end");
        }
        Ok(())
    }
}

impl<T: Into<String>> From<T> for Secret {
    fn from(key: T) -> Self {
        Self(key.into())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// All that may be shown of a user.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    /// What RocketMQ calls the access key.
    pub name: Arc<str>,
    /// An administrator may do everything, whatever the rules say.
    pub is_admin: bool,
    /// A disabled user may do nothing.
    pub is_enabled: bool,
    /// What no rule allows is denied.
    pub rules: Vec<Rule>,
}

impl Account {
    pub(super) fn allows(
        &self,
        action: Action,
        resource: Resource,
        cluster: &str,
        source: IpAddr,
    ) -> bool {
        let decide = |action, kind, name: &str, stem: &str| {
            let about = |rule: &&Rule| {
                rule.pattern.matches(kind, name) && rule.pattern.name.starts_with(stem)
            };
            let verdict = |action| {
                let rules = self.rules.iter().filter(|rule| rule.covers(action, source));
                rules.filter(about).max_by_key(|rule| rule.rank()).map(|rule| !rule.denies)
            };
            // Clients look at the offsets and members of what they use.
            let is_used = || [Action::Pub, Action::Sub].map(verdict).contains(&Some(true));
            verdict(action).or_else(|| (action == Action::Get && is_used()).then_some(true))
        };
        let allows = |action, kind, name: &str| decide(action, kind, name, "") == Some(true);
        let topic = match resource {
            Resource::Cluster => return allows(action, Kind::Cluster, cluster),
            Resource::Group(group) => return allows(action, Kind::Group, group),
            Resource::Topic(topic) => topic,
        };
        let Some(group) = names::owning_group(topic) else {
            // Clients that trace send there without their application knowing.
            let is_trace = action == Action::Pub && topic == names::TRACE_TOPIC;
            return decide(action, Kind::Topic, topic, "").unwrap_or(is_trace);
        };
        // A group's topics hold other topics' messages, so `Topic:*` alone does not open them.
        decide(action, Kind::Topic, topic, "%").unwrap_or_else(|| {
            allows(if action == Action::Pub { Action::Sub } else { action }, Kind::Group, group)
                && (names::is_retry_topic(topic)
                    || !matches!(action, Action::Pub | Action::Sub)
                    || allows(action, Kind::Topic, topic))
        })
    }
}
