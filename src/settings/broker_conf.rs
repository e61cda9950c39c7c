//! RocketMQ's `broker.conf`: Java properties, of which some have a setting here.
//!
//! RocketMQ drops a line that it cannot read without a word. Here each is applied or named.

use std::collections::BTreeMap;

use encoding_rs::UTF_8;
use java_properties::{LineContent, PropertiesIter};

use super::file::{Contents, Demand};
use super::layers::{check, declared};

/// Each key that carries over, with its setting and the unit that its numbers are in.
const CARRIED: [(&str, &str, &str); 13] = [
    ("brokerClusterName", "cluster-name", ""),
    ("brokerName", "broker-name", ""),
    ("brokerIP1", "advertise", ""),
    ("bindAddress", "listen", ""),
    ("listenPort", "broker-port", ""),
    ("fileReservedTime", "retention", "h"),
    ("maxMessageSize", "max-message-size", "B"),
    ("messageDelayLevel", "delay-levels", ""),
    ("autoCreateTopicEnable", "auto-create-topics", ""),
    ("autoCreateSubscriptionGroup", "auto-create-groups", ""),
    ("transactionTimeOut", "transaction-timeout", "ms"),
    ("transactionCheckInterval", "transaction-check-interval", "ms"),
    ("transactionCheckMax", "transaction-checks", ""),
];

const REPLICAS: (&str, &str) = (
    "cluster",
    "asks for replicas, and a single node has none: start three nodes with --cluster HOST,HOST,HOST",
);
const ACCESS: (&str, &str) =
    ("admin-secret-file", "asks for access control: give --admin-secret-file and add the users");

/// A setting that must be given, and what to say if it is not.
type Need = (&'static str, &'static str);

/// Each key that makes a promise: the values that ask for nothing, and those that need a setting.
const PROMISES: [(&str, &str, &[&str], Need); 6] = [
    ("brokerRole", "ASYNC_MASTER", &["SYNC_MASTER", "SLAVE"], REPLICAS),
    ("enableDLegerCommitLog", "false", &["true"], REPLICAS),
    ("enableControllerMode", "false", &["true"], REPLICAS),
    ("aclEnable", "false", &["true"], ACCESS),
    ("authenticationEnabled", "false", &["true"], ACCESS),
    ("authorizationEnabled", "false", &["true"], ACCESS),
];

/// Keys whose owners should know what to do instead.
const ADVISED: [(&str, &str); 3] = [
    ("namesrvAddr", "Gantry has its own name server; --register-with joins others too"),
    ("storePathRootDir", "data goes to --data-dir, and `gantry import` brings RocketMQ's"),
    ("brokerPermission", "set it with mqadmin updateBrokerConfig"),
];

const FLUSH: &str = "flushDiskType";

/// RocketMQ's keys that are a letter or two from one above, and no slips.
const LOOKALIKES: [&str; 3] = ["brokerIP2", "brokerId", "haListenPort"];

/// A line's number, its key and its value.
type Pair = (usize, String, String);

/// Fails with the first problem and its line.
pub(super) fn parse(bytes: &[u8]) -> Result<Contents, (usize, String)> {
    let mut pairs = pairs(bytes)?;
    let (mut contents, mut ignored, mut last_lines) =
        (Contents::default(), vec![], BTreeMap::new());
    // As in Java, the last of a key counts.
    last_lines.extend(pairs.iter().map(|(line, key, _)| (key.to_lowercase(), *line)));
    pairs.retain(|(line, key, _)| {
        let last = last_lines[&key.to_lowercase()];
        contents.notes.extend(
            (last != *line).then(|| format!("line {line}: {key} is set again in line {last}")),
        );
        last == *line
    });
    for (line, key, value) in pairs {
        let is = |name: &str| name.eq_ignore_ascii_case(&key);
        let says = |word: &&str| word.eq_ignore_ascii_case(&value);
        let bad = |choices: &str| (line, format!("{key} cannot be {value:?}: expected {choices}"));
        if let Some((_, setting, unit)) = CARRIED.iter().find(|(name, ..)| is(name)) {
            let is_number = !value.is_empty() && value.bytes().all(|byte| byte.is_ascii_digit());
            if !unit.is_empty() && !is_number {
                return Err(bad(&format!("a whole number, in {unit}")));
            }
            let text = format!("{value}{unit}");
            check(setting, text.as_ref()).map_err(|problem| (line, format!("{key} {problem}")))?;
            contents.values.insert(setting.to_string(), text);
        } else if let Some((_, idle, asking, need)) = PROMISES.iter().find(|(name, ..)| is(name)) {
            if asking.iter().any(says) {
                let complaint =
                    format!("line {line}: {key}={value} {}, or remove the line", need.1);
                contents.demands.push(Demand { setting: need.0, complaint });
            } else if !says(idle) {
                return Err(bad(&format!("{idle} or {}", asking.join(" or "))));
            }
        } else if is(FLUSH) && says(&"SYNC_FLUSH") {
            contents.values.insert("flush".into(), "sync".into());
        } else if is(FLUSH) && says(&"ASYNC_FLUSH") {
            contents.notes.push(format!(
                "line {line}: ASYNC_FLUSH is not taken from the file: sends are synced to disk unless \
                 --flush async is given"
            ));
        } else if is(FLUSH) {
            return Err(bad("SYNC_FLUSH or ASYNC_FLUSH"));
        } else if let Some((_, advice)) = ADVISED.iter().find(|(name, _)| is(name)) {
            contents.notes.push(format!("line {line}: {key} is ignored: {advice}"));
        } else if declared()
            .get_arguments()
            .any(|it| it.get_long().is_some_and(|name| is(name) || is(&name.replace('-', "_"))))
        {
            return Err((
                line,
                format!(
                    "{key} is Gantry's own setting: give it as a flag, or in a valid TOML file"
                ),
            ));
        } else if let Some(meant) = likely_meant(&key) {
            contents.notes.push(format!("line {line}: {key} is ignored; did you mean {meant}?"));
        } else {
            ignored.push(key);
        }
    }
    if !ignored.is_empty() {
        contents.notes.push(format!("has keys that Gantry ignores: {}", ignored.join(", ")));
    }
    Ok(contents)
}

