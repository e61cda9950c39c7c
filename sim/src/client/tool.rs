//! A client that writes requests of its own making and ignores the replies. The wiretap judges them.

use std::collections::VecDeque;

use bytes::BytesMut;
use gantry_core::client::{Input, Output};
use gantry_core::{ConnectionId, Moment, Now};
use rand::RngExt;

use super::requests::{Requests, Then};
use super::{Actor, Context, Socket, broker, intruder};
use crate::check::Verdict;
use crate::random::Draw;
use crate::scenario::{Spec, ToolKind, ToolSpec};

pub(super) struct Tool<'a> {
    scenario: &'a Spec,
    spec: &'a ToolSpec,
    /// Its one connection, and whether that has been made yet.
    connection: Option<(ConnectionId, bool)>,
    connections: u64,
    outputs: VecDeque<Output>,
    opaque: i32,
    next_turn: Moment,
    reading: bool,
}

impl<'a> Tool<'a> {
    pub(super) fn new(scenario: &'a Spec, spec: &'a ToolSpec) -> Self {
        Self {
            scenario,
            spec,
            connection: None,
            connections: 0,
            outputs: VecDeque::new(),
            opaque: 0,
            next_turn: Moment::ZERO,
            reading: true,
        }
    }

    fn write(&mut self, context: &mut Context, connection: ConnectionId) {
        let mut out = BytesMut::new();
        let mut requests = Requests::new(self.scenario, context, &mut out, &mut self.opaque);
        let mut then = Then::GoOn;
        match self.spec.kind {
            ToolKind::Admin => requests.administer(),
            ToolKind::Browser => requests.browse(),
            ToolKind::Batcher => requests.send_oddly(),
            ToolKind::Flood => requests.flood(),
            ToolKind::Locker => requests.contend(),
            ToolKind::Grower => unreachable!("it reads its replies, and is an actor of its own"),
            ToolKind::Garbage => then = requests.misbehave(),
            ToolKind::Intruder => {
                requests.administer();
                requests.browse();
                requests.contend();
                requests.send_oddly();
                out = intruder::sign(&out, &mut self.opaque, &mut context.machine.random);
            }
            ToolKind::SlowReader => {
                requests.hoard();
                self.reading = !self.reading;
            }
        }
        context.env.journal.tallies[context.machine.index].good += 1;
        self.outputs.push_back(Output::Send { connection, bytes: out.freeze() });
        if then == Then::GoOn && self.reading && context.machine.random.one_in(40) {
            then = Then::HangUp;
        }
        self.outputs.extend((then == Then::HangUp).then_some(Output::Close(connection)));
        self.connection.take_if(|_| then != Then::GoOn);
    }
}

impl Actor for Tool<'_> {
    fn socket(&mut self) -> &mut dyn Socket {
        self
    }

    fn act(&mut self, context: &mut Context) -> Verdict<Option<Moment>> {
        let (now, every) = (context.now.monotonic, self.spec.every.0);
        if !context.env.under_load {
            return Ok(None);
        }
        match self.connection {
            _ if now < self.next_turn => return Ok(Some(self.next_turn)),
            Some((connection, true)) => self.write(context, connection),
            Some((_, false)) => return Ok(None),
            None => {
                self.connections += 1;
                let connection = ConnectionId(self.connections);
                self.connection = Some((connection, false));
                self.outputs.push_back(Output::Connect { connection, address: broker() });
            }
        }
        self.next_turn = now + context.machine.random.random_range(every / 8..=every * 15 / 8);
        Ok(Some(self.next_turn))
    }

    fn is_reading(&self) -> bool {
        self.reading
    }
}

impl Socket for Tool<'_> {
    fn handle(&mut self, _now: Now, input: Input) {
        let current = self.connection.map(|(connection, _)| connection);
        match input {
            Input::Connected(connection) if current == Some(connection) => {
                self.connection = Some((connection, true));
                self.next_turn = Moment::ZERO;
            }
            Input::Disconnected { connection, .. } if current == Some(connection) => {
                (self.connection, self.reading) = (None, true);
            }
            _ => {}
        }
    }

    fn poll_output(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    fn deadline(&self) -> Option<Moment> {
        None
    }
}
