//! Learning who else is in the group.

use rand::SeedableRng;
use rand::seq::IndexedRandom;
use rand_xoshiro::Xoshiro256PlusPlus;

use super::context::{Context, Tag};
use crate::Moment;
use crate::client::routes::TopicIndex;
use crate::client::{Address, Error, REQUEST_TIMEOUT, calls};

#[derive(Debug)]
pub(super) struct Rolls {
    /// By topic, since each is shared out by what one of its own brokers says.
    rolls: Vec<Roll>,
    random: Xoshiro256PlusPlus,
}

/// When to list the members next.
#[derive(Debug, Default)]
struct Roll {
    asking: bool,
    due: Moment,
    failures: u32,
}

impl Rolls {
    pub(super) fn new(context: &Context, seed: u64) -> Self {
        Self {
            rolls: context.subscriptions.iter().map(|_| Roll::default()).collect(),
            random: Xoshiro256PlusPlus::seed_from_u64(seed),
        }
    }

    /// Sends the requests for members that are due.
    pub(super) fn advance(&mut self, context: &mut Context) {
        for (topic, roll) in self.rolls.iter_mut().enumerate() {
            if !context.options.is_clustering() || roll.asking || !context.reached(roll.due) {
                continue;
            }
            let masters = context.routes.get(topic).masters.iter().map(|(_, address)| address);
            let joined: Vec<_> = masters.filter(|it| context.presence.has_joined(it)).collect();
            if let Some(&address) = joined.choose(&mut self.random) {
                roll.asking = true;
                roll.due = context.after(context.options.habits.rebalance_every);
                let tag = Tag::Members(topic, address.clone());
                let call = calls::members(&context.options.group);
                context.caller.call(context.now, address, REQUEST_TIMEOUT, tag, call);
            }
        }
    }

    pub(super) fn route_changed(&mut self, topic: TopicIndex) {
        self.rolls[topic].due = Moment::ZERO;
    }

    pub(super) fn members_changed(&mut self) {
        self.rolls.iter_mut().for_each(|roll| roll.due = Moment::ZERO);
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
        context.presence.forgotten_by(context.now, address);
        None
    }
}
