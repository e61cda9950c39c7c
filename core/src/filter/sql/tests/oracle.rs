//! The comparison with RocketMQ's own parser and evaluator. `docs/filters.md` has the command.
#![expect(clippy::disallowed_types, clippy::disallowed_methods, reason = "this test runs Java")]

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::process::{Command, Stdio};

use super::generator::Generator;
use super::{Sql, verdict};
use crate::filter::sql::token::{self, Token};

const EXPRESSIONS: u64 = 200_000;
const MESSAGES_EACH: usize = 5;

#[test]
#[ignore = "needs Java, and RocketMQ's jars in ROCKETMQ_CLASSPATH"]
fn rocketmq_agrees() {
    let classpath = std::env::var("ROCKETMQ_CLASSPATH").expect("ROCKETMQ_CLASSPATH");
    let mut java = Command::new("java")
        .args(["-Xmx256m", "-XX:+UseSerialGC", "-XX:-StackTraceInThrowable", "-cp", &classpath])
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/src/filter/sql/tests/Oracle.java"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .expect("java");
    let mut questions = BufWriter::new(java.stdin.take().unwrap());
    let cases: Vec<_> = (0..EXPRESSIONS).map(case).collect();
    let answers: Vec<_> = std::thread::scope(|scope| {
        let cases = &cases;
        scope.spawn(move || {
            for (text, messages) in cases {
                let messages = messages.each_ref().map(|properties| hex(properties)).join(",");
                writeln!(questions, "{},{messages}", hex(text.as_bytes())).unwrap();
            }
        });
        BufReader::new(java.stdout.take().unwrap()).lines().map(Result::unwrap).collect()
    });
    assert!(java.wait().unwrap().success());
    assert_eq!(answers.len(), cases.len());

    let (mut tally, mut differences) = (BTreeMap::<&str, u32>::new(), Vec::new());
    for ((text, messages), theirs) in cases.iter().zip(&answers) {
        let ours: String = match Sql::parse(text) {
            Ok(sql) => messages.iter().map(|properties| verdict(&sql, properties)).collect(),
            Err(_) => "refused".into(),
        };
        let outcome = match (ours.as_str(), theirs.strip_prefix('~')) {
            ("refused", _) if theirs == "refused" => "both refuse",
            _ if ours == *theirs => "same verdicts",
            (_, Some(theirs)) if ours == theirs && text.contains("--") => "same verdicts",
            ("refused", Some(_)) => "refused on purpose: RocketMQ ignores the end",
            (_, ignored) if (ignored.is_some() || theirs == "refused") && has_odd_zero(text) => {
                "accepted on purpose: 0.0 or 0L"
            }
            _ => {
                let messages = messages.each_ref().map(|wire| String::from_utf8_lossy(wire));
                differences.push(format!("{text:?}: {ours}, not {theirs}, on {messages:?}"));
                "different"
            }
        };
        *tally.entry(outcome).or_default() += 1;
    }
    let count = |letter| answers.iter().map(|answer| answer.matches(letter).count()).sum::<usize>();
    println!("{tally:#?}\n{:?}", ['T', 'F', 'U', 'E'].map(|letter| (letter, count(letter))));
    differences.sort_by_key(String::len);
    differences.truncate(20);
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

fn case(seed: u64) -> (String, [Vec<u8>; MESSAGES_EACH]) {
    let mut generator = Generator::new(seed);
    (generator.expression(), std::array::from_fn(|_| generator.properties()))
}

fn has_odd_zero(text: &str) -> bool {
    std::iter::successors(token::next(text).ok(), |last| token::next(last.rest).ok())
        .take_while(|lexeme| lexeme.token != Token::End)
        .any(|lexeme| match lexeme.token {
            Token::Decimal(text) => text.parse() == Ok(0.0),
            Token::Integer("0") => lexeme.at[1..].starts_with(['l', 'L']),
            _ => false,
        })
}

fn hex(bytes: &[u8]) -> String {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    digits.map(|digit| char::from(b"0123456789abcdef"[usize::from(digit)])).collect()
}
