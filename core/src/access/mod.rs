//! Who is asking, and what they may do. Every protocol's front takes the same steps: it turns a
//! request's `Claim` into a `Principal`, has each thing that the request touches authorised, and
//! audits what an administrator changes.
//!
//! A broker with neither users nor an administrator's secret is open: it checks nothing.

mod claim;
mod edit;
pub mod plain;
mod rule;
#[cfg(test)]
mod tests;
mod user;

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use self::claim::Claim;
pub use self::claim::Credentials;
pub use self::edit::{Intent, Revoke, UserEdit};
pub(crate) use self::edit::{UserChange, changes_for};
pub use self::rule::{Action, Actions, Kind, Pattern, Rule, Source, parse_source};
pub use self::user::{Account, Secret};
pub(crate) use self::user::{User, Users};
use crate::catalog::names;
use crate::context::Context;
use crate::operation::{Quoted, Refusal};
use crate::probe::Bug;
use crate::wire::{Record, properties};

/// The administrator whose secret is a setting, and who is not in the store.
pub const ADMINISTRATOR: &str = "admin";

/// The settings that say who may come in before any user is stored.
#[derive(Debug, Clone, Default)]
pub struct Access {
    /// The secret of the user [`ADMINISTRATOR`].
    pub admin_secret: Option<Secret>,
    /// Whether a request that names no user may do everything, even once there are users.
    pub allow_anonymous: bool,
}

/// What an [`Action`] is done to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Resource<'a> {
    /// A topic, which need not exist.
    Topic(&'a str),
    /// A consumer group, which need not exist.
    Group(&'a str),
    /// The broker as a whole, or all its topics or groups at once.
    Cluster,
}

impl fmt::Display for Resource<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Topic(name) => write!(f, "the topic {}", Quoted(name)),
            Self::Group(name) => write!(f, "the group {}", Quoted(name)),
            Self::Cluster => f.write_str("the cluster"),
        }
    }
}

/// Who was shown to be asking. It holds no secret and no rule, so it may travel with a request, and
/// one that is kept follows changes to its user.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Principal {
    who: Who,
    source: IpAddr,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
enum Who {
    Anonymous,
    Administrator,
    User(Arc<str>),
}

impl Principal {
    /// For what the broker does of its own accord.
    pub(crate) const BROKER: Self =
        Self { who: Who::Administrator, source: IpAddr::V4(Ipv4Addr::UNSPECIFIED) };

    /// A client that has yet to say who it is.
    pub(crate) fn anonymous(source: IpAddr) -> Self {
        Self { who: Who::Anonymous, source: source.to_canonical() }
    }

    /// Logs an administrative action, with who asked for it.
    pub(crate) fn audit(&self, action: impl fmt::Display) {
        tracing::info!(target: "audit", from = %self.source, "audit: {self} asks to {action}");
    }
}

impl fmt::Display for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.who {
            Who::Anonymous => f.write_str("an anonymous client"),
            Who::Administrator => write!(f, "the user {}", Quoted(ADMINISTRATOR)),
            Who::User(name) => write!(f, "the user {}", Quoted(name)),
        }
    }
}

impl Context {
    #[inline]
    pub(crate) fn is_open(&self) -> bool {
        self.config.access.admin_secret.is_none() && self.catalog.users().is_empty()
    }

    /// Checks a request's proof of who sent it. An unknown user, a disabled one and a wrong secret
    /// get the same answer after the same work.
    pub(crate) fn authenticate(&self, claim: Claim, source: IpAddr) -> Result<Principal, Refusal> {
        let anonymous = Principal::anonymous(source);
        let Some(name) = claim.user().filter(|_| !self.is_open()) else {
            return self.rules_of(&anonymous).map(|_| anonymous);
        };
        let known = match &self.config.access.admin_secret {
            Some(secret) if name == ADMINISTRATOR => Some((Who::Administrator, secret)),
            _ => self
                .enabled_user(name)
                .map(|user| (Who::User(user.account.name.clone()), &user.secret)),
        };
        let is_proven = claim.is_proven_by(known.as_ref().map(|(_, secret)| *secret));
        match known {
            Some((who, _)) if is_proven || Bug::TrustAnySignature.is_planted() => {
                Ok(Principal { who, ..anonymous })
            }
            _ => Err(Refusal::Forbidden(format!(
                "the user {} is unknown or disabled, or the secret is wrong",
                Quoted(name)
            ))),
        }
    }

