//! A message group's messages are delivered in the order of their queue, and one batch at a time.

use gantry_core::{Map, Moment};

use super::Book;
use super::weather::At;
use crate::check::{Verdict, ensure};
use crate::scenario::WorkloadKind;

/// By queue and message group: the offsets at which batches have started, each with when.
pub(super) type Starts = Map<(usize, usize), Vec<(u64, Moment)>>;

impl Book {
    /// `None` unless the workload is about message groups.
    pub(crate) fn message_group(&self, serial: usize) -> Option<usize> {
        (self.spec.kind == WorkloadKind::MessageGroups).then(|| self.terms(serial).key % 8)
    }

    /// A batch has a message at `offset`, and none of its message group before that.
    pub(super) fn leads_its_group(
        &mut self,
        at: At,
        arrived: Moment,
        (queue, offset): (usize, u64),
        group: usize,
    ) -> Verdict {
        self.waits_its_turn(at, arrived, queue, offset, Some(group))?;
        let starts = self.lane_starts.entry((queue, group)).or_default();
        let later = starts.iter().find(|(other, told)| *other > offset && *told < arrived);
        ensure!(
            later.is_none(),
            QueueOrder,
            "offset {offset} of queue {queue} comes after {later:?}"
        );
        starts.push((offset, at.now));
        Ok(())
    }
}
