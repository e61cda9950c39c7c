//! Scenario files, as users write and miswrite them.

use gantry_sim::Scenario;

pub(crate) const SMALL: &str = r#"duration = "5s"

[[topic]]
name = "orders"
queues = 4

[[producer]]
name = "checkout"
topic = "orders"
rate = 20

[[group]]
name = "billing"
topic = "orders"
consumers = 2

[[fault]]
at = "2s"
kind = "kill"
client = "billing-1"
"#;

#[test]
fn a_mistake_is_named_with_its_line_and_key() {
    let cases = [
        ("rate = 20", "rate = 0", 10, "producer.rate", "from 1 to"),
        ("rate = 20", "rate = \"fast\"", 10, "producer.rate", "invalid type"),
        ("rate = 20", "rat = 20", 10, "producer.rat", "unknown field"),
        ("rate = 20", "", 7, "producer", "missing field `rate`"),
        ("rate = 20", "rate = 900000\nsize = \"1MiB\"", 10, "producer.rate", "held in memory"),
        ("rate = 20", "rate 20", 10, "\"rate 20\"", "expected `=`"),
        ("\"5s\"", "5", 1, "duration", "with its unit"),
        ("duration = \"5s\"", "", 1, "", "missing field `duration`"),
        ("\"2s\"", "\"5s\"", 18, "fault.at", "less than the duration"),
        ("\"kill\"", "\"melt\"", 19, "fault.kind", "`power-cut`"),
        ("\"kill\"", "\"disk-full\"", 20, "fault.client", "does not apply"),
        ("\"kill\"", "\"slow-network\"", 17, "fault.by", "needs it"),
        ("billing-1", "billing-3", 20, "fault.client", "only checkout, billing-1, billing-2"),
        ("\"checkout\"", "\"billing-2\"", 13, "group.name", "used twice"),
        ("\"orders\"\nconsumers", "\"order\"\nconsumers", 14, "group.topic", "only orders"),
        ("\"5s\"", "\"5s\"\n[broker]\nflush = \"never\"", 3, "broker.flush", "`async`"),
    ];
    for (right, wrong, line, key, words) in cases {
        let error = Scenario::parse(&SMALL.replace(right, wrong)).unwrap_err();
        assert_eq!((error.line, error.key.as_str()), (line, key), "{error}");
        assert!(error.problem.contains(words), "{error}");
    }
}

#[test]
fn a_file_saved_on_windows_means_the_same() {
    let windows = format!("\u{feff}{}", SMALL.replace('\n', " \r\n"));
    assert_eq!(Scenario::parse(&windows), Scenario::parse(SMALL));
}

#[test]
fn every_scenario_of_the_swarm_can_be_saved_and_read() {
    for scenario in (0..200).map(Scenario::from_seed) {
        assert_eq!(Scenario::parse(&scenario.to_toml()), Ok(scenario));
    }
}
