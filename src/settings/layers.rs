//! Puts the three sources of a setting in order: a flag, then a variable, then the file.
//!
//! Variables and the file's lines become flags, so that all three go through the same parsers.

use std::error::Error;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use anyhow::{anyhow, bail};
use clap::error::ContextKind;
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches, value_parser};

use super::{Settings, file};

const EXAMPLES: &str = "\
Every setting is also a variable, such as GANTRY_DATA_DIR, and a key of the --config file.
A flag wins over a variable, and a variable over the file.

Examples:
  gantry serve
  gantry serve --data-dir /var/lib/gantry --disk-budget 200GiB --retention 7d
  gantry serve --listen 0.0.0.0 --admin-secret-file admin.secret --advertise mq.example.com
  gantry serve --runtime smol --disk threads";

/// What `gantry serve` was given, before the variables and the file are read.
#[derive(Debug)]
pub(crate) struct Layers(ArgMatches);

impl Layers {
    /// Reads the variables and the configuration file, if one is named, and lays the flags on top.
    pub(crate) fn resolve(&self) -> anyhow::Result<Settings> {
        self.resolve_with(|variable| std::env::var_os(variable))
    }

    pub(super) fn resolve_with(
        &self,
        environment: impl Fn(&str) -> Option<OsString>,
    ) -> anyhow::Result<Settings> {
        // Templates turn a variable that was not given into an empty one.
        let variable = |name: &str| environment(name).filter(|value| !value.is_empty());
        let path = self.0.get_one("config").cloned();
        let path = path.or_else(|| variable("GANTRY_CONFIG").map(PathBuf::from));
        let from_file = path.as_deref().map(file::read).transpose()?.unwrap_or_default();
        let (mut flags, mut demands) = (Vec::new(), from_file.demands);
        for setting in declared().get_arguments() {
            let (id, name) = (setting.get_id().as_str(), setting.get_long().unwrap_or_default());
            let variable_name = format!("GANTRY_{}", id.to_uppercase());
            let value = if self.0.value_source(id) == Some(ValueSource::CommandLine) {
                self.0.get_raw(id).into_iter().flatten().next().map(OsStr::to_owned)
            } else if let Some(value) = variable(&variable_name) {
                check(name, &value).map_err(|problem| anyhow!("{variable_name} {problem}"))?;
                Some(value)
            } else {
                from_file.values.get(name).map(OsString::from)
            };
            demands.retain(|demand| demand.setting != name || value.is_none());
            flags.extend(value.map(|value| flag(name, &value)));
        }
        let path = path.unwrap_or_default();
        if let Some(demand) = demands.first() {
            bail!("{} {}", path.display(), demand.complaint);
        }
        let notes = from_file.notes.iter().map(|note| format!("{} {note}", path.display()));
        let settings = Settings::from_arg_matches(&declared().try_get_matches_from(flags)?)?;
        Ok(Settings { notes: notes.collect(), ..settings })
    }
}

/// A parser of the settings alone.
pub(super) fn declared() -> Command {
    Settings::augment_args(Command::new("serve").no_binary_name(true).disable_help_flag(true))
}

/// Tries a value on a setting. The complaint is clap's, without its talk of flags and usage.
pub(super) fn check(name: &str, value: &OsStr) -> Result<(), String> {
    let Err(error) = declared().try_get_matches_from([flag(name, value)]) else { return Ok(()) };
    let choices = error.get(ContextKind::ValidValue).map(ToString::to_string);
    let reason = match (error.source(), choices) {
        (Some(cause), _) => cause.to_string(),
        (None, Some(choices)) if !choices.is_empty() => format!("expected one of {choices}"),
        _ if value.is_empty() => "it is empty".into(),
        _ => error.kind().to_string(),
    };
    Err(format!("cannot be {value:?}: {reason}"))
}

fn flag(name: &str, value: &OsStr) -> OsString {
    [format!("--{name}=").as_ref(), value].into_iter().collect()
}

impl Args for Layers {
    fn augment_args(command: Command) -> Command {
        let config = Arg::new("config")
            .long("config")
            .value_name("FILE")
            .value_parser(value_parser!(PathBuf))
            .help(
                "A TOML file of settings, such as: retention = \"7d\". Or RocketMQ's broker.conf",
            );
        // Each value's name lists its choices already.
        Settings::augment_args(command.arg(config))
            .mut_args(|setting| setting.hide_possible_values(true))
            .after_help(EXAMPLES)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Layers {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(matches.clone()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0 = matches.clone();
        Ok(())
    }
}
