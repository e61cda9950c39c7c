//! What a connection knows of each client that uses it, and what the coordinator is told of that.
//!
//! After a restart some clients send no settings for minutes, so a session may start with any call.

use std::sync::Arc;
use std::time::Duration;

use rand::RngExt;

use super::call::{Call, Origin};
use super::exchange::{Exchange, Halt, named};
use super::lease::Leases;
use super::pending::Awaits;
use super::schema::*;
use crate::catalog::Start;
use crate::filter::{Expression, Filter};
use crate::lane::LaneKey;
use crate::operation::{Client, CoordinatorOp, Heartbeat, Interest, Membership, Refusal, Role};
use crate::wire::VERSION;
use crate::{Map, Moment, Set};

/// As RocketMQ's: four of the slowest client's heartbeats.
const MAX_SILENCE: Duration = Duration::from_secs(120);

/// That of every stock client, until its settings say otherwise.
const DEFAULT_REQUEST_TIMEOUT: Duration = Duration::from_secs(3);

/// What a connection's sessions may hold, give or take one request.
const MAX_SESSIONS_BYTES: usize = 16 * 1024 * 1024;

/// What a session, or a topic in one, is taken to cost besides its texts.
const ITEM_BYTES: usize = 1024;

#[derive(Debug, Default)]
pub(super) struct Sessions {
    by_client: Map<Arc<str>, Session>,
    /// As of the last sweep, and all that has been added since.
    bytes: usize,
}

#[derive(Debug)]
pub(super) struct Session {
    pub(super) kind: Option<ClientType>,
    pub(super) request_timeout: Duration,
    /// The stream on which it can be asked things.
    pub(super) telemetry: Option<u32>,
    /// The topics about whose transactions it may be asked.
    pub(super) published: Set<Arc<str>>,
    pub(super) group: Option<String>,
    /// Sorted by topic.
    pub(super) interests: Vec<Interest>,
    /// Sorted.
    pub(super) lite_lanes: Arc<[LaneKey]>,
    pub(super) leases: Leases,
    last_heard: Moment,
}

impl Sessions {
    pub(super) fn get_mut(&mut self, origin: &Origin) -> Option<&mut Session> {
        self.by_client.get_mut(origin.client_id())
    }

    pub(super) fn leases_of(&mut self, holder: u32) -> Option<&mut Leases> {
        self.by_client.values_mut().map(|it| &mut it.leases).find(|it| it.holder == holder)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Session> {
        self.by_client.values()
    }

    /// Makes room for `items` with this many `bytes` in all.
    pub(super) fn grow(&mut self, items: usize, bytes: usize) -> Result<(), Status> {
        if self.bytes > MAX_SESSIONS_BYTES {
            let problem = "the connection has too many clients and subscriptions";
            return Err(Refusal::Unavailable(problem.into()).into());
        }
        self.bytes += items * ITEM_BYTES + bytes;
        Ok(())
    }
}

impl Session {
    /// `None` until it has said what it is.
    pub(super) fn is_lite(&self) -> Option<bool> {
        self.kind
            .map(|it| matches!(it, ClientType::LitePushConsumer | ClientType::LiteSimpleConsumer))
    }

    /// Tells whether that is news.
    pub(super) fn subscribe(&mut self, interest: Interest) -> bool {
        match self.place_of(&interest.topic) {
            Ok(at) if self.interests[at].expression == interest.expression => return false,
            Ok(at) => self.interests[at] = interest,
            Err(at) => self.interests.insert(at, interest),
        }
        true
    }

    fn place_of(&self, topic: &str) -> Result<usize, usize> {
        self.interests.binary_search_by(|interest| interest.topic.as_str().cmp(topic))
    }

    fn bytes(&self) -> usize {
        let filters: usize = self.interests.iter().map(|it| it.expression.text.len()).sum();
        let items = 1 + self.interests.len() + self.published.len();
        items * ITEM_BYTES + filters + size_of_val(&*self.lite_lanes)
    }
}

impl Exchange<'_> {
    /// The session of a client that has just been heard from.
    pub(super) fn session(&mut self, origin: &Origin) -> Result<&mut Session, Status> {
        let (sessions, last_heard) = (&mut self.connection.sessions, self.cx.now.monotonic);
        if sessions.get_mut(origin).is_none() {
            sessions.grow(1, 0)?;
            // A client that was dropped for its silence may still have its stream.
            let own =
                self.connection.telemetry.iter().find(|(_, it)| it.origin.client == origin.client);
            let session = Session {
                kind: None,
                request_timeout: DEFAULT_REQUEST_TIMEOUT,
                telemetry: own.map(|(stream, _)| *stream),
                published: Set::default(),
                group: None,
                interests: Vec::new(),
                lite_lanes: Arc::default(),
                leases: Leases::new(self.cx.random.random_range(1..=u32::MAX)),
                last_heard,
            };
            sessions.by_client.insert(origin.client_id().into(), session);
        }
        let session = sessions.get_mut(origin).expect("it is there by now");
        session.last_heard = last_heard;
        Ok(session)
    }

    /// The same, for a consumer of this group.
    pub(super) fn member(&mut self, origin: &Origin, group: &str) -> Result<&mut Session, Status> {
        let session = self.session(origin)?;
        if session.group.get_or_insert_with(|| group.into()) != group {
            return Err(Refusal::Invalid("this client id belongs to another group".into()).into());
        }
        Ok(session)
    }

