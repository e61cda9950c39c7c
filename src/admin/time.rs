//! Times as people type and read them.

use gantry_core::config::parse_duration;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

/// Milliseconds since the Unix epoch. A date without a zone is in this machine's.
pub(super) fn parse(text: &str) -> Result<i64, String> {
    parse_at(text, Timestamp::now().as_millisecond(), &TimeZone::system())
}

/// In this machine's zone, which it names, so that it can be typed in again anywhere.
pub(super) fn show(ms: i64) -> String {
    let time = Timestamp::from_millisecond(ms).map(|it| it.to_zoned_datetime(TimeZone::system()));
    time.map_or(ms.to_string(), |it| it.strftime("%Y-%m-%d %H:%M:%S%.3f%:z").to_string())
}

fn parse_at(text: &str, now_ms: i64, zone: &TimeZone) -> Result<i64, String> {
    let (text, lower) = (text.trim(), text.trim().to_lowercase());
    if lower == "now" {
        return Ok(now_ms);
    }
    if let Some(span) =
        lower.strip_prefix('-').or(lower.strip_prefix("now-")).or(lower.strip_suffix("ago"))
    {
        let span_ms = parse_duration(span.trim())?.as_millis().try_into().unwrap_or(i64::MAX);
        return Ok(now_ms.saturating_sub(span_ms).max(0));
    }
    match (text.parse::<i64>(), text.len()) {
        (Ok(seconds), 10) => return Ok(seconds * 1000),
        (Ok(ms), 13) => return Ok(ms),
        _ => {}
    }
    let tidy = tidy(text);
    if let Ok(time) =
        tidy.parse().or_else(|_| tidy.parse::<ZonedDateTime>().map(|it| it.timestamp()))
    {
        return Ok(Timestamp::as_millisecond(time));
    }
    let local = tidy.parse::<DateTime>().ok().filter(|_| !tidy.contains('[')).ok_or(
        "expected now, -2h, 2027-01-31, \"2027-01-31 14:00\" or 2027-01-31T14:00:00+08:00",
    )?;
    let time = zone.to_ambiguous_timestamp(local).unambiguous();
    let time =
        time.map_err(|_| "the clocks change at that time, so add an offset such as +01:00")?;
    Ok(time.as_millisecond())
}

/// Slashes in the date, and a zone after a space, in the standard's form.
fn tidy(text: &str) -> String {
    let words: Vec<_> = text.split_whitespace().collect();
    let (date, rest) = words.split_first().unwrap_or((&"", &[]));
    let date = if date.contains('[') { (*date).into() } else { date.replace('/', "-") };
    let mut rest = rest.concat();
    if let Some(time) = rest.to_uppercase().strip_suffix("UTC") {
        rest = format!("{time}Z");
    }
    match (rest.starts_with(|it: char| it.is_ascii_digit()), date.contains(':') || rest.is_empty())
    {
        (true, _) => format!("{date}T{rest}"),
        (false, true) => format!("{date}{rest}"),
        (false, false) => format!("{date}T00:00{rest}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOON_UTC_MS: i64 = 1_798_891_200_000;

    #[test]
    fn one_moment_can_be_typed_in_many_ways() {
        let (now_ms, beijing) = (NOON_UTC_MS + 7_200_000, TimeZone::fixed(jiff::tz::offset(8)));
        for text in [
            "-2h",
            " now-120m",
            "2h ago",
            "1798891200",
            "1798891200000",
            "2027-01-02T12:00:00Z",
            "2027-01-02 12:00 UTC",
            "2027-01-02 13:00:00 +01:00",
            "2027-01-02 20:00",
            "2027/01/02  20:00:00.000\r\n",
            "2027-01-02 -12:00",
            &show(NOON_UTC_MS),
        ] {
            assert_eq!(parse_at(text, now_ms, &beijing), Ok(NOON_UTC_MS), "{text}");
        }
        assert_eq!(parse_at("NOW", 5, &beijing), Ok(5));
        assert_eq!(parse_at("2027-01-02", 0, &beijing), Ok(NOON_UTC_MS - 20 * 3_600_000));
    }

    #[test]
    fn what_could_mean_two_moments_is_refused() {
        let berlin = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        for text in [
            "",
            "2h",
            "-2",
            "42",
            "01/02/2027",
            "2027-02-30",
            "2027-10-31 02:30",
            "2027-01-02 12:00 CST",
        ] {
            assert!(parse_at(text, 0, &berlin).is_err(), "{text}");
        }
    }
}
