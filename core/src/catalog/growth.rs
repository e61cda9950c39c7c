//! Adding queues to a topic without reordering any key's messages.
//!
//! Producers choose a queue by a key's hash modulo the number of queues. When that number is
//! multiplied, a key either stays or moves to a new queue. So it is enough that a group reads a new
//! queue only after all that the old ones got before the last producer saw the change.

use serde::{Deserialize, Serialize};

use super::{Policy, Topic};
use crate::operation::Refusal;

/// One raise of a topic's number of queues.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Growth {
    pub(crate) old_queues: u16,
    /// Tells it from an earlier raise from the same number.
    pub(crate) catalog_version: u64,
}

impl Topic {
    /// The raises that still order its queues once it has this many to write to, oldest first.
    pub(crate) fn growths_to(
        &self,
        queues: u16,
        policy: Policy,
        broker_names: usize,
        catalog_version: u64,
    ) -> Result<Vec<Growth>, Refusal> {
        let (old_queues, name) = (self.settings.write_queue_nums, &self.name);
        let mut growths = self.growths.clone();
        growths.retain(|growth| policy.ordered_growth.is_some() && growth.old_queues < queues);
        if policy.ordered_growth.is_none() || queues <= old_queues || old_queues == 0 {
            return Ok(growths);
        }
        if broker_names > 1 {
            return Err(Refusal::Invalid(format!(
                "ordered.growth cannot keep the order of {name}: keys would move between its \
                 {broker_names} broker names"
            )));
        }
        if !queues.is_multiple_of(old_queues) {
            return Err(Refusal::Invalid(format!(
                "ordered.growth needs a multiple of the {old_queues} queues that {name} has, such as \
                 {}: with {queues}, keys would also move between the old ones",
                queues.next_multiple_of(old_queues)
            )));
        }
        growths.push(Growth { old_queues, catalog_version });
        Ok(growths)
    }
}
