//! Which of a topic's messages a consumer asks for.

use crate::Now;
use crate::client::{Error, java};
use crate::wire::body::Subscription;

/// Which of a topic's messages a consumer wants. All members of a group should want the same.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Filter {
    /// Every one.
    All,
    /// Those with one of these tags, as in `paid || refunded`.
    Tags(String),
    /// Those whose properties satisfy an SQL92 expression, as in `amount > 100`.
    Sql(String),
}

impl Filter {
    /// Brokers filter by the hashes of the tags, so those are sent too.
    pub(super) fn subscription(&self, topic: String, now: Now) -> Result<Subscription, Error> {
        let (language, text) = match self {
            Self::Sql(text) => ("SQL92", text.as_str()),
            Self::Tags(tags) if !tags.trim().is_empty() => ("TAG", tags.trim()),
            Self::Tags(_) | Self::All => ("TAG", "*"),
        };
        // RocketMQ answers a pull with a bad expression with every message.
        let tags_set = match crate::filter::Filter::parse(language, text) {
            Err(refusal) => return Err(Error::Invalid(refusal.to_string())),
            Ok(crate::filter::Filter::Tags(tags)) => {
                tags.iter().map(|(_, tag)| tag.to_string()).collect()
            }
            Ok(_) => Vec::new(),
        };
        Ok(Subscription {
            topic,
            sub_string: text.into(),
            expression_type: language.into(),
            sub_version: now.wall_ms,
            code_set: tags_set.iter().map(|tag: &String| java::hash_code(tag)).collect(),
            tags_set,
        })
    }
}

/// Whether a message with these properties has one of a subscription's tags, if that names any.
/// Brokers compare only hashes.
pub(super) fn has_tag(tags: &[String], properties: &[u8]) -> bool {
    use crate::wire::properties::{TAGS, get};
    let is_wanted = |tag: &[u8]| tags.iter().any(|wanted| wanted.as_bytes() == tag);
    tags.is_empty() || get(properties, TAGS).is_some_and(is_wanted)
}
