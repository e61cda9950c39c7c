//! What will happen, in order. Time jumps from one event to the next, so idleness costs nothing.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use gantry_core::Moment;

use crate::net::NetEvent;
use crate::node::NodeEvent;

/// Something that is due at a certain time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Event {
    Net(NetEvent),
    /// For the node with this number.
    Node(usize, NodeEvent),
    /// The client with this number has input or a deadline.
    Client(usize),
    /// The scenario's fault with this index is due, or starts to count disk operations.
    FaultDue(usize),
    FaultBegins(usize),
    /// A partition that comes and goes does so.
    FaultFlaps(usize),
    FaultEnds(usize),
    /// Check what depends on time alone, and see whether the run can move on to its next phase.
    Review,
}

/// The true time, and the events to come. Those due together happen in the order of scheduling.
#[derive(Debug, Default)]
pub(crate) struct Agenda {
    now: Moment,
    scheduled: u64,
    events: BinaryHeap<Reverse<(Moment, u64, Event)>>,
}

impl Agenda {
    pub(crate) fn now(&self) -> Moment {
        self.now
    }

    pub(crate) fn at(&mut self, due: Moment, event: Event) {
        self.scheduled += 1;
        self.events.push(Reverse((due.max(self.now), self.scheduled, event)));
    }

    pub(crate) fn after(&mut self, delay: Duration, event: Event) {
        self.at(self.now + delay, event);
    }

    /// Moves time on to the next event.
    pub(crate) fn advance(&mut self) -> Option<Event> {
        let Reverse((due, _, event)) = self.events.pop()?;
        self.now = due;
        Some(event)
    }
}

/// Wakes a state machine for its input and at its deadline, without scheduling an event each time
/// that the same deadline is named again.
#[derive(Debug, Default)]
pub(crate) struct Alarm {
    /// When the events on the agenda are due, the earliest last.
    pending: Vec<Moment>,
}

impl Alarm {
    /// Makes sure of a wake-up at `due` or earlier. After an early one, set the alarm again.
    pub(crate) fn set(&mut self, agenda: &mut Agenda, due: Moment, event: Event) {
        let due = due.max(agenda.now());
        if self.pending.last().is_none_or(|&next| due < next) {
            self.pending.push(due);
            agenda.at(due, event);
        }
    }

    /// Notes that the earliest wake-up has come.
    pub(crate) fn rang(&mut self) {
        self.pending.pop();
    }
}