    pub(crate) fn authorise(
        &self,
        principal: &Principal,
        action: Action,
        resource: Resource,
    ) -> Result<(), Refusal> {
        let (cluster, source) = (&self.config.cluster_name, principal.source);
        match self.rules_of(principal)? {
            Some(account) if !account.allows(action, resource, cluster, source) => Err(
                Refusal::Forbidden(format!("{principal} lacks {action} permission on {resource}")),
            ),
            _ => Ok(()),
        }
    }

    /// No rule can grant the managing of users, since that would grant everything.
    pub(crate) fn authorise_administrator(&self, principal: &Principal) -> Result<(), Refusal> {
        match self.rules_of(principal)? {
            Some(_) => Err(Refusal::Forbidden(format!("{principal} is not an administrator"))),
            None => Ok(()),
        }
    }

    /// Whether a message may be read. Being in its group is not enough for a retry, which
    /// also takes the right to read the topic that it came from.
    pub(crate) fn authorise_message(
        &self,
        principal: &Principal,
        message: &Record,
    ) -> Result<(), Refusal> {
        let topic = String::from_utf8_lossy(message.topic);
        self.authorise(principal, Action::Sub, Resource::Topic(&topic))?;
        names::retried_group(&topic)
            .map_or(Ok(()), |group| self.authorise_origin(principal, group, message.properties))
    }

    /// Whether the topic may be read that a message would name as its origin in a retry topic.
    pub(crate) fn authorise_origin(
        &self,
        principal: &Principal,
        group: &str,
        properties: &[u8],
    ) -> Result<(), Refusal> {
        let may_read = |topic: &str| self.authorise(principal, Action::Sub, Resource::Topic(topic));
        let mut origins = properties::iter(properties).filter(|(name, _)| *name == b"RETRY_TOPIC");
        origins.try_for_each(|(_, origin)| {
            let origin = String::from_utf8_lossy(origin);
            // An ordered Java consumer leaves its namespace out.
            may_read(&origin).or_else(|refusal| match group.split_once('%') {
                Some((namespace, _)) => may_read(&format!("{namespace}%{origin}")),
                None => Err(refusal),
            })
        })
    }

    /// Whether a claim names a user that this node's catalog does not have.
    pub(crate) fn lacks_user(&self, claim: &Claim) -> bool {
        let is_stored = |name| self.catalog.users().contains_key(name);
        claim.user().is_some_and(|name| name != ADMINISTRATOR && !is_stored(name))
    }

    /// Whether nothing need be checked for this principal.
    #[inline]
    pub(crate) fn is_unrestricted(&self, principal: &Principal) -> bool {
        self.is_open() || matches!(self.rules_of(principal), Ok(None))
    }

    /// The account that binds a principal, or none if it may do everything.
    fn rules_of(&self, principal: &Principal) -> Result<Option<&Account>, Refusal> {
        match &principal.who {
            _ if self.is_open() => Ok(None),
            Who::Administrator => Ok(None),
            Who::Anonymous if self.config.access.allow_anonymous => Ok(None),
            Who::Anonymous => Err(Refusal::Forbidden(
                "this broker needs credentials, and the request has none".into(),
            )),
            Who::User(name) => match self.enabled_user(name) {
                Some(user) => Ok(Some(&user.account).filter(|account| !account.is_admin)),
                None => Err(Refusal::Forbidden(format!("{principal} was removed or disabled"))),
            },
        }
    }

    fn enabled_user(&self, name: &str) -> Option<&Arc<User>> {
        self.catalog.users().get(name).filter(|user| user.account.is_enabled)
    }
}
