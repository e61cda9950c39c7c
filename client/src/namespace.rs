//! RocketMQ's namespaces, which are a prefix of every topic's and group's name.

use std::borrow::Cow;
use std::sync::Arc;

/// These stay in front of the namespace.
const GROUP_TOPICS: [&str; 2] = ["%RETRY%", "%DLQ%"];

#[derive(Debug, Clone, Default)]
pub(crate) struct Namespace(Option<Arc<str>>);

impl Namespace {
    pub(crate) fn new(name: &str) -> Self {
        Self((!name.is_empty()).then(|| name.into()))
    }

    /// The name as brokers know it.
    pub(crate) fn wrap<'a>(&self, name: &'a str) -> Cow<'a, str> {
        let (kind, rest) = split_kind(name);
        match &self.0 {
            Some(namespace) if kind.is_empty() || self.unwrap(name).is_none() => {
                format!("{kind}{namespace}%{rest}").into()
            }
            _ => name.into(),
        }
    }

    /// The name as the application knows it, if it is in this namespace. A group's topic keeps it.
    pub(crate) fn unwrap<'a>(&self, name: &'a str) -> Option<&'a str> {
        let Some(namespace) = &self.0 else { return Some(name) };
        let (kind, rest) = split_kind(name);
        let own = rest.strip_prefix(&**namespace)?.strip_prefix('%')?;
        Some(if kind.is_empty() { own } else { name })
    }
}

fn split_kind(name: &str) -> (&str, &str) {
    name.split_at(GROUP_TOPICS.into_iter().find(|kind| name.starts_with(kind)).map_or(0, str::len))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_the_application_is_shown_leads_back_to_its_topic() {
        let namespace = Namespace::new("ns");
        for stored in ["ns%orders", "ns%ns%orders", "%DLQ%ns%billing", "%RETRY%ns%billing"] {
            assert_eq!(namespace.wrap(namespace.unwrap(stored).unwrap()), stored);
        }
        assert_eq!(namespace.wrap("%DLQ%billing"), "%DLQ%ns%billing");
        assert_eq!(namespace.unwrap("%DLQ%other%billing"), None);
    }
}
