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
        let Some(namespace) = &self.0 else { return name.into() };
        let kind = GROUP_TOPICS.into_iter().find(|kind| name.starts_with(kind)).unwrap_or_default();
        format!("{kind}{namespace}%{}", &name[kind.len()..]).into()
    }

    /// The name as the application knows it, if it is in this namespace.
    pub(crate) fn unwrap<'a>(&self, name: &'a str) -> Option<&'a str> {
        let Some(namespace) = &self.0 else { return Some(name) };
        name.strip_prefix(&**namespace)?.strip_prefix('%')
    }
}
