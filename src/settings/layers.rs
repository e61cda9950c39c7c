//! Puts the three sources of a setting in order: a flag, then a variable, then the file.
//!
//! The file's lines become flags, so that all three go through the same parsers.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches, value_parser};

use super::{Settings, file};

const EXAMPLES: &str = "\
Every setting is also a GANTRY_* variable and a key of the --config file.
A flag wins over a variable, and a variable over the file.

Examples:
  gantry serve
  gantry serve --data-dir /var/lib/gantry --disk-budget 200GiB --retention 7d
  gantry serve --listen 0.0.0.0 --allow-anonymous --advertise mq.example.com
  gantry serve --runtime smol --disk threads";

/// What `gantry serve` was given, before the configuration file is read.
#[derive(Debug)]
pub(crate) struct Layers(ArgMatches);

impl Layers {
    /// Reads the configuration file, if one is named, and lays the rest over it.
    pub(crate) fn resolve(&self) -> anyhow::Result<Settings> {
        let path = self.0.get_one::<PathBuf>("config");
        let from_file = path.map(|path| file::read(path)).transpose()?.unwrap_or_default();
        let flags = declared()
            .get_arguments()
            .filter_map(|setting| {
                let (id, long) = (setting.get_id().as_str(), setting.get_long()?);
                let value = match self.0.value_source(id) {
                    Some(ValueSource::CommandLine | ValueSource::EnvVariable) => {
                        self.0.get_raw(id)?.next()?
                    }
                    _ => from_file.get(long)?.as_ref(),
                };
                Some([format!("--{long}=").as_ref(), value].into_iter().collect::<OsString>())
            })
            .collect::<Vec<_>>();
        Ok(Settings::from_arg_matches(&declared().try_get_matches_from(flags)?)?)
    }
}

/// A parser of the settings alone.
pub(super) fn declared() -> Command {
    Settings::augment_args(Command::new("serve").no_binary_name(true))
}

impl Args for Layers {
    fn augment_args(command: Command) -> Command {
        let config = Arg::new("config")
            .long("config")
            .env("GANTRY_CONFIG")
            .value_name("FILE")
            .value_parser(value_parser!(PathBuf))
            .help("A TOML file of settings, such as: retention = \"7d\"");
        // Each value's name lists its choices already.
        Settings::augment_args(command.arg(config))
            .mut_args(|setting| setting.hide_possible_values(true).hide_env(true))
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
