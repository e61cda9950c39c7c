//! Where topics are, according to the name servers.

use std::sync::Arc;
use std::time::Duration;

use super::alarm::Alarm;
use super::calls::{self, NEW_TOPIC_QUEUES, TEMPLATE_TOPIC};
use super::{Address, Caller, Error, Queue, REQUEST_TIMEOUT, Reply};
use crate::wire::body::{MessageQueue, Route};
use crate::wire::code::{perm, reply};
use crate::{Map, Moment, Now};

/// A burst of failures asks for a route once, not once each.
const MIN_REFRESH_GAP: Duration = Duration::from_millis(100);

/// How eagerly routes are kept fresh.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RouteHabits {
    /// How often a route is looked up again.
    pub refresh_every: Duration,
    /// How soon a look-up that gave no route is repeated.
    pub retry_after: Duration,
    /// Whether a request that fails on a broker has its route looked up at once.
    pub refresh_on_failure: bool,
}

impl RouteHabits {
    /// Those of RocketMQ's own clients.
    pub const STOCK: Self = Self {
        refresh_every: Duration::from_secs(30),
        retry_after: Duration::from_secs(20),
        refresh_on_failure: false,
    };
}

impl Default for RouteHabits {
    fn default() -> Self {
        Self { retry_after: Duration::from_secs(1), refresh_on_failure: true, ..Self::STOCK }
    }
}

/// A topic's queues, in the order that all clients agree on, and their brokers.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TopicRoute {
    /// The queues that consumers share out.
    pub readable: Vec<Queue>,
    /// The queues that take sends.
    pub writable: Vec<Queue>,
    /// Each broker name that has a master, with its address.
    pub masters: Vec<(String, Address)>,
}

impl TopicRoute {
    /// Lists the queues of `topic`.
    pub fn new(topic: &str, route: &Route) -> Self {
        let masters = route
            .broker_datas
            .iter()
            .filter_map(|broker| Some((broker.broker_name.clone(), broker.master()?.into())));
        let mut listed = Self { masters: masters.collect(), ..Self::default() };
        for data in &route.queue_datas {
            let queues = |count: u16| {
                (0..count.into()).map(|queue_id| {
                    let (topic, broker_name) = (topic.to_owned(), data.broker_name.clone());
                    Arc::new(MessageQueue { topic, broker_name, queue_id })
                })
            };
            if data.perm & perm::READ != 0 {
                listed.readable.extend(queues(data.read_queue_nums));
            }
            if data.perm & perm::WRITE != 0 && listed.master(&data.broker_name).is_some() {
                listed.writable.extend(queues(data.write_queue_nums));
            }
        }
        listed.readable.sort();
        listed.writable.sort();
        listed.masters.sort();
        listed
    }

    /// The address that serves a broker name.
    pub fn master(&self, broker_name: &str) -> Option<&Address> {
        self.masters.iter().find(|(name, _)| name == broker_name).map(|(_, address)| address)
    }
}

/// A topic's number within one client.
pub(super) type TopicIndex = usize;

/// The tag of a request to a name server.
#[derive(Debug, Clone, Copy)]
pub(super) struct Lookup {
    pub(super) topic: TopicIndex,
    /// Asks for the template's route, because the topic has none.
    template: bool,
    server: usize,
    servers_failed: usize,
}

/// The routes of the topics that a client uses. A failed look-up keeps the last known route.
#[derive(Debug)]
pub(super) struct Routes {
    name_servers: Vec<Address>,
    /// The name server that answered last.
    server: usize,
    habits: RouteHabits,
    /// Producers send to a topic that does not exist yet, which creates it.
    use_template: bool,
    topics: Map<String, Entry>,
    pub(super) alarm: Alarm,
}

#[derive(Debug, Default)]
struct Entry {
    route: TopicRoute,
    asking: bool,
    asked_at: Moment,
    due: Moment,
}

impl Routes {
    pub(super) fn new(
        name_servers: Vec<Address>,
        habits: RouteHabits,
        use_template: bool,
    ) -> Result<Self, Error> {
        if name_servers.is_empty() {
            return Err(Error::Invalid("a client needs the address of a name server".into()));
        }
        let (topics, alarm) = Default::default();
        Ok(Self { name_servers, server: 0, habits, use_template, topics, alarm })
    }

