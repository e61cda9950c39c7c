mod generator;
mod oracle;

use proptest::prelude::*;

use self::generator::Generator;
use super::{MAX_NESTING, MAX_PROPERTIES, MAX_SCANS, Sql};
use crate::filter::{NO_TAG, tag_hash};
use crate::testing::seeded;
use crate::wire::properties;

/// True, False, Unknown or Error.
fn verdict(sql: &Sql, properties: &[u8]) -> char {
    match sql.evaluate(properties) {
        Ok(Some(true)) => 'T',
        Ok(Some(false)) => 'F',
        Ok(None) => 'U',
        Err(_) => 'E',
    }
}

/// `properties` is written as `a=1,b=2`.
fn judge(text: &str, properties: &str) -> char {
    let wire = properties.replace('=', "\x01").replace(',', "\x02");
    verdict(&Sql::parse(text).unwrap(), wire.as_bytes())
}

fn refusal(text: &str) -> String {
    Sql::parse(text).expect_err(text).to_string()
}

#[test]
fn conditions_have_the_values_that_rocketmq_gives_them() {
    for (text, properties, expected) in [
        ("region = 'eu' and n between 1 AND 3", "region=eu,n=3", 'T'),
        ("Region = 'eu'", "region=eu", 'U'),
        ("a = 'it''s 支付'", "a=it's 支付", 'T'),
        ("a IN ('z', 'x', 'y')", "a=z", 'T'),
        ("a NOT IN ('x')", "a=y", 'T'),
        ("n NOT BETWEEN 1 AND 3", "n=4", 'T'),
        ("n BETWEEN -1 AND -3", "n=-2", 'F'),
        ("a STARTSWITH 'x' AND a CONTAINS 'y' AND a ENDSWITH 'z'", "a=xyz", 'T'),
        ("a NOT ENDSWITH 'x'", "a=xyz", 'T'),
        ("a CONTAINS '' OR a NOT CONTAINS ''", "a=x", 'F'),
        ("a /* x */ = -- y\n 1 -- 订单", "a=1", 'T'),
        ("a = --1", "a=1", 'T'),
        ("n = 1.5", "n=1.5", 'T'),
        ("n = 15e-1", "n=1.5", 'T'),
        ("1 = last", "last=1", 'T'),
        // Precedence
        ("TRUE OR TRUE AND FALSE", "", 'T'),
        ("NOT (a = 1)", "a=2", 'T'),
        ("NOT a = 1", "a=2", 'F'),
        ("n > 1 = TRUE", "n=2", 'T'),
        // Missing properties
        ("a <> 'x'", "", 'U'),
        ("'x' <> a", "", 'T'),
        ("a NOT IN ('x')", "", 'U'),
        ("a NOT CONTAINS 'x'", "", 'F'),
        ("a = b", "", 'T'),
        ("a IS NULL", "a=", 'T'),
        ("a IS NOT NULL", "", 'F'),
        ("a = 1 OR b = 1", "b=1", 'T'),
        ("a = 1 OR b = 1", "b=2", 'U'),
        ("a = 1 AND b = 1", "b=2", 'F'),
        // Conversions
        ("n = 7", "n=+007", 'T'),
        ("n = 12", "n=１２", 'T'),
        ("n > 2", "n=3.5", 'E'),
        ("n > 2", "n= 3", 'E'),
        ("n > 2.0", "n= 3.5f ", 'T'),
        ("n > 2L", "n=2147483648", 'E'),
        ("n < -2147483648", "n=-9223372036854775808", 'T'),
        ("n = 9007199254740993", "n=9007199254740992", 'F'),
        ("n > 1e308", "n=-NaN", 'T'),
        ("n > 1.0", "n=inf", 'E'),
        ("a < b", "a=9,b=10", 'T'),
        ("a = b", "a=1,b=1.0", 'F'),
        ("-n < 0", "n=1", 'U'),
        ("a = TRUE AND b = FALSE", "a=tRuE,b=yes", 'T'),
        ("TRUE = a", "a=true", 'E'),
        ("a", "a=true", 'F'),
        ("n > 1 OR TRUE", "n=x", 'E'),
        ("TRUE OR n > 1", "n=x", 'T'),
    ] {
        assert_eq!(judge(text, properties), expected, "{text} on {properties}");
    }
}

#[test]
fn numbers_differ_from_rocketmq_only_as_documented() {
    assert_eq!(judge("price > 0.0 AND n > 0L", "price=0.5,n=1"), 'T');
    assert_eq!(judge("n = 8.0", "n=0x1p3"), 'E');
    assert_eq!(judge("n = 1", &format!("n={:0128}", 1)), 'T');
    assert_eq!(judge("n = 1", &format!("n={:0129}", 1)), 'E');
}

#[test]
fn a_refusal_gives_the_position_and_the_cause() {
    for (text, position, cause) in [
        ("", 1, "(its end): expected a property or a value"),
        ("a = '支付' AND", 13, "(its end): expected a property or a value"),
        ("a == 1", 4, "expected a property or a value"),
        ("a != 1", 3, "write <>"),
        ("a = 1 && b = 2", 7, "as words"),
        ("a = \"x\"", 5, "single quotes"),
        ("a = 'x", 5, "no closing quote"),
        ("a = 1 /* b", 7, "no closing */"),
        ("user.id = 1", 5, "outside quotes"),
        ("(a = 1", 7, "closing parenthesis"),
        ("a = NULL", 5, "IS NULL"),
        ("a IS 1", 6, "expected NULL"),
        ("TRUE = 1", 8, "TRUE or FALSE"),
        ("a > 'x'", 5, "have an order"),
        ("1 < n < 3", 1, "have an order"),
        ("a IN (1)", 7, "text in single quotes"),
        ("'a' IN ('a')", 1, "only a property"),
        ("n BETWEEN 3 AND 1.5", 11, "lower bound"),
        ("n = 9223372036854775808", 5, "out of range"),
        ("n = 1e999", 5, "out of range"),
        ("a = 1 OR 2", 10, "expected a condition"),
        // RocketMQ takes these, and ignores them from that position on.
        ("a LIKE 'x%'", 3, "or the end"),
        ("a = 1 b = 2", 7, "or the end"),
        ("order-type = 'x'", 6, "or the end"),
        ("n = 007", 5, "start with 0"),
    ] {
        let refusal = refusal(text);
        assert!(refusal.contains(&format!("character {position} ")), "{text}: {refusal}");
        assert!(refusal.contains(cause), "{text}: {refusal}");
    }
}

