//! A shard that is still recovering.

use super::Shard;
use super::state::{Applied, Effects, State};
use crate::Fatal;
use crate::context::Context;
use crate::disk::FileKind;
use crate::probe::Mark;
use crate::store::{Identity, Listing, Outcome, Recovered, Recovery, Remains, Repairs, Task};

pub(crate) struct Opening {
    number: u8,
    recovery: Recovery,
    applied: Option<Applied>,
    repairs: Repairs,
}

pub(crate) enum Opened {
    Shard(Box<Shard>),
    /// It is damaged, and has peers to be repaired from.
    Again(Reopening),
}

/// What a replica takes along when it is closed and opened again.
#[derive(Debug, Default)]
pub(crate) struct Reopening {
    /// Set if it gives up its log, and is to copy a checkpoint.
    pub(super) remains: Option<Remains>,
    pub(super) repairs: Repairs,
}

impl Opening {
    /// Lists the directory, unless its `files` are given.
    pub(crate) fn start(
        number: u8,
        identity: &Identity,
        files: Option<&Listing>,
        Reopening { remains, repairs }: Reopening,
        cx: &mut Context,
    ) -> Self {
        let recovery =
            Recovery::start(number, (identity, &cx.config), files, remains, &mut cx.disk);
        Self { number, recovery, applied: None, repairs }
    }

    /// Takes the end of some disk work, and tells how the opening ended if that was the last.
    pub(crate) fn complete(
        &mut self,
        task: Task,
        outcome: Outcome,
        cx: &mut Context,
    ) -> Result<Option<Opened>, Fatal> {
        self.recovery.complete(task, outcome)?;
        match self.go_on(cx) {
            // A replica that has lost its vote may have promised anything.
            Err(Fatal::Damaged { file, problem })
                if cx.shape.is_cluster() && file.kind != FileKind::Vote =>
            {
                Mark::DamageRepairedAtStart.hit();
                tracing::error!("{file} {problem}; the shard will be repaired from a peer");
                let archive = self.applied.as_ref().map(|applied| &applied.archive);
                let remains = archive.map(|archive| Remains::of(archive, Some(file.number), None));
                let remains = Some(remains.unwrap_or_default());
                Ok(Some(Opened::Again(Reopening { remains, repairs: self.repairs.clone() })))
            }
            result => Ok(result?.map(|shard| Opened::Shard(Box::new(shard)))),
        }
    }

    fn go_on(&mut self, cx: &mut Context) -> Result<Option<Shard>, Fatal> {
        while let Some(recovered) = self.recovery.poll::<State>(&mut cx.disk)? {
            match (recovered, &mut self.applied) {
                (Recovered::Checkpoint(archive, mut state), None) => {
                    state.catalog.index_names();
                    state.ledger.index_sends();
                    self.applied = Some(Applied { archive: *archive, state });
                }
                (Recovered::Entry(placed), Some(applied)) => {
                    applied.apply(&placed, &mut Effects::default());
                }
                (Recovered::End, Some(Applied { archive, .. })) => {
                    archive.check_files(self.recovery.files())?;
                    archive.rewind_timers();
                    archive.repairs = cx.shape.is_cluster().then(|| self.repairs.clone());
                    let applied = self.applied.take().expect("it was matched");
                    return Ok(Some(Shard::new(self.number, &mut self.recovery, applied, cx)));
                }
                _ => unreachable!("the checkpoint comes first, and once"),
            }
        }
        Ok(None)
    }
}
