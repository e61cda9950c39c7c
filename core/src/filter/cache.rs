//! Filters that pulls carry, parsed once.

use foldhash::fast::FixedState;
use hashlink::LruCache;

use super::Filter;
use crate::operation::Refusal;

/// How much text a worker remembers. A parsed filter is a small multiple of its text.
const MAX_BYTES: usize = 256 * 1024;

/// What an entry is charged besides its text, which bounds the number of short ones.
const ENTRY_BYTES: usize = 128;

/// The filters that were used last, by their text.
pub(crate) struct FilterCache {
    entries: LruCache<Box<str>, Entry, FixedState>,
    bytes: usize,
}

struct Entry {
    language: Box<str>,
    filter: Filter,
}

impl Default for FilterCache {
    fn default() -> Self {
        Self { entries: LruCache::with_hasher(usize::MAX, FixedState::default()), bytes: 0 }
    }
}

impl FilterCache {
    /// The same as [`Filter::parse`].
    pub(crate) fn parse(&mut self, language: &str, text: &str) -> Result<Filter, Refusal> {
        if let Some(entry) = self.entries.get(text).filter(|entry| *entry.language == *language) {
            return Ok(entry.filter.clone());
        }
        let filter = Filter::parse(language, text)?;
        let entry = Entry { language: language.into(), filter: filter.clone() };
        if self.entries.insert(text.into(), entry).is_none() {
            self.bytes += ENTRY_BYTES + text.len();
        }
        while self.bytes > MAX_BYTES
            && let Some((text, _)) = self.entries.remove_lru()
        {
            self.bytes -= ENTRY_BYTES + text.len();
        }
        Ok(filter)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn a_filter_in_use_is_parsed_once_while_others_come_and_go() {
        let mut cache = FilterCache::default();
        let Ok(Filter::Sql(first)) = cache.parse("SQL92", "n > 1") else { panic!("not SQL") };
        for n in 0..5_000 {
            cache.parse("TAG", &format!("tag{n}")).unwrap();
            let again = cache.parse("SQL92", "n > 1");
            assert!(matches!(again, Ok(Filter::Sql(again)) if Arc::ptr_eq(&first, &again)));
        }
        assert!(cache.entries.len() <= MAX_BYTES / ENTRY_BYTES);
    }

    #[test]
    fn the_same_text_in_another_language_is_another_filter() {
        let mut cache = FilterCache::default();
        for language in ["TAG", "SQL92", "XPATH", "TAG"] {
            assert_eq!(cache.parse(language, "a"), Filter::parse(language, "a"));
        }
        assert_eq!(cache.bytes, ENTRY_BYTES + 1);
    }
}