#[test]
fn a_refusal_escapes_and_shortens_the_text_that_it_shows() {
    let refusal = refusal(&format!("a = \x1b[2J\n{}", "x".repeat(10_000)));
    assert!(refusal.starts_with(r#"bad SQL92 filter at character 5 ("\u{1b}[2J\nxxx"#));
    assert!(refusal.len() < 500);
}

#[test]
fn every_way_to_nest_is_limited() {
    for (before, after) in [
        ("(", ")"),
        ("(FALSE OR TRUE AND ", ")"),
        ("NOT ", ""),
        ("+", ""),
        ("", " = TRUE"),
        ("", " IS NOT NULL"),
        ("", " STARTSWITH 'x'"),
    ] {
        let nested = |levels| format!("{}TRUE{}", before.repeat(levels), after.repeat(levels));
        assert_ne!(judge(&nested(MAX_NESTING), ""), 'E');
        for levels in [MAX_NESTING + 1, 30_000] {
            assert!(refusal(&nested(levels)).contains("64 levels"), "{before}{after}");
        }
    }
}

#[test]
fn flat_chains_take_no_stack() {
    let conditions: Vec<_> = (0..30_000).map(|n| format!("TAGS = 't{n}' AND n = {n}")).collect();
    assert_eq!(judge(&conditions.join(" OR "), "TAGS=t29999,n=29999"), 'T');
    assert_eq!(judge(&vec!["n > 0"; 30_000].join(" AND "), "n=1"), 'T');
}

#[test]
fn names_and_scans_are_limited() {
    let names = |count| (1..=count).map(|n| format!("p{n} = 1")).collect::<Vec<_>>().join(" OR ");
    assert_eq!(judge(&names(MAX_PROPERTIES), "p256=1"), 'T');
    assert!(refusal(&names(MAX_PROPERTIES + 1)).contains("256 properties"));
    for scan in ["a CONTAINS 'x'", "a <> b"] {
        assert_eq!(judge(&[scan; MAX_SCANS].join(" AND "), "a=x"), 'T');
        assert!(refusal(&[scan; MAX_SCANS + 1].join(" AND ")).contains("128 conditions"));
    }
}

#[test]
fn the_hash_rules_out_tags_that_cannot_match() {
    // `-` stands for no tag.
    for (text, expected) in [
        ("TAGS = 'a' AND n > 1", "a"),
        ("n > 1 AND 'a' = TAGS", "a"),
        ("TAGS IS NOT NULL AND TAGS IN ('a', 'b')", "ab"),
        ("TAGS IN ('a', 'b') AND TAGS IN ('b', 'c')", "b"),
        ("TAGS = 'a' AND n = 1 OR TAGS IS NULL OR FALSE", "a-"),
        ("NOT (TAGS <> 'a' AND TAGS NOT IN ('c'))", "ac"),
        ("TAGS = 'a' OR n = 1", "abc-"),
        ("TAGS <> 'a'", "abc-"),
        ("tags = 'a'", "abc-"),
    ] {
        let sql = Sql::parse(text).unwrap();
        let hash = |tag: char| if tag == '-' { NO_TAG } else { tag_hash(&[tag as u8]) };
        let kept: String = "abc-".chars().filter(|tag| sql.may_match(hash(*tag))).collect();
        assert_eq!(kept, expected, "{text}");
    }
}

#[test]
fn the_hash_never_rules_out_a_match() {
    let (mut generator, mut ruled_out) = (Generator::new(1), 0);
    let messages: Vec<_> = (0..50).map(|_| generator.properties()).collect();
    for _ in 0..10_000 {
        let Ok(sql) = Sql::parse(&generator.expression()) else { continue };
        for message in &messages {
            let hash = properties::get(message, properties::TAGS).map_or(NO_TAG, tag_hash);
            if !sql.may_match(hash) {
                ruled_out += 1;
                assert!(!sql.matches(message), "{} on {}", sql.text(), message.escape_ascii());
            }
        }
    }
    assert!(ruled_out > 5_000, "only {ruled_out} cases were put to the test");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_text_is_parsed_or_refused_in_printable_words(seed: u64, tail in "(?s).{0,8}") {
        if let Err(refusal) = Sql::parse(&(Generator::new(seed).expression() + &tail)) {
            prop_assert!(!refusal.to_string().contains(char::is_control));
        }
    }

    #[test]
    fn any_bytes_can_be_judged(seed: u64, value: Vec<u8>) {
        let wire = ["a", "b", "n", "TAGS"].map(|name| [name.as_bytes(), b"\x01", &value].concat());
        let (wire, text) = (wire.join(&2), Generator::new(seed).expression());
        let opposite = Sql::parse(&format!("NOT ({text})"));
        if let (Ok(sql), Ok(opposite)) = (Sql::parse(&text), opposite) {
            prop_assert!(!(sql.matches(&wire) && opposite.matches(&wire)));
        }
    }
}
