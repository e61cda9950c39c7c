//! What tells a run's messages apart. All of it follows from a message's number, so checking a
//! message takes no record of what was sent.

use std::hash::BuildHasher;

use gantry_client::random_seed;
use gantry_core::client::MessageId;
use gantry_core::wire::properties;

/// Keys count up from here, so that they have as many digits as a time in milliseconds.
const FIRST_KEY: i64 = 1_000_000_000_000;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Series {
    /// Makes the ids differ from those of other runs.
    pub(crate) origin: u64,
    pub(crate) property: Option<Property>,
}

/// A property beyond those that every send carries.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Property {
    Key,
    Due(Schedule),
}

/// When timers are due.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Schedule {
    /// None is due before this.
    pub(crate) first_ms: i64,
    /// Timers a second. Without it, a timer's number does not move it.
    pub(crate) pace: Option<u32>,
    /// Each is later by a random time of up to this, so that they fire in another order than they
    /// were stored in.
    pub(crate) scatter_ms: u64,
}

impl Series {
    pub(crate) fn new(property: Option<Property>) -> Self {
        Self { origin: random_seed(), property }
    }

    pub(crate) fn id(self, sequence: u64) -> MessageId {
        MessageId::new(self.origin, sequence)
    }
}

impl Property {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Key => properties::KEYS,
            Self::Due(_) => "TIMER_DELIVER_MS",
        }
    }

    pub(crate) fn value(self, sequence: u64) -> i64 {
        match self {
            Self::Key => FIRST_KEY + sequence as i64,
            Self::Due(schedule) => schedule.due_ms(sequence),
        }
    }
}

impl Schedule {
    pub(crate) fn due_ms(self, sequence: u64) -> i64 {
        let paced_ms = self.pace.map_or(0, |pace| sequence * 1000 / u64::from(pace));
        let random = foldhash::quality::FixedState::default().hash_one(sequence);
        self.first_ms + (paced_ms + random % (self.scatter_ms + 1)) as i64
    }
}
