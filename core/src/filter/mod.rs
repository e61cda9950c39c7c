//! Which messages a subscription wants.

mod cache;
mod sql;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use self::cache::FilterCache;
use self::sql::Sql;
use crate::operation::{Quoted, Refusal};
use crate::wire::{Record, properties};

const MAX_EXPRESSION_BYTES: usize = 32 * 1024;

/// The hash of a message that has no tag, or an empty one. Some tags have this hash too.
const NO_TAG: u32 = 0;

/// A filter as its client wrote it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Expression {
    /// `SQL92` or `TAG`. Empty means `TAG`.
    pub(crate) language: String,
    pub(crate) text: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(into = "Expression", try_from = "Expression")]
pub(crate) enum Filter {
    All,
    /// Each tag with its hash, sorted.
    Tags(Arc<[(u32, Box<str>)]>),
    Sql(Arc<Sql>),
}

/// What the index keeps of a tag, so that most unwanted messages need not be read.
pub(crate) fn tag_hash(tag: &[u8]) -> u32 {
    crc32fast::hash(tag)
}

impl Filter {
    pub(crate) fn parse(language: &str, text: &str) -> Result<Self, Refusal> {
        if text.len() > MAX_EXPRESSION_BYTES {
            return Err(Refusal::BadFilter(format!(
                "a filter is limited to {MAX_EXPRESSION_BYTES} bytes"
            )));
        }
        match language {
            "" | "TAG" => Self::parse_tags(text),
            "SQL92" => Ok(Self::Sql(Sql::parse(text)?.into())),
            _ => Err(Refusal::BadFilter(format!(
                "a filter's type is TAG or SQL92, not {}",
                Quoted(language)
            ))),
        }
    }

    fn parse_tags(text: &str) -> Result<Self, Refusal> {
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
            (Self::Sql(ours), Self::Sql(theirs)) => ours.text() == theirs.text(),
            _ => false,
        }
    }

    /// False if a message whose tag has this hash cannot match.
    pub(crate) fn may_match(&self, tag_hash: u32) -> bool {
        match self {
            Self::All => true,
            Self::Tags(tags) => tags.binary_search_by_key(&tag_hash, |(hash, _)| *hash).is_ok(),
            Self::Sql(sql) => sql.may_match(tag_hash),
        }
    }

    /// Whether a message, in wire form, is wanted.
    pub(crate) fn matches(&self, mut message: &[u8]) -> bool {
        let mut wire = || Record::parse(&mut message).map(|record| record.properties);
        match self {
            Self::All => true,
            Self::Tags(tags) => {
                wire().and_then(|wire| properties::get(wire, properties::TAGS)).is_some_and(|tag| {
                    let wanted = (tag_hash(tag), tag);
                    tags.binary_search_by(|(hash, text)| (*hash, text.as_bytes()).cmp(&wanted))
                        .is_ok()
                })
            }
            Self::Sql(sql) => wire().is_some_and(|wire| sql.matches(wire)),
        }
    }
}

impl From<Filter> for Expression {
    fn from(filter: Filter) -> Self {
        let (language, text) = match filter {
            Filter::All => ("TAG", "*".into()),
            // With the separator in front, a lone tag `*` stays a tag.
            Filter::Tags(tags) if tags.len() == 1 && *tags[0].1 == *"*" => ("TAG", "||*".into()),
            Filter::Tags(tags) => {
                ("TAG", tags.iter().map(|(_, tag)| &**tag).collect::<Vec<_>>().join(" || "))
            }
            Filter::Sql(sql) => ("SQL92", sql.text().into()),
        };
        Self { language: language.into(), text }
    }
}

impl TryFrom<Expression> for Filter {
    type Error = Refusal;

    /// With no limit on the length: it was parsed before, perhaps from a shorter form.
    fn try_from(Expression { language, text }: Expression) -> Result<Self, Refusal> {
        if language == "TAG" { Self::parse_tags(&text) } else { Self::parse(&language, &text) }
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
    fn sql_reads_the_tag_of_a_record_as_a_property() {
        let filter = Filter::parse("SQL92", "TAGS = 'plumless'").unwrap();
        assert!(filter.may_match(tag_hash(b"buckeroo")) && !filter.may_match(tag_hash(b"other")));
        assert!(filter.matches(&tagged_record("plumless")));
        assert!(!filter.matches(&tagged_record("buckeroo")));
        assert_eq!(tag_hash(b""), NO_TAG);
    }

    #[test]
    fn a_filter_covers_those_that_want_no_more() {
        let tags = |text| Filter::parse("TAG", text).unwrap();
        let sql = |text| Filter::parse("SQL92", text).unwrap();
        assert_eq!(tags("a || b"), tags("b||a||b"));
        assert_eq!(sql("n > 1"), sql("n > 1"));
        for (wide, narrow) in [(tags("a||b"), tags("b")), (tags("*"), sql("n > 1"))] {
            assert!(wide.covers(&narrow) && !narrow.covers(&wide) && wide != narrow);
        }
        assert!(!sql("n > 2").covers(&sql("n > 1")) && !tags("a").covers(&sql("a")));
    }

    #[test]
    fn a_filter_is_the_same_after_it_was_sent_to_another_node() {
        for (language, text) in [("", "*"), ("", "*||"), ("", "a| || |b||*"), ("SQL92", "n > 1")] {
            let filter = Filter::parse(language, text).unwrap();
            assert_eq!(Filter::try_from(Expression::from(filter.clone())), Ok(filter));
        }
    }

    #[test]
    fn other_languages_and_long_filters_are_refused() {
        let long = "a".repeat(MAX_EXPRESSION_BYTES + 1);
        for (language, text) in [("XPATH", "a"), ("TAG", &long), ("SQL92", &long)] {
            assert!(matches!(Filter::parse(language, text), Err(Refusal::BadFilter(_))));
        }
    }

    #[test]
    fn a_filter_without_a_tag_is_refused() {
        assert!(matches!(Filter::parse("", " * "), Ok(Filter::All)));
        assert!(matches!(Filter::parse("TAG", "||"), Err(Refusal::BadFilter(_))));
    }
}
