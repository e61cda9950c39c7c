//! Each feature through Gantry's commands. All but `send` and `consume` use the console's API.

use std::fs::{self, File};
use std::process::Stdio;

use anyhow::ensure;
use gantry_client::block_on;
use tempfile::NamedTempFile;

use super::library::NAME;
use super::{Feature, Served, timed};
use crate::Progress;
use crate::broker::gantry;
use crate::requests::filler;
use crate::targets::Figures;
use crate::targets::work::Work;

/// Each is a process, so they are far fewer than the messages.
const RUNS: u64 = 40;

impl Work<'_> {
    pub(super) fn by_commands(self, feature: Feature, served: &Served) -> anyhow::Result<Figures> {
        block_on(async {
            let (client, load) = self.open_topic(served).await?;
            self.send_with(Feature::Lookup, &client, load).await
        })?;
        let (body, messages) = (NamedTempFile::new()?, self.plan.messages);
        fs::write(&body, filler(self.plan.body_bytes))?;
        let run = |line: String| {
            (self.observer)(Progress { stage: &line, done: 0.0 })?;
            let mut command = gantry(&self.plan.program);
            command.args(line.split(' ')).args(["--namesrv", &served.broker.name_server]);
            command.args(served.security.tls.as_ref().map(|_| "--tls-insecure"));
            command.envs(served.secret_file.iter().map(|it| ("GANTRY_SECRET_FILE", it.path())));
            let output = command.stdin(File::open(&body)?).stdout(Stdio::null()).output()?;
            ensure!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
            Ok(())
        };
        let line = |number| match feature {
            Feature::Lookup => format!("message trace {} --topic {NAME}", number * messages / RUNS),
            Feature::Admin => format!("topic show {NAME}"),
            Feature::Console => format!("message list {NAME} --queue 0 --json"),
            _ => format!("send {NAME}"),
        };
        timed(&served.broker, || match feature {
            Feature::Pull => {
                run(format!("consume {NAME} --raw --count {messages}")).map(|()| messages)
            }
            _ => (0..RUNS).map(line).try_for_each(run).map(|()| RUNS),
        })
    }
}
