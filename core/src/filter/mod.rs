//! Which messages a subscription wants.

mod cache;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use self::cache::FilterCache;
use crate::operation::{Quoted, Refusal};
use crate::wire::{Record, properties};

const MAX_EXPRESSION_BYTES: usize = 32 * 1024;

/// A filter as its client wrote it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Expression {
    /// `TAG`, or empty for the same.
    pub(crate) language: String,
    pub(crate) text: String,
}

#[derive(Debug, Clone)]
pub(crate) enum Filter {
    All,
    /// Each tag with its hash, sorted.
    Tags(Arc<[(u32, Box<str>)]>),
}

/// What the index keeps of a tag, so that most unwanted messages need not be read.
pub(crate) fn tag_hash(tag: &[u8]) -> u32 {
    crc32fast::hash(tag)
}

impl Filter {
    pub(crate) fn parse(language: &str, text: &str) -> Result<Self, Refusal> {
        if !matches!(language, "" | "TAG") {
            return Err(Refusal::BadFilter(format!(
                "filters of type {} are not supported",
                Quoted(language)
            )));
        }
        if text.len() > MAX_EXPRESSION_BYTES {
            return Err(Refusal::BadFilter(format!(
                "a filter is limited to {MAX_EXPRESSION_BYTES} bytes"
            )));
        }
        if matches!(text.trim(), "" | "*") {
            return Ok(Self::All);
        }
        let tags = text.split("||").map(str::trim).filter(|tag| !tag.is_empty());
        let mut tags: Vec<_> = tags.map(|tag| (tag_hash(tag.as_bytes()), tag.into())).collect();
        if tags.is_empty() {
            return Err(Refusal::BadFilter(format!("the filter {} names no tag", Quoted(text))));
        }
        tags.sort_unstable();
        tags.dedup();
        Ok(Self::Tags(tags.into()))
    }

    /// True only if this wants every message that `other` wants.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::All, _) => true,
            (Self::Tags(ours), Self::Tags(theirs)) => {
                theirs.iter().all(|tag| ours.binary_search(tag).is_ok())
            }
            _ => false,
        }
    }

    /// False if a message whose tag has this hash cannot match.
    pub(crate) fn may_match(&self, tag_hash: u32) -> bool {
        match self {
            Self::All => true,
            Self::Tags(tags) => tags.binary_search_by_key(&tag_hash, |(hash, _)| *hash).is_ok(),
        }
    }

    /// Whether a message, in wire form, is wanted.
    pub(crate) fn matches(&self, mut message: &[u8]) -> bool {
        let Self::Tags(tags) = self else { return true };
        let tag = Record::parse(&mut message)
            .and_then(|record| properties::get(record.properties, properties::TAGS));
        tag.is_some_and(|tag| {
            tags.binary_search_by(|(hash, text)| {
                (*hash, text.as_bytes()).cmp(&(tag_hash(tag), tag))
            })
            .is_ok()
        })
    }
}

/// Equal filters want the same messages.
impl PartialEq for Filter {
    fn eq(&self, other: &Self) -> bool {
        self.covers(other) && other.covers(self)
    }
}

impl Eq for Filter {}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::tagged_record;

    #[test]
    fn tags_match_by_their_text_and_not_by_their_hash() {
        let filter = Filter::parse("TAG", " plumless || 支付 ||").unwrap();
        assert!(filter.may_match(tag_hash(b"buckeroo")), "these two words share a CRC-32");
        assert!(!filter.matches(&tagged_record("buckeroo")));
        assert!(
            filter.matches(&tagged_record("plumless")) && filter.matches(&tagged_record("支付"))
        );
    }

    #[test]
    fn a_filter_without_a_tag_is_refused() {
        assert!(matches!(Filter::parse("", " * "), Ok(Filter::All)));
        assert!(matches!(Filter::parse("TAG", "||"), Err(Refusal::BadFilter(_))));
    }
}
