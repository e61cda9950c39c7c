//! Connections, and the matching of replies to requests.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::{Bytes, BytesMut};

use super::alarm::Alarm;
use super::calls::Call;
use super::{Address, Error, Frames, Input, Machine, Output, Reply};
use crate::wire::code::{reply, request};
use crate::wire::{Frame, FrameError, FrameWriter, Head};
use crate::{ConnectionId, Map, Moment, Now};

/// As long as stock clients wait.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// Makes [`calls`](super::calls) over one connection per address, opened when first needed.
///
/// Every call ends in exactly one [`CallEvent::Answered`], which carries its `tag` back.
#[derive(Debug)]
pub struct Caller<T> {
    /// Few enough to search: name servers and the brokers of the client's topics.
    links: Vec<Link>,
    pending: Map<i32, Pending<T>>,
    last_connection: u64,
    last_opaque: i32,
    alarm: Alarm,
    outputs: VecDeque<Output>,
    events: VecDeque<CallEvent<T>>,
}

/// What a [`Caller`] reports.
#[derive(Debug)]
pub enum CallEvent<T> {
    /// A call has ended.
    Answered {
        /// The tag that it was made with.
        tag: T,
        /// The reply, whatever its code, or why none came.
        result: Result<Reply, Error>,
    },
    /// A broker says that a consumer group of this client has other members now.
    MembersChanged,
    /// A broker asks about a transaction, or brings the reply to a request.
    Pushed {
        /// The broker.
        from: Address,
        /// The whole frame.
        frame: Bytes,
    },
    /// A connection is gone, and with it whatever the server knew of this client. Comes before the
    /// failures of the calls that were on it.
    Closed(Address),
}

#[derive(Debug)]
struct Link {
    id: ConnectionId,
    address: Address,
    /// Set until the connection is made.
    connect_by: Option<Moment>,
    frames: Frames,
    unsent: BytesMut,
    replies: u64,
}

#[derive(Debug)]
struct Pending<T> {
    tag: T,
    connection: ConnectionId,
    deadline: Moment,
    /// How many replies its link had brought when the call was made.
    replies_before: u64,
}

#[must_use = "its reply is ignored unless it is awaited"]
pub(super) struct Written {
    opaque: i32,
    connection: ConnectionId,
    replies_before: u64,
}

impl<T> Default for Caller<T> {
    fn default() -> Self {
        Self {
            links: Vec::new(),
            pending: Map::default(),
            last_connection: 0,
            last_opaque: 0,
            alarm: Alarm::default(),
            outputs: VecDeque::new(),
            events: VecDeque::new(),
        }
    }
}

impl<T> Caller<T> {
    /// Sends a request, whose reply must come within `timeout`.
    pub fn call(&mut self, now: Now, to: &Address, timeout: Duration, tag: T, call: impl Call) {
        let request = self.write(now, to, call);
        self.await_reply(request, now.monotonic + timeout, tag);
    }

    /// Sends a request that gets no reply, and may be lost without a word.
    pub fn call_oneway(&mut self, now: Now, to: &Address, call: impl Call) {
        let head = self.next_head(call.code()).oneway();
        call.write(FrameWriter::new(&mut self.link_to(now, to).unsent, head));
    }

    /// The first half of [`call`](Self::call), for a request that borrows from its own tag.
    pub(super) fn write(&mut self, now: Now, to: &Address, call: impl Call) -> Written {
        let head = self.next_head(call.code());
        let link = self.link_to(now, to);
        call.write(FrameWriter::new(&mut link.unsent, head));
        Written { opaque: head.opaque, connection: link.id, replies_before: link.replies }
    }

    pub(super) fn await_reply(&mut self, request: Written, deadline: Moment, tag: T) {
        let Written { opaque, connection, replies_before } = request;
        self.pending.insert(opaque, Pending { tag, connection, deadline, replies_before });
        self.alarm.set(deadline);
    }

    /// Closes every connection and forgets the calls that were on them.
    pub(super) fn hang_up(&mut self) {
        self.outputs.extend(self.links.drain(..).map(|link| Output::Close(link.id)));
        self.pending.clear();
        self.events.clear();
        self.alarm = Alarm::default();
    }

    fn next_head(&mut self, code: i32) -> Head {
        self.last_opaque = self.last_opaque.wrapping_add(1);
        Head::request(code, self.last_opaque)
    }

    fn link_to(&mut self, now: Now, address: &Address) -> &mut Link {
        if let Some(at) = self.links.iter().position(|link| link.address == *address) {
            return &mut self.links[at];
        }
        self.last_connection += 1;
        let id = ConnectionId(self.last_connection);
        let connect_by = now.monotonic + CONNECT_TIMEOUT;
        self.alarm.set(connect_by);
        self.outputs.push_back(Output::Connect { connection: id, address: address.clone() });
        self.links.push_mut(Link {
            id,
            address: address.clone(),
            connect_by: Some(connect_by),
            frames: Frames::default(),
            unsent: BytesMut::new(),
            replies: 0,
        })
    }

