//! `gantry serve`: from settings to a running broker.

/// The command line of `gantry serve`.
#[derive(Debug, clap::Args)]
pub(crate) struct Args {}

/// Runs a broker until it is told to stop.
pub(crate) fn run(_args: Args) -> anyhow::Result<()> {
    anyhow::bail!("this build has no runtime to serve with")
}
