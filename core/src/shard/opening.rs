//! A shard that is still recovering.

use super::Shard;
use super::state::{Applied, Effects, State};
use crate::Fatal;
use crate::context::Context;
use crate::store::{Budget, Home, Identity, Listing, Outcome, Recovered, Recovery, Room, Task};

pub(crate) struct Opening {
    home: Home,
    budget: Budget,
    recovery: Recovery,
    applied: Option<Applied>,
}

impl Opening {
    pub(crate) fn start(shard: u8, identity: Identity, files: &Listing, cx: &mut Context) -> Self {
        let home = Home { shard, salt: identity.salt };
        let budget = Budget::new(&cx.config, identity);
        let files =
            files.iter().filter(|(file, _)| file.shard == shard).map(|(file, len)| (*file, *len));
        let recovery =
            Recovery::start(home, budget, cx.config.flush, files.collect(), &mut cx.disk);
        Self { home, budget, recovery, applied: None }
    }

    /// Takes the end of some disk work, and returns the shard if that was the last.
    pub(crate) fn complete(
        &mut self,
        task: Task,
        outcome: Outcome,
        cx: &mut Context,
    ) -> Result<Option<Shard>, Fatal> {
        self.recovery.complete(task, outcome)?;
        while let Some(recovered) = self.recovery.poll::<State>(cx.now, &mut cx.disk)? {
            match (recovered, self.applied.take()) {
                (Recovered::Checkpoint(archive, mut state), None) => {
                    state.catalog.index_names();
                    state.ledger.index_sends();
                    self.applied = Some(Applied { archive: *archive, state });
                }
                (Recovered::Entry(committed), Some(mut applied)) => {
                    applied.apply(&committed, &mut Effects::default());
                    self.applied = Some(applied);
                }
                (Recovered::Log(log), Some(mut applied)) => {
                    applied.archive.check_files(self.recovery.files())?;
                    applied.archive.rewind_timers();
                    let room = Room::new(self.home, self.budget, self.recovery.files());
                    return Ok(Some(Shard::new(
                        self.home.shard,
                        self.budget,
                        *log,
                        applied,
                        room,
                        cx,
                    )));
                }
                _ => unreachable!("the checkpoint comes first, and once"),
            }
        }
        Ok(None)
    }
}
