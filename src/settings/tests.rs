use std::fs;
use std::time::Duration;

use clap::{Arg, Args, Command, FromArgMatches};
use gantry_core::Config;

use super::layers::declared;
use super::{Layers, RuntimeName, Settings};

/// `line` is variables and flags, as a shell would take them.
fn settings(line: &str, file: &str) -> Result<Settings, String> {
    let (variables, flags): (Vec<_>, Vec<_>) =
        line.split_whitespace().partition(|word| word.starts_with("GANTRY_"));
    let environment = |name: &str| {
        variables.iter().find_map(|word| word.strip_prefix(name)?.strip_prefix('=')).map(Into::into)
    };
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("gantry.toml");
    fs::write(&path, file).unwrap();
    let words = ["serve", "--config", path.to_str().unwrap()].into_iter();
    let matches = Layers::augment_args(Command::new("serve"))
        .try_get_matches_from(words.chain(flags))
        .map_err(|error| error.to_string())?;
    let resolved = Layers::from_arg_matches(&matches).unwrap().resolve_with(environment);
    resolved.map_err(|error| error.to_string().replace(path.to_str().unwrap(), "gantry.toml"))
}

fn config(flags: &str) -> Result<Config, String> {
    settings(flags, "")?.core_config().map_err(|error| error.to_string())
}

#[test]
fn the_defaults_are_the_cores() {
    assert_eq!(format!("{:?}", config("--threads 1").unwrap()), format!("{:?}", Config::default()));
}

#[test]
fn a_flag_wins_over_a_variable_and_a_variable_over_the_file() {
    let file = "threads = 3\nretention = '1h'\ndisk-budget = '20GiB'\nauto-create-topics = false";
    let line = "GANTRY_THREADS=4 GANTRY_RETENTION=7d GANTRY_DISK_BUDGET= --threads 5";
    let config = settings(line, file).unwrap().core_config().unwrap();
    assert_eq!(config.workers, 5);
    assert_eq!(config.retention, Duration::from_secs(7 * 86_400));
    assert_eq!(config.disk_budget_bytes, Some(20 << 30));
    assert!(!config.auto_create_topics && config.auto_create_groups);
}

#[test]
fn a_bad_variable_is_named() {
    let error = config("GANTRY_BROKER_PORT=tcp://10.0.0.1:10911").unwrap_err();
    assert!(
        error.starts_with("GANTRY_BROKER_PORT cannot be \"tcp://10.0.0.1:10911\": "),
        "{error}"
    );
}

#[test]
fn a_file_as_an_editor_saves_it_reads_the_same() {
    let file = "\u{feff}# ours\r\n\r\n  Max_Topics = 1_000  \r\nruntime = 'Smol'\r\nflush = \"ASYNC \"\r\n";
    let settings = settings("", file).unwrap();
    assert_eq!((settings.max_topics, settings.runtime), (1000, RuntimeName::Smol));
    assert_eq!(settings.flush.to_string(), "async");
}

#[test]
fn a_mistake_in_the_file_is_named_with_its_line() {
    for (line, problem) in [
        ("retension = \"1h\"", "\"retension\" is not a setting; did you mean retention?"),
        ("help = true", "\"help\" is not a setting"),
        ("retention = 72", "retention cannot be \"72\": expected a duration"),
        ("retention = \"30M\"", "retention cannot be \"30M\": M is ambiguous"),
        ("retention = \"1001y\"", "retention cannot be \"1001y\": it must be at most 1000 years"),
        ("retention = 72h", "string values must be quoted"),
        ("shards = 0", "shards cannot be \"0\": 0 is not in 1..=256"),
        ("runtime = \"java\"", "runtime cannot be \"java\": expected one of tokio, smol, glommio"),
        ("data-dir = \"\"", "data-dir cannot be \"\": it is empty"),
        ("broker-name = \"a b\"", "broker-name cannot be \"a b\": expected 1 to 100 letters"),
        ("max-message-size = \"16MiB\"", "max-message-size cannot be \"16MiB\": it must be 1B to"),
        ("THREADS = 2", "threads is set twice"),
        ("[storage]", "\"storage\" is a section"),
    ] {
        // Being overridden by a flag does not excuse it.
        let error = settings("--retention 1h", &format!("threads = 1\n\n{line}\n")).unwrap_err();
        assert!(error.starts_with(&format!("gantry.toml line 3: {problem}")), "{error}");
    }
}

#[test]
fn listening_beyond_loopback_must_be_allowed() {
    for ip in ["0.0.0.0", "::", "192.0.2.1"] {
        assert!(config(&format!("--listen {ip}")).unwrap_err().contains("--allow-anonymous"));
        config(&format!("--listen {ip} --allow-anonymous false")).unwrap_err();
        config(&format!("--allow-anonymous --listen {ip}")).unwrap();
    }
    config("--listen ::1").unwrap();
}

#[test]
fn the_image_needs_an_address_and_a_word_on_access() {
    let image = "GANTRY_LISTEN=0.0.0.0 GANTRY_REQUIRE_ADVERTISE=true";
    for (flags, lacking) in [
        ("", "--advertise HOST"),
        ("--allow-anonymous", "--advertise HOST"),
        ("--advertise 192.0.2.1", "--admin-secret-file FILE"),
    ] {
        assert!(config(&format!("{image} {flags}")).unwrap_err().contains(lacking));
    }
    config(&format!("{image} --advertise 192.0.2.1 --allow-anonymous")).unwrap();
}

#[test]
fn an_advertised_address_takes_the_brokers_port_unless_it_has_one() {
    let advertised = |text| {
        let public = config(&format!("--broker-port 7000 --advertise {text}"))?.advertise.unwrap();
        Ok::<_, String>(format!("{} {} {}", public.host, public.ip, public.port))
    };
    assert_eq!(advertised("192.0.2.1").unwrap(), "192.0.2.1 192.0.2.1 7000");
    assert_eq!(advertised("localhost:80").unwrap(), "localhost 127.0.0.1 80");
    assert_eq!(advertised("fd00::5").unwrap(), "fd00::5 fd00::5 7000");
    assert_eq!(advertised("[fd00::5]:80").unwrap(), "fd00::5 fd00::5 80");
    for text in ["0.0.0.0", "localhost:0", "localhost:65536", "http://localhost", ":80"] {
        advertised(text).unwrap_err();
    }
}

#[test]
fn the_manual_lists_every_setting_as_it_is_declared() {
    let row = |setting: &Arg| {
        let value = setting.get_value_names().unwrap()[0].replace('|', "\\|");
        let default = setting.get_default_values().first();
        let default = default.map(|text| format!(" `{}`", text.display())).unwrap_or_default();
        let (name, help) = (setting.get_long().unwrap(), setting.get_help().unwrap());
        let help = ["--admin-secret-file", "--allow-anonymous"]
            .iter()
            .fold(help.to_string(), |help, flag| help.replace(flag, &format!("`{flag}`")));
        format!("| `{name}` | `{value}` |{default} | {help} |")
    };
    let rows: Vec<_> = declared().get_arguments().map(row).collect();
    let manual = include_str!("../../docs/configuration.md");
    let listed = manual.lines().filter(|line| line.starts_with("| `"));
    assert!(listed.eq(&rows), "docs/configuration.md should have these rows:\n{}", rows.join("\n"));
}

/// Clap would take an empty variable for a value.
#[test]
fn no_setting_reads_its_variable_past_the_layers() {
    assert!(super::layers::declared().get_arguments().all(|setting| setting.get_env().is_none()));
}