    fn position(&self, id: ConnectionId) -> Option<usize> {
        self.links.iter().position(|link| link.id == id)
    }

    fn receive(&mut self, at: usize, mut read: Bytes) -> Result<(), FrameError> {
        let link = &mut self.links[at];
        while let Some(bytes) = link.frames.take(&mut read)? {
            let head = Frame::parse(&bytes)?.head;
            if head.is_reply() {
                link.replies += 1;
                if let indexmap::map::Entry::Occupied(entry) = self.pending.entry(head.opaque)
                    && entry.get().connection == link.id
                {
                    let (tag, result) = (entry.swap_remove().tag, Ok(Reply::new(bytes)));
                    self.events.push_back(CallEvent::Answered { tag, result });
                }
            } else if head.code == request::MEMBERS_CHANGED {
                self.events.push_back(CallEvent::MembersChanged);
            } else if matches!(head.code, request::CHECK_TRANSACTION | request::PUSH_REPLY) {
                self.events
                    .push_back(CallEvent::Pushed { from: link.address.clone(), frame: bytes });
                if !head.is_oneway() {
                    FrameWriter::new(&mut link.unsent, head.reply(reply::SUCCESS)).end();
                }
            } else if !head.is_oneway() {
                let remark = "this client does not support the request";
                let head = head.reply(reply::NOT_SUPPORTED);
                FrameWriter::with_remark(&mut link.unsent, head, remark).end();
            }
        }
        Ok(())
    }

    /// Forgets a connection, and fails its calls in the order in which they were made.
    fn drop_link(&mut self, at: usize, error: Error) {
        let link = self.links.remove(at);
        self.events.push_back(CallEvent::Closed(link.address));
        let mut lost: Vec<_> =
            self.pending.extract_if(.., |_, pending| pending.connection == link.id).collect();
        lost.sort_by_key(|(opaque, _)| opaque.wrapping_sub(self.last_opaque));
        self.events.extend(lost.into_iter().map(|(_, Pending { tag, .. })| CallEvent::Answered {
            tag,
            result: Err(error.clone()),
        }));
    }

    fn close(&mut self, at: usize, error: Error) {
        self.outputs.push_back(Output::Close(self.links[at].id));
        self.drop_link(at, error);
    }

    fn expire(&mut self, now: Moment) {
        let alarm = &mut self.alarm;
        let late: Vec<_> =
            self.pending.extract_if(.., |_, call| alarm.reached(now, call.deadline)).collect();
        let mut silent = Vec::new();
        for (_, Pending { tag, connection, replies_before, .. }) in late {
            let link = &self.links[self.position(connection).expect("calls end with their link")];
            // A server that has answered nothing since is taken for dead. Closing also drops what
            // it never read, which would pile up otherwise.
            if link.replies == replies_before {
                silent.push(connection);
            }
            self.events.push_back(CallEvent::Answered { tag, result: Err(link.timed_out()) });
        }
        for at in (0..self.links.len()).rev() {
            let link = &self.links[at];
            if silent.contains(&link.id)
                || link.connect_by.is_some_and(|by| self.alarm.reached(now, by))
            {
                self.close(at, link.timed_out());
            }
        }
    }
}

impl Link {
    fn broken(&self, cause: String) -> Error {
        let address = self.address.clone();
        match self.connect_by {
            Some(_) => Error::Unreachable { address, cause },
            None => Error::ConnectionLost { address, cause },
        }
    }

    fn timed_out(&self) -> Error {
        match self.connect_by {
            Some(_) => self.broken("timed out".into()),
            None => Error::TimedOut(self.address.clone()),
        }
    }
}

impl<T> Machine for Caller<T> {
    type Event = CallEvent<T>;

    fn handle(&mut self, now: Now, input: Input) {
        match input {
            Input::Connected(connection) => {
                if let Some(at) = self.position(connection) {
                    self.links[at].connect_by = None;
                }
            }
            Input::Received { connection, bytes } => {
                if let Some(at) = self.position(connection)
                    && let Err(error) = self.receive(at, bytes)
                {
                    self.close(at, error.into());
                }
            }
            Input::Disconnected { connection, cause } => {
                if let Some(at) = self.position(connection) {
                    self.drop_link(at, self.links[at].broken(cause));
                }
            }
            Input::Timer => {}
        }
        if self.alarm.rings(now.monotonic) {
            self.expire(now.monotonic);
        }
    }

    fn poll_output(&mut self) -> Option<Output> {
        self.outputs.pop_front().or_else(|| {
            let writable = |link: &&mut Link| link.connect_by.is_none() && !link.unsent.is_empty();
            let link = self.links.iter_mut().find(writable)?;
            let bytes = link.unsent.split().freeze();
            // The next write is likely to be about as long, and growing a buffer copies it.
            link.unsent.reserve(bytes.len().min(64 * 1024));
            Some(Output::Send { connection: link.id, bytes })
        })
    }

    fn poll_event(&mut self) -> Option<Self::Event> {
        self.events.pop_front()
    }

    fn deadline(&self) -> Option<Moment> {
        self.alarm.deadline()
    }
}
