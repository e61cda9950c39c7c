//! Which runtime and disk back end a broker gets.

use std::io;

use anyhow::bail;
use gantry_runtime::disk::Backend;
use gantry_runtime::{Broker, Error, Options};
use gantry_runtime_smol::Smol;
use gantry_runtime_tokio::Tokio;

use crate::settings::{DiskName, RuntimeName};

/// A combination that this machine allows.
pub(super) struct Engine {
    pub(super) start: fn(Options) -> Result<Broker, Error>,
    pub(super) disk: Backend,
    /// Why the default back end was given up, if it was.
    pub(super) refusal: Option<io::Error>,
}

impl Engine {
    /// What is asked for by name is never swapped for something else.
    pub(super) fn choose(runtime: RuntimeName, disk: Option<DiskName>) -> anyhow::Result<Self> {
        let (disk, refusal) = choose_disk(runtime, disk, || Backend::Uring.probe())?;
        let start = match runtime {
            RuntimeName::Tokio => Broker::start::<Tokio>,
            RuntimeName::Smol => Broker::start::<Smol>,
            #[cfg(target_os = "linux")]
            RuntimeName::Glommio => Broker::start::<gantry_runtime_glommio::Glommio>,
            #[cfg(not(target_os = "linux"))]
            RuntimeName::Glommio => bail!("--runtime glommio exists only on Linux"),
        };
        Ok(Self { start, disk, refusal })
    }
}

fn choose_disk(
    runtime: RuntimeName,
    disk: Option<DiskName>,
    probe_uring: impl FnOnce() -> io::Result<()>,
) -> anyhow::Result<(Backend, Option<io::Error>)> {
    let glommio = runtime == RuntimeName::Glommio;
    if disk == Some(DiskName::Threads) {
        if glommio {
            bail!("glommio does its disk I/O on io_uring; --disk threads needs tokio or smol");
        }
        return Ok((Backend::Threads, None));
    }
    match probe_uring() {
        Ok(()) => Ok((Backend::Uring, None)),
        Err(refusal) if glommio => {
            bail!("--runtime glommio needs io_uring, which is refused here: {refusal}")
        }
        Err(refusal) if disk.is_some() => {
            bail!("--disk uring needs io_uring, which is refused here: {refusal}")
        }
        Err(refusal) => Ok((Backend::Threads, Some(refusal))),
    }
}
