//! Being a member of the group on every broker, and learning who else is.

use std::time::Duration;

use rand::SeedableRng;
use rand::seq::IndexedRandom;
use rand_xoshiro::Xoshiro256PlusPlus;

use super::context::{Context, REQUEST_TIMEOUT, Tag};
use super::{ConsumerEvent, Start};
use crate::client::routes::TopicIndex;
use crate::client::{Address, Error, calls};
use crate::wire::body::{ConsumeFrom, ConsumeType, ConsumerData, Heartbeat};
use crate::{Map, Moment};

/// Between a lost connection or a failed heartbeat and the next heartbeat.
const REJOIN_AFTER: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub(super) struct Membership {
    heartbeat: Heartbeat,
    brokers: Map<Address, Broker>,
    /// By topic, since each is shared out by what one of its own brokers says.
    rolls: Vec<Roll>,
    leaving: bool,
    random: Xoshiro256PlusPlus,
}

#[derive(Debug, Default)]
struct Broker {
    /// It has answered a heartbeat on the present connection.
    joined: bool,
    asking: bool,
    due: Moment,
}

/// When to list the members next.
#[derive(Debug, Default)]
struct Roll {
    asking: bool,
    due: Moment,
    failures: u32,
}

impl Membership {
    pub(super) fn new(context: &Context, seed: u64) -> Self {
        let options = &context.options;
        let data = ConsumerData {
            group_name: options.group.clone(),
            consume_type: ConsumeType::Push,
            message_model: options.model,
            consume_from_where: match options.start {
                Start::First => ConsumeFrom::First,
                Start::Last => ConsumeFrom::Last,
                Start::Time(_) => ConsumeFrom::Timestamp,
            },
            subscription_data_set: context.subscriptions.clone(),
        };
        Self {
            heartbeat: Heartbeat {
                client_id: options.client_id.clone(),
                producer_data_set: Vec::new(),
                consumer_data_set: vec![data],
            },
            brokers: Map::default(),
            rolls: context.subscriptions.iter().map(|_| Roll::default()).collect(),
            leaving: false,
            random: Xoshiro256PlusPlus::seed_from_u64(seed),
        }
    }

    /// Sends the heartbeats and the requests for members that are due.
    pub(super) fn advance(&mut self, context: &mut Context) {
        if self.leaving {
            return;
        }
        for (address, broker) in &mut self.brokers {
            if !broker.asking && context.reached(broker.due) {
                broker.asking = true;
                let (tag, call) =
                    (Tag::Heartbeat(address.clone()), calls::heartbeat(&self.heartbeat));
                context.caller.call(context.now, address, REQUEST_TIMEOUT, tag, call);
            }
        }
        for (topic, roll) in self.rolls.iter_mut().enumerate() {
            if !context.options.is_clustering() || roll.asking || !context.reached(roll.due) {
                continue;
            }
            let masters = context.routes.get(topic).masters.iter().map(|(_, address)| address);
            let joined: Vec<_> = masters.filter(|&address| self.brokers[address].joined).collect();
            if let Some(&address) = joined.choose(&mut self.random) {
                roll.asking = true;
                roll.due = context.after(context.options.habits.rebalance_every);
                let tag = Tag::Members(topic, address.clone());
                let call = calls::members(&context.options.group);
                context.caller.call(context.now, address, REQUEST_TIMEOUT, tag, call);
            }
        }
    }

    /// Follows the routes to the brokers that they now name.
    pub(super) fn route_changed(&mut self, context: &Context, topic: TopicIndex) {
        if self.leaving {
            return;
        }
        let masters = (0..self.rolls.len()).flat_map(|topic| &context.routes.get(topic).masters);
        let mut known = std::mem::take(&mut self.brokers);
        for (_, address) in masters {
            let entry = self.brokers.entry(address.clone());
            entry.or_insert_with(|| known.swap_remove(address).unwrap_or_default());
        }
        self.rolls[topic].due = Moment::ZERO;
    }

    pub(super) fn members_changed(&mut self) {
        self.rolls.iter_mut().for_each(|roll| roll.due = Moment::ZERO);
    }

    /// A broker forgets its members with their connections.
    pub(super) fn forgotten_by(&mut self, context: &Context, address: &Address) {
        if let Some(broker) = self.brokers.get_mut(address) {
            broker.joined = false;
            broker.due = broker.due.min(context.after(REJOIN_AFTER));
        }
    }

    pub(super) fn heartbeat_ended(
        &mut self,
        context: &mut Context,
        address: &Address,
        result: Result<(), Error>,
    ) {
        let Some(broker) = self.brokers.get_mut(address).filter(|_| !self.leaving) else { return };
        let was_joined = std::mem::replace(&mut broker.joined, result.is_ok());
        broker.asking = false;
        match result {
            Ok(()) => {
                broker.due = context.after(context.options.habits.heartbeat_every);
                if !was_joined {
                    self.members_changed();
                }
            }
            Err(error) => {
                broker.due = context.after(REJOIN_AFTER);
                context.events.push_back(ConsumerEvent::Failed(error));
            }
        }
    }

    /// Returns the members if they can be acted on.
    pub(super) fn members_listed(
        &mut self,
        context: &mut Context,
        topic: TopicIndex,
        address: &Address,
        result: Result<Vec<String>, Error>,
    ) -> Option<Vec<String>> {
        let roll = &mut self.rolls[topic];
        roll.asking = false;
        match result {
            Ok(members) if members.contains(&context.options.client_id) => {
                roll.failures = 0;
                return Some(members);
            }
            Ok(_) => {}
            Err(error) => context.failed(topic, error),
        }
        roll.due = context.back_off(&mut roll.failures);
        self.forgotten_by(context, address);
        None
    }

    /// Takes leave of every broker, the first time that it is called. Returns whether all have
    /// answered or failed to.
    pub(super) fn leave(&mut self, context: &mut Context) -> bool {
        if !std::mem::replace(&mut self.leaving, true) {
            self.brokers.retain(|_, broker| broker.joined);
            for address in self.brokers.keys() {
                let call = calls::unregister(&context.options.group, &context.options.client_id);
                let tag = Tag::Unregister(address.clone());
                context.caller.call(context.now, address, REQUEST_TIMEOUT, tag, call);
            }
        }
        self.brokers.is_empty()
    }

    pub(super) fn left(&mut self, address: &Address) {
        self.brokers.swap_remove(address);
    }
}
