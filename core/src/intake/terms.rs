//! What a send's properties ask for beyond being stored: a delay, or a transaction.

use std::time::Duration;

use crate::Config;
use crate::catalog::names;
use crate::config::MAX_DELAY;
use crate::message::Notable;
use crate::operation::{Delay, Quoted, Refusal, Transaction};

/// A level overrides the timer properties, which a retry's copy may still have.
pub(crate) fn delay(
    notable: &Notable,
    config: &Config,
    now_ms: i64,
) -> Result<Option<Delay>, Refusal> {
    if let Some(level) = number("DELAY", notable.delay_level)?.filter(|level| *level > 0) {
        return Ok(Some(Delay::For(
            config.delivery.delay_of_level(level.try_into().unwrap_or(i32::MAX)),
        )));
    }
    let seconds_as_ms = number("TIMER_DELAY_SEC", notable.delay_seconds)?
        .map(|seconds| seconds.saturating_mul(1000));
    let relative_ms = seconds_as_ms.or(number("TIMER_DELAY_MS", notable.delay_ms)?);
    let (wait_ms, delay) = match (relative_ms, number("TIMER_DELIVER_MS", notable.deliver_ms)?) {
        (Some(wait_ms), _) => (wait_ms, Delay::For(Duration::from_millis(wait_ms.max(0) as u64))),
        (None, Some(at_ms)) => (at_ms.saturating_sub(now_ms), Delay::UntilMs(at_ms.max(0))),
        (None, None) => return Ok(None),
    };
    if wait_ms > MAX_DELAY.as_millis() as i64 {
        return Err(Refusal::BadMessage(format!(
            "a delay of {wait_ms} ms is over the limit of 366 days"
        )));
    }
    // An instant that has passed still holds for a half message, should the clock be set back.
    Ok((wait_ms > 0 || notable.is_transactional && relative_ms.is_none()).then_some(delay))
}

/// Whether the message has a timer that its producer may want to recall.
pub(crate) fn is_recallable(notable: &Notable) -> bool {
    notable.delay_level.is_none_or(|level| level == b"0")
        && notable.delay_seconds.or(notable.delay_ms).or(notable.deliver_ms).is_some()
}

pub(crate) fn transaction(notable: &Notable, config: &Config) -> Result<Transaction, Refusal> {
    let group = String::from_utf8_lossy(notable.producer_group.unwrap_or_default());
    names::check_group(&group).map_err(|refusal| {
        Refusal::BadMessage(format!("a transaction needs a producer group: {refusal}"))
    })?;
    // RocketMQ takes -1 for "not set".
    let immunity = number("CHECK_IMMUNITY_TIME_IN_SECONDS", notable.immunity_seconds)?
        .and_then(|seconds| seconds.try_into().ok());
    let first_check_after =
        immunity.map_or(config.delivery.transaction_timeout, Duration::from_secs).min(MAX_DELAY);
    Ok(Transaction { producer_group: group.into(), first_check_after })
}

#[inline]
fn number(name: &str, value: Option<&[u8]>) -> Result<Option<i64>, Refusal> {
    let parse = |value| {
        let text = String::from_utf8_lossy(value);
        text.trim().parse().map_err(|_| {
            Refusal::BadMessage(format!(
                "the property {name} is {}, not a whole number",
                Quoted(&text)
            ))
        })
    };
    value.map(parse).transpose()
}
