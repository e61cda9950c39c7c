//! Tags and SQL92. An input is an expression, and on a second line a message's properties.

use gantry_core::fuzzing::filter;

pub(crate) fn run(input: &[u8]) -> bool {
    let mut lines = input.splitn(2, |byte| *byte == b'\n');
    let text = String::from_utf8_lossy(lines.next().unwrap_or_default());
    let properties = lines.next().unwrap_or_default();
    filter("TAG", &text, properties);
    let is_wanted = filter("SQL92", &text, properties);
    if let Some(twice) = filter("SQL92", &format!("({text}) OR ({text})"), properties) {
        assert!(is_wanted.is_none_or(|once| once == twice));
    }
    is_wanted.is_some()
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let expressions = [
        "TAGS IN ('a', 'b') AND n BETWEEN 0 AND 1023",
        "NOT (x >= -1.5e3 OR n <> 7) AND s IS NOT NULL OR TAGS = 'it''s'",
        "s CONTAINS 'ai' OR s NOT STARTSWITH 'p' OR s ENDSWITH 'd' AND b = TRUE",
        "n NOT BETWEEN 1 AND 9223372036854775807 AND s NOT IN ('x') OR z IS NULL",
    ];
    let properties = "TAGS\x01a\x02n\x017\x02x\x01-2.5\x02s\x01paid\x02b\x01true";
    expressions.map(|text| format!("{text}\n{properties}").into()).into()
}