    /// Starts to follow a topic, if it is new.
    pub(super) fn follow(&mut self, topic: &str) -> TopicIndex {
        self.topics.get_index_of(topic).unwrap_or_else(|| {
            self.alarm.set(Moment::ZERO);
            self.topics.insert_full(topic.into(), Entry::default()).0
        })
    }

    /// Empty until a look-up has succeeded.
    pub(super) fn get(&self, topic: TopicIndex) -> &TopicRoute {
        &self.topics[topic].route
    }

    /// The brokers of every topic, some of them repeated.
    pub(super) fn masters(&self) -> impl Iterator<Item = &(String, Address)> {
        self.topics.values().flat_map(|entry| &entry.route.masters)
    }

    pub(super) fn name(&self, topic: TopicIndex) -> &str {
        self.topics.get_index(topic).expect("topics are never forgotten").0
    }

    /// Has a route looked up soon, unless that is under way.
    pub(super) fn refresh(&mut self, topic: TopicIndex) {
        let entry = &mut self.topics[topic];
        entry.due = entry.due.min(entry.asked_at + MIN_REFRESH_GAP);
        self.alarm.set(entry.due);
    }

    /// Notes that a request along this route has failed.
    pub(super) fn suspect(&mut self, topic: TopicIndex) {
        if self.habits.refresh_on_failure {
            self.refresh(topic);
        }
    }

    /// Starts the look-ups that are due.
    pub(super) fn advance<T: From<Lookup>>(&mut self, now: Now, caller: &mut Caller<T>) {
        if !self.alarm.rings(now.monotonic) {
            return;
        }
        for topic in 0..self.topics.len() {
            let entry = &mut self.topics[topic];
            if !entry.asking && self.alarm.reached(now.monotonic, entry.due) {
                (entry.asking, entry.asked_at) = (true, now.monotonic);
                let server = self.server;
                self.ask(now, caller, Lookup { topic, template: false, server, servers_failed: 0 });
            }
        }
    }

    /// Takes an answer. Returns the look-up's outcome, unless it goes on with another request.
    pub(super) fn answered<T: From<Lookup>>(
        &mut self,
        now: Now,
        caller: &mut Caller<T>,
        lookup: Lookup,
        result: Result<Reply, Error>,
    ) -> Option<Result<(), Error>> {
        let Lookup { topic, template, server, servers_failed } = lookup;
        let outcome = match result.and_then(|reply| reply.route()) {
            Ok(mut route) => {
                for data in route.queue_datas.iter_mut().filter(|_| template) {
                    data.write_queue_nums = data.write_queue_nums.min(NEW_TOPIC_QUEUES);
                }
                self.server = server;
                self.topics[topic].route = TopicRoute::new(self.name(topic), &route);
                Ok(())
            }
            Err(error) if error.has_code(reply::TOPIC_NOT_EXIST) => {
                self.server = server;
                if self.use_template && !template {
                    self.ask(now, caller, Lookup { template: true, ..lookup });
                    return None;
                }
                Err(Error::NoRoute(self.name(topic).into()))
            }
            Err(_) if servers_failed + 1 < self.name_servers.len() => {
                let server = (server + 1) % self.name_servers.len();
                let servers_failed = servers_failed + 1;
                self.ask(now, caller, Lookup { server, servers_failed, ..lookup });
                return None;
            }
            Err(error) => Err(error),
        };
        let RouteHabits { refresh_every, retry_after, .. } = self.habits;
        let entry = &mut self.topics[topic];
        entry.asking = false;
        entry.due = now.monotonic + if outcome.is_ok() { refresh_every } else { retry_after };
        self.alarm.set(entry.due);
        Some(outcome)
    }

    fn ask<T: From<Lookup>>(&self, now: Now, caller: &mut Caller<T>, lookup: Lookup) {
        let topic = if lookup.template { TEMPLATE_TOPIC } else { self.name(lookup.topic) };
        let server = &self.name_servers[lookup.server];
        caller.call(now, server, REQUEST_TIMEOUT, lookup.into(), calls::route(topic));
    }
}

/// Checks a topic's or a group's name by RocketMQ's rules.
pub(super) fn check_name(what: &str, name: &str, max_bytes: usize) -> Result<(), Error> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"%|_-".contains(&byte);
    if (1..=max_bytes).contains(&name.len()) && name.bytes().all(allowed) {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "the {what} name {name:?} must be 1 to {max_bytes} letters, digits, _, -, % or |"
    )))
}