fn pairs(bytes: &[u8]) -> Result<Vec<Pair>, (usize, String)> {
    // Comments go first. Java has none after a value, and in GBK one may end in a backslash's byte.
    let text = UTF_8.decode(bytes).0.replace("\r\n", "\n");
    let lines = text.split(['\n', '\r']).map(|line| {
        let is_comment =
            line.trim_start().starts_with(['!', ';']) || line.trim_start().starts_with("//");
        let code = line.split('#').next().filter(|_| !is_comment).unwrap_or_default();
        format!("{}\n", code.split(" //").next().unwrap_or_default().trim())
    });
    let text: String = lines.collect();
    let mut pairs = Vec::new();
    for line in PropertiesIter::new_with_encoding(text.as_bytes(), UTF_8) {
        let line = line.map_err(|error| {
            (error.line_number().unwrap_or(1), "a backslash must be written twice".to_owned())
        })?;
        let number = line.line_number();
        let LineContent::KVPair(key, value) = line.consume_content() else { continue };
        let is_name = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        if key.is_empty() || !key.chars().all(is_name) {
            return Err((number, format!("expected key=value, and {key:?} is no key")));
        }
        pairs.push((number, key, value.trim().to_owned()));
    }
    Ok(pairs)
}

fn likely_meant(key: &str) -> Option<&'static str> {
    let known = CARRIED.map(|it| it.0).into_iter().chain(PROMISES.map(|it| it.0)).chain([FLUSH]);
    let near =
        known.map(|name| (strsim::osa_distance(&name.to_lowercase(), &key.to_lowercase()), name));
    let is_real = LOOKALIKES.iter().any(|name| name.eq_ignore_ascii_case(key));
    near.min().filter(|(distance, _)| *distance <= 2 && !is_real).map(|(_, name)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_as_people_save_it_reads_the_same() {
        let clean =
            parse(b"brokerName=orders\nfileReservedTime=48\nmessageDelayLevel=1s 2m\n").unwrap();
        assert_eq!(clean.values["retention"], "48h");
        let text = "\u{feff}brokerName: orders \r\n\r\nFILERESERVEDTIME = 48 # two days\r\n\
                    messageDelayLevel=1s \\\r\n  2m";
        let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        // The comment is GBK, and its last byte is that of a backslash.
        let gbk = b"#C:\\users\nbrokerName orders #\xd5\x5c\nfileReservedTime=48\nmessageDelayLevel=1s 2m";
        for bytes in [text.as_bytes(), &utf16, gbk] {
            assert_eq!(parse(bytes).unwrap().values, clean.values);
        }
    }

    #[test]
    fn what_is_not_applied_is_named_with_its_line() {
        for (line, said) in [
            ("fileReservedTime=2d", "fileReservedTime cannot be \"2d\": expected a whole number"),
            ("listenPort=99999", "listenPort cannot be"),
            ("brokerName\u{ff1d}orders", "is no key"),
            ("brokerRole=MASTER", "expected ASYNC_MASTER or SYNC_MASTER or SLAVE"),
            ("retention=7d", "Gantry's own setting"),
            ("storePathRootDir=C:\\users", "backslash"),
        ] {
            let (number, problem) =
                parse(format!("brokerId=0\n\n{line}\n").as_bytes()).unwrap_err();
            assert!(number == 3 && problem.contains(said), "{number}: {problem}");
        }
        let notes = parse(b"brokerName=a\nbrokerIP2=x\nlistenPrt=1\nbrokerName=b").unwrap().notes;
        let expected = [
            "line 1: brokerName is set again in line 4",
            "line 3: listenPrt is ignored; did you mean listenPort?",
            "has keys that Gantry ignores: brokerIP2",
        ];
        assert_eq!(notes, expected);
    }

    #[test]
    fn promises_are_not_weakened() {
        let contents =
            parse(b"flushDiskType=ASYNC_FLUSH\nbrokerRole=sync_master\naclEnable=true").unwrap();
        assert!(contents.values.is_empty());
        let demanded: Vec<_> = contents.demands.iter().map(|demand| demand.setting).collect();
        assert_eq!(demanded, ["cluster", "admin-secret-file"]);
    }
}
