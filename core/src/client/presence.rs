//! Being known to every broker of a client's topics.

use std::time::Duration;

use super::alarm::Alarm;
use super::routes::Routes;
use super::{Address, Caller, REQUEST_TIMEOUT, calls};
use crate::wire::body::Heartbeat;
use crate::{Map, Moment, Now};

/// Between a lost connection or a failed heartbeat and the next heartbeat.
const REJOIN_AFTER: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub(super) struct Presence {
    heartbeat: Heartbeat,
    every: Duration,
    brokers: Map<Address, Broker>,
    is_leaving: bool,
}

#[derive(Debug, Default)]
struct Broker {
    /// It has answered a heartbeat on the present connection.
    joined: bool,
    asking: bool,
    due: Moment,
}

/// The tag of a request that says hello or goodbye to a broker.
#[derive(Debug)]
pub(super) struct Greeting {
    address: Address,
    is_farewell: bool,
}

impl Presence {
    pub(super) fn new(heartbeat: Heartbeat, every: Duration) -> Self {
        Self { heartbeat, every, brokers: Map::default(), is_leaving: false }
    }

    /// Sends the heartbeats that are due.
    pub(super) fn advance<T: From<Greeting>>(
        &mut self,
        now: Now,
        caller: &mut Caller<T>,
        alarm: &mut Alarm,
    ) {
        for (address, broker) in self.brokers.iter_mut().filter(|_| !self.is_leaving) {
            if !broker.asking && alarm.reached(now.monotonic, broker.due) {
                broker.asking = true;
                let tag = Greeting { address: address.clone(), is_farewell: false }.into();
                caller.call(now, address, REQUEST_TIMEOUT, tag, calls::heartbeat(&self.heartbeat));
            }
        }
    }

    /// Follows the routes to the brokers that they now name.
    pub(super) fn follow(&mut self, routes: &Routes) {
        if self.is_leaving {
            return;
        }
        let mut known = std::mem::take(&mut self.brokers);
        for (_, address) in routes.masters() {
            let entry = self.brokers.entry(address.clone());
            entry.or_insert_with(|| known.swap_remove(address).unwrap_or_default());
        }
    }

    pub(super) fn has_joined(&self, address: &Address) -> bool {
        !self.is_leaving && self.brokers.get(address).is_some_and(|broker| broker.joined)
    }

    /// A broker forgets its clients with their connections.
    pub(super) fn forgotten_by(&mut self, now: Now, address: &Address) {
        if let Some(broker) = self.brokers.get_mut(address) {
            broker.joined = false;
            broker.due = broker.due.min(now.monotonic + REJOIN_AFTER);
        }
    }

    /// Takes an answer. For a heartbeat that still matters, says whether the broker knew us before.
    pub(super) fn answered(
        &mut self,
        now: Now,
        Greeting { address, is_farewell }: Greeting,
        succeeded: bool,
    ) -> Option<bool> {
        if is_farewell {
            self.brokers.swap_remove(&address);
        }
        let broker = self.brokers.get_mut(&address).filter(|_| !self.is_leaving)?;
        broker.asking = false;
        broker.due = now.monotonic + if succeeded { self.every } else { REJOIN_AFTER };
        Some(std::mem::replace(&mut broker.joined, succeeded))
    }

    /// Leaves the consumer group on every broker, the first time that it is called. Returns whether
    /// all have answered or failed to.
    pub(super) fn leave<T: From<Greeting>>(
        &mut self,
        now: Now,
        caller: &mut Caller<T>,
        group: &str,
    ) -> bool {
        if !std::mem::replace(&mut self.is_leaving, true) {
            self.brokers.retain(|_, broker| broker.joined);
            for address in self.brokers.keys() {
                let tag = Greeting { address: address.clone(), is_farewell: true }.into();
                let call = calls::unregister(group, &self.heartbeat.client_id);
                caller.call(now, address, REQUEST_TIMEOUT, tag, call);
            }
        }
        self.brokers.is_empty()
    }
}