    pub(super) fn heartbeat(
        &mut self,
        call: &Call,
        request: HeartbeatRequest,
    ) -> Result<StatusReply, Halt> {
        let kind = ClientType::from_repr(request.client_type).ok_or_else(unknown_client_type)?;
        let session = match named(&request.group).filter(|_| kind != ClientType::Producer) {
            Some(group) => self.member(&call.origin, group.as_group()?)?,
            None => self.session(&call.origin)?,
        };
        // Lite consumers of some releases name the plain type here, and only here.
        session.kind.get_or_insert(kind);
        self.announce(&call.origin, Awaits::Nothing);
        Ok(StatusReply { status: Status::ok() })
    }

    pub(super) fn terminate(
        &mut self,
        call: &Call,
        _: TerminationRequest,
    ) -> Result<StatusReply, Halt> {
        self.end_session(call.origin.client_id());
        Ok(StatusReply { status: Status::ok() })
    }

    /// Notes what a receive shows of its client, and returns its filter.
    pub(super) fn note_consumer(
        &mut self,
        origin: &Origin,
        group: &str,
        topic: &str,
        expression: Expression,
    ) -> Result<Filter, Status> {
        let session = self.member(origin, group)?;
        let known = session.place_of(topic).ok().map(|at| &session.interests[at]);
        if let Some(known) = known.filter(|known| known.expression == expression) {
            return Ok(known.filter.clone());
        }
        let interest = self.interest(topic, expression)?;
        let filter = interest.filter.clone();
        self.session(origin)?.subscribe(interest);
        self.announce(origin, Awaits::Nothing);
        Ok(filter)
    }

    pub(super) fn interest(
        &mut self,
        topic: &str,
        expression: Expression,
    ) -> Result<Interest, Status> {
        let filter = self.cx.filters.parse(&expression.language, &expression.text)?;
        self.connection.sessions.grow(1, expression.text.len())?;
        Ok(Interest { topic: topic.into(), expression, filter, version: self.cx.now.wall_ms })
    }

    /// Notes that a client has started a transaction.
    pub(super) fn note_producer(&mut self, origin: &Origin, topic: Arc<str>) {
        let session = self.connection.sessions.get_mut(origin);
        if session.is_some_and(|it| it.published.insert(topic) && it.telemetry.is_some()) {
            self.announce(origin, Awaits::Nothing);
        }
    }

    /// Tells the coordinator all that a client is.
    pub(super) fn announce(&mut self, origin: &Origin, awaits: Awaits) {
        let (address, door) = (self.connection.peer, self.connection.local);
        let session =
            self.connection.sessions.get_mut(origin).expect("it has just been heard from");
        let (id, language) = (origin.client_id().into(), origin.language);
        let client = Arc::new(Client { id, address, door, language, version: VERSION });
        let askable = session.published.iter().filter(|_| session.telemetry.is_some());
        let membership = session.group.clone().map(|group| Membership {
            group,
            broadcast: false,
            pulls: session.kind == Some(ClientType::SimpleConsumer),
            start: Start::Last,
            interests: session.interests.clone(),
        });
        let heartbeat = Heartbeat {
            client,
            producer_groups: askable.map(ToString::to_string).collect(),
            groups: membership.into_iter().collect(),
        };
        let caller = self.caller(awaits);
        self.cx.post.ask_coordinator(CoordinatorOp::Heartbeat(caller, Box::new(heartbeat)));
    }

    /// Gives up being asked about these topics, unless another client of the connection can be.
    pub(super) fn withdraw(&mut self, topics: impl IntoIterator<Item = Arc<str>>) {
        for topic in topics {
            let mut sessions = self.connection.sessions.all();
            if !sessions.any(|it| it.telemetry.is_some() && it.published.contains(&topic)) {
                let role = Some(Role::Producer(topic));
                self.cx.post.ask_coordinator(CoordinatorOp::Leave(self.peer, role));
            }
        }
    }

    /// Renews what the clients hold, and drops those that have gone silent.
    pub(super) fn sweep_sessions(&mut self) {
        let now = self.cx.now.monotonic;
        let clients = self.connection.sessions.by_client.iter();
        let silent = clients.filter(|(_, session)| now - session.last_heard > MAX_SILENCE);
        for client in silent.map(|(client, _)| client.clone()).collect::<Vec<_>>() {
            self.end_session(&client);
        }
        let sessions = &mut self.connection.sessions;
        sessions.bytes = sessions.all().map(Session::bytes).sum();
        if !self.desk.is_stopping {
            for session in sessions.by_client.values_mut() {
                session.leases.renew(self.peer, self.desk, self.cx);
            }
        }
    }

    /// Tells the coordinator that the connection has closed.
    pub(super) fn leave(&mut self) {
        if !self.connection.sessions.by_client.is_empty() {
            self.cx.post.ask_coordinator(CoordinatorOp::Leave(self.peer, None));
        }
    }

    fn end_session(&mut self, client: &str) {
        let Some((client, session)) = self.connection.sessions.by_client.swap_remove_entry(client)
        else {
            return;
        };
        session.leases.end(self.peer, self.desk, self.cx);
        let is_last =
            |_: &&String| self.connection.sessions.all().all(|other| other.group != session.group);
        let group = session.group.as_ref().filter(is_last);
        let consumer = group.map(|group| Role::Consumer(self.cx.catalog.group_id_for(group)));
        for role in consumer.into_iter().chain([Role::Client(client.clone())]) {
            self.cx.post.ask_coordinator(CoordinatorOp::Leave(self.peer, Some(role)));
        }
        self.withdraw(session.published);
        // With no session they take nothing more.
        self.restart_receives(&client);
    }
}

pub(super) fn unknown_client_type() -> Status {
    Status::new(code::UNRECOGNIZED_CLIENT_TYPE, "the client does not say what type it is")
}
