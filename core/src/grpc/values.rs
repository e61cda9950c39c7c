//! Between the protocol's small messages and the broker's own types.

use std::time::Duration;

use super::schema::{FILTER_SQL, FilterExpression, Resource, Status, Time, code};
use crate::catalog::names;
use crate::filter::Expression;
use crate::operation::Refusal;

impl Status {
    pub(super) fn new(code: i32, message: impl ToString) -> Self {
        Self { code, message: message.to_string() }
    }

    pub(super) fn ok() -> Self {
        Self { code: code::OK, message: String::new() }
    }

    pub(super) fn of<T>(result: Result<T, impl Into<Self>>) -> Self {
        result.map_or_else(Into::into, |_| Self::ok())
    }

    /// That of a whole reply whose entries have these.
    pub(super) fn of_all<'a>(mut entries: impl Iterator<Item = &'a Self>) -> Self {
        match entries.next() {
            Some(first) if entries.all(|other| other.code == first.code) => first.clone(),
            _ => Self::new(code::MULTIPLE_RESULTS, "the entries have different results"),
        }
    }

    /// The one refusal after which a push consumer stops trying. RocketMQ's own tests look for the
    /// code's name in the text.
    pub(super) fn dead_handle(why: impl std::fmt::Display) -> Self {
        Self::new(code::INVALID_RECEIPT_HANDLE, format_args!("INVALID_RECEIPT_HANDLE: {why}"))
    }
}

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        let code = match refusal {
            Refusal::NotPopped(_) => return Self::dead_handle(refusal),
            Refusal::Invalid(_) | Refusal::BadMessage(_) | Refusal::BadHandle(_) => {
                code::BAD_REQUEST
            }
            Refusal::BadFilter(_) => code::ILLEGAL_FILTER_EXPRESSION,
            Refusal::Forbidden(_) => code::FORBIDDEN,
            Refusal::Unsupported(_) => code::NOT_IMPLEMENTED,
            Refusal::NoTopic(_) => code::TOPIC_NOT_FOUND,
            Refusal::NoGroup(_) => code::CONSUMER_GROUP_NOT_FOUND,
            // The only code after which producers pause before they try again.
            Refusal::Unavailable(_) => code::TOO_MANY_REQUESTS,
            _ => code::INTERNAL_SERVER_ERROR,
        };
        Self::new(code, refusal)
    }
}

impl Time {
    /// An instant, in milliseconds since the Unix epoch.
    pub fn from_ms(ms: i64) -> Self {
        Self { seconds: ms.div_euclid(1000), nanos: ms.rem_euclid(1000) as i32 * 1_000_000 }
    }

    /// In whole milliseconds.
    pub fn to_ms(&self) -> i64 {
        self.seconds.saturating_mul(1000).saturating_add(i64::from(self.nanos / 1_000_000))
    }

    /// `None` if it is negative.
    pub(super) fn to_duration(&self) -> Option<Duration> {
        self.to_ms().try_into().ok().map(Duration::from_millis)
    }
}

impl From<Duration> for Time {
    fn from(span: Duration) -> Self {
        Self { seconds: span.as_secs() as i64, nanos: span.subsec_nanos() as i32 }
    }
}

impl From<&str> for Resource {
    fn from(name: &str) -> Self {
        Self { namespace: String::new(), name: name.into() }
    }
}

impl Resource {
    pub(super) fn as_topic(&self) -> Result<&str, Status> {
        names::check_topic(&self.name).map_err(|why| Status::new(code::ILLEGAL_TOPIC, why))?;
        Ok(&self.name)
    }

    pub(super) fn as_group(&self) -> Result<&str, Status> {
        names::check_group(&self.name)
            .map_err(|why| Status::new(code::ILLEGAL_CONSUMER_GROUP, why))?;
        Ok(&self.name)
    }
}

impl From<FilterExpression> for Expression {
    fn from(FilterExpression { kind, expression }: FilterExpression) -> Self {
        Self { language: if kind == FILTER_SQL { "SQL92" } else { "TAG" }.into(), text: expression }
    }
}
