//! One connection to the broker, on which the broker may ask things too.
//!
//! Nothing is written before it is made, so no request is carried over from one of the broker's
//! processes to the next.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use gantry_core::client::calls::Call;
use gantry_core::client::{Frames, Input, Output};
use gantry_core::wire::{Frame, FrameWriter, Head};
use gantry_core::{ConnectionId, Map, Moment, Now};

use crate::client::{Socket, broker};
use crate::grpc::Relay;
use crate::net::{BROKER_IP, GRPC_PORT};

const RECONNECT_AFTER: Duration = Duration::from_millis(500);

/// It hangs up on a broker that takes this long to connect or to answer.
const TIMEOUT: Duration = Duration::from_secs(12);

#[derive(Debug, Clone, Copy)]
enum State {
    /// Until this moment at least.
    Down(Moment),
    /// Until this moment at most.
    Connecting(Moment),
    Up,
}

#[derive(Debug)]
pub(super) struct Line<T> {
    state: State,
    /// The present connection, or the last.
    id: ConnectionId,
    opaque: i32,
    /// If it speaks gRPC.
    relay: Option<Relay>,
    frames: Frames,
    unsent: BytesMut,
    /// Oldest first, each with its deadline.
    awaited: Map<i32, (T, Moment)>,
    heard: VecDeque<(Option<T>, Bytes)>,
    outputs: VecDeque<Output>,
}

impl<T> Default for Line<T> {
    fn default() -> Self {
        Self {
            state: State::Down(Moment::ZERO),
            id: ConnectionId(0),
            opaque: 0,
            relay: None,
            frames: Frames::default(),
            unsent: BytesMut::new(),
            awaited: Map::default(),
            heard: VecDeque::new(),
            outputs: VecDeque::new(),
        }
    }
}

impl<T: PartialEq + Default> Line<T> {
    /// Starts to connect if it is time to: with gRPC if there is a way to make a `relay`.
    pub(super) fn is_up(&mut self, now: Moment, relay: Option<impl FnOnce() -> Relay>) -> bool {
        if matches!(self.state, State::Down(until) if until <= now) {
            (self.id, self.state) = (ConnectionId(self.id.0 + 1), State::Connecting(now + TIMEOUT));
            self.relay = relay.map(|make| make());
            let grpc = self.relay.as_ref().map(|_| format!("{BROKER_IP}:{GRPC_PORT}").into());
            let address = grpc.unwrap_or_else(broker);
            self.outputs.push_back(Output::Connect { connection: self.id, address });
        }
        if let (State::Up, Some(relay)) = (self.state, &mut self.relay) {
            relay.tend(now);
            self.hear(Bytes::new());
        }
        matches!(self.state, State::Up)
    }

    pub(super) fn call(&mut self, now: Moment, tag: T, call: impl Call) {
        self.opaque += 1;
        self.awaited.insert(self.opaque, (tag, now + TIMEOUT));
        self.write(Head::request(call.code(), self.opaque), |frame| call.write(frame));
    }

    pub(super) fn write(&mut self, head: Head, write: impl FnOnce(FrameWriter)) {
        write(FrameWriter::new(&mut self.unsent, head));
    }

    pub(super) fn awaits(&self, tag: T) -> bool {
        self.awaited.values().any(|(awaited, _)| *awaited == tag)
    }

    /// The next reply with its request's tag, or the next request with the default one.
    pub(super) fn poll_frame(&mut self) -> Option<(T, Bytes)> {
        self.heard.pop_front().map(|(tag, frame)| (tag.unwrap_or_default(), frame))
    }
}

impl<T> Line<T> {
    fn hear(&mut self, mut bytes: Bytes) {
        if let Some(relay) = &mut self.relay {
            bytes = relay.read(bytes);
        }
        while let Ok(Some(frame)) = self.frames.take(&mut bytes) {
            let head = Frame::parse(&frame).expect("the wiretap has checked it").head;
            let awaited = head.is_reply().then(|| self.awaited.shift_remove(&head.opaque));
            self.heard.push_back((awaited.flatten().map(|(tag, _)| tag), frame));
        }
    }
}

impl<T> Socket for Line<T> {
    fn handle(&mut self, now: Now, input: Input) {
        let is_open = !matches!(self.state, State::Down(_));
        let is_over = match input {
            Input::Connected(id) if is_open && id == self.id => {
                self.state = State::Up;
                false
            }
            Input::Received { connection, bytes } if is_open && connection == self.id => {
                self.hear(bytes);
                self.relay.as_ref().is_some_and(|relay| relay.is_broken)
            }
            Input::Disconnected { connection, .. } => is_open && connection == self.id,
            Input::Timer => is_open,
            _ => false,
        };
        if is_over {
            let state = State::Down(now.monotonic + RECONNECT_AFTER);
            *self = Self { state, id: self.id, ..Self::default() };
            self.outputs.push_back(Output::Close(self.id));
        }
    }

    fn poll_output(&mut self) -> Option<Output> {
        self.outputs.pop_front().or_else(|| {
            let frames = self.unsent.split().freeze();
            let bytes = match (self.state, &mut self.relay) {
                (State::Up, Some(relay)) => relay.write(frames)?,
                _ => Some(frames).filter(|frames| !frames.is_empty())?,
            };
            Some(Output::Send { connection: self.id, bytes })
        })
    }

    fn deadline(&self) -> Option<Moment> {
        match self.state {
            State::Down(at) | State::Connecting(at) => Some(at),
            State::Up => self.awaited.first().map(|(_, (_, deadline))| *deadline),
        }
    }
}
