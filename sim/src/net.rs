//! TCP between the clients and the broker: ordered and reliable, but late, cut anywhere, held up by
//! partitions and full windows, and liable to end in the middle of a frame.

use std::collections::VecDeque;
use std::net::Ipv4Addr;
use std::time::Duration;

use bytes::Bytes;
use gantry_core::{Moment, Service};
use rand::Rng;

use crate::agenda::{Agenda, Event};
use crate::random::{Draw, Random};
use crate::scenario::{Direction, NetworkSpec};

pub(crate) const BROKER_IP: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 1);
pub(crate) const NAME_SERVER_PORT: u16 = 9876;

/// The client that runs on the broker's own machine, out of reach of faults in the network.
pub(crate) const OPERATOR: usize = 0;

/// Names a connection. None is used twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct LinkId(pub(crate) usize);

/// One end of a connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Side {
    Client,
    Broker,
}

impl Side {
    fn other(self) -> Self {
        match self {
            Self::Client => Self::Broker,
            Self::Broker => Self::Client,
        }
    }
}

/// The next segment for this end is due.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct NetEvent(LinkId, Side);

/// What an end of a connection is told.
#[derive(Debug)]
pub(crate) enum Signal {
    /// The broker is asked to accept, or the client learns that it has.
    Opened,
    Data(Bytes),
    /// The socket took this many bytes of what this end wrote.
    Taken(usize),
    Closed,
}

/// How an end lets go of a connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    /// What the socket has taken still arrives.
    Orderly,
    /// What is on its way is cut at any byte.
    Reset,
    /// Like a reset, but the peer learns of it only when it next writes.
    Silent,
}

/// The bytes on their way to one end.
#[derive(Debug, Default)]
struct Pipe {
    /// Written by the sender, and not yet taken by its socket.
    waiting: VecDeque<Bytes>,
    flight: VecDeque<(Moment, Signal)>,
    flight_bytes: usize,
    scheduled: bool,
    /// The receiver has stopped reading.
    paused: bool,
    /// The receiver has let go.
    abandoned: bool,
    /// The sender's `Closed` has been sent.
    ended: bool,
}

#[derive(Debug)]
struct Link {
    client: usize,
    service: Service,
    /// Indexed by the receiving side.
    pipes: [Pipe; 2],
}

/// Something between clients and the broker, for as long as a fault lasts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Obstacle {
    /// The one client affected, or all.
    pub(crate) client: Option<usize>,
    pub(crate) effect: Effect,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effect {
    Block(Direction),
    Delay(Duration),
}

/// Every connection of a run.
#[derive(Debug)]
pub(crate) struct Network {
    spec: NetworkSpec,
    random: Random,
    links: Vec<Link>,
    obstacles: Vec<Obstacle>,
    signals: VecDeque<(LinkId, Side, Signal)>,
}

impl Network {
    pub(crate) fn new(spec: NetworkSpec, random: Random) -> Self {
        Self { spec, random, links: Vec::new(), obstacles: Vec::new(), signals: VecDeque::new() }
    }

    pub(crate) fn dial(&mut self, agenda: &mut Agenda, client: usize, service: Service) -> LinkId {
        let link = LinkId(self.links.len());
        self.links.push(Link { client, service, pipes: Default::default() });
        self.launch(agenda, link, Side::Broker, Signal::Opened);
        link
    }

    pub(crate) fn accept(&mut self, agenda: &mut Agenda, link: LinkId) {
        self.launch(agenda, link, Side::Client, Signal::Opened);
    }

    /// Who dialled, and which port.
    pub(crate) fn origin(&self, link: LinkId) -> (usize, Service) {
        (self.links[link.0].client, self.links[link.0].service)
    }

    pub(crate) fn write(&mut self, agenda: &mut Agenda, link: LinkId, from: Side, bytes: Bytes) {
        let pipe = self.pipe(link, from.other());
        if !pipe.ended && !bytes.is_empty() {
            pipe.waiting.push_back(bytes);
            self.fill(agenda, link, from.other());
        }
    }

    pub(crate) fn set_paused(&mut self, agenda: &mut Agenda, link: LinkId, at: Side, paused: bool) {
        self.pipe(link, at).paused = paused;
        self.schedule(agenda, link, at);
    }

    pub(crate) fn close(&mut self, agenda: &mut Agenda, link: LinkId, side: Side, how: Ending) {
        let incoming = self.pipe(link, side);
        if std::mem::replace(&mut incoming.abandoned, true) {
            return;
        }
        incoming.paused = false;
        self.schedule(agenda, link, side);
        self.pipe(link, side.other()).waiting.clear();
        if how != Ending::Orderly {
            self.cut_flight(link, side.other());
        }
        if how != Ending::Silent {
            self.end(agenda, link, side.other());
        }
    }

    /// Resets the connections of one client or of all, as a firewall that lost its state would.
    pub(crate) fn reset(&mut self, agenda: &mut Agenda, client: Option<usize>) {
        for link in (0..self.links.len()).map(LinkId) {
            if client.is_none_or(|client| client == self.links[link.0].client) {
                for to in [Side::Client, Side::Broker] {
                    self.cut_flight(link, to);
                    self.end(agenda, link, to);
                }
            }
        }
    }

    pub(crate) fn obstruct(&mut self, obstacle: Obstacle) {
        self.obstacles.push(obstacle);
    }

    pub(crate) fn clear(&mut self, agenda: &mut Agenda, obstacle: Obstacle) {
        let at = self.obstacles.iter().position(|&placed| placed == obstacle);
        self.obstacles.remove(at.expect("only what was placed is cleared"));
        for link in (0..self.links.len()).map(LinkId) {
            self.schedule(agenda, link, Side::Client);
            self.schedule(agenda, link, Side::Broker);
        }
    }

    pub(crate) fn handle(&mut self, agenda: &mut Agenda, NetEvent(link, to): NetEvent) {
        self.pipe(link, to).scheduled = false;
        if self.is_blocked(link, to) {
            return;
        }
        let now = agenda.now();
        while let Some((_, signal)) = self.pipe(link, to).flight.pop_front_if(|s| s.0 <= now) {
            if let Signal::Data(bytes) = &signal {
                self.pipe(link, to).flight_bytes -= bytes.len();
            }
            if self.pipe(link, to).abandoned {
                self.end(agenda, link, to.other());
            } else {
                self.signals.push_back((link, to, signal));
            }
        }
        self.fill(agenda, link, to);
        self.schedule(agenda, link, to);
    }

    /// The next thing that an end must be told. It answers `Closed` by closing too.
    pub(crate) fn poll(&mut self) -> Option<(LinkId, Side, Signal)> {
        self.signals.pop_front()
    }

    fn pipe(&mut self, link: LinkId, to: Side) -> &mut Pipe {
        &mut self.links[link.0].pipes[to as usize]
    }

    fn effects(&self, link: LinkId) -> impl Iterator<Item = Effect> {
        let client = self.links[link.0].client;
        let applies = move |it: &&Obstacle| it.client.map_or(client != OPERATOR, |it| it == client);
        self.obstacles.iter().filter(applies).map(|obstacle| obstacle.effect)
    }

    fn is_blocked(&self, link: LinkId, to: Side) -> bool {
        let way = if to == Side::Broker { Direction::ToBroker } else { Direction::FromBroker };
        self.links[link.0].pipes[to as usize].paused
            || self.effects(link).any(|effect| {
                effect == Effect::Block(way) || effect == Effect::Block(Direction::Both)
            })
    }

    /// Lets the sender's socket take as much as the window has room for.
    fn fill(&mut self, agenda: &mut Agenda, link: LinkId, to: Side) {
        let mut taken = 0;
        loop {
            let pipe = &mut self.links[link.0].pipes[to as usize];
            let room = self.spec.window.bytes() - pipe.flight_bytes;
            let Some(next) = pipe.waiting.front_mut().filter(|_| room > 0) else { break };
            let mut len = next.len().min(room);
            if self.spec.split_frames && self.random.one_in(3) {
                len = self.random.magnitude(1, len as u64) as usize;
            }
            let segment = next.split_to(len);
            pipe.waiting.pop_front_if(|rest| rest.is_empty());
            pipe.flight_bytes += len;
            taken += len;
            self.launch(agenda, link, to, Signal::Data(segment));
        }
        if taken > 0 {
            self.signals.push_back((link, to.other(), Signal::Taken(taken)));
        }
    }

    fn launch(&mut self, agenda: &mut Agenda, link: LinkId, to: Side, signal: Signal) {
        let typical =
            self.effects(link).fold(self.spec.latency.0, |slowest, effect| match effect {
                Effect::Delay(latency) => slowest.max(latency),
                Effect::Block(_) => slowest,
            });
        let due = agenda.now() + self.random.latency(typical);
        self.pipe(link, to).flight.push_back((due, signal));
        self.schedule(agenda, link, to);
    }

    fn schedule(&mut self, agenda: &mut Agenda, link: LinkId, to: Side) {
        let pipe = self.pipe(link, to);
        if let Some(&(due, _)) = pipe.flight.front()
            && !std::mem::replace(&mut pipe.scheduled, true)
        {
            agenda.at(due, Event::Net(NetEvent(link, to)));
        }
    }

    fn end(&mut self, agenda: &mut Agenda, link: LinkId, to: Side) {
        let pipe = self.pipe(link, to);
        pipe.waiting.clear();
        if !std::mem::replace(&mut pipe.ended, true) && !pipe.abandoned {
            self.launch(agenda, link, to, Signal::Closed);
        }
    }

    fn cut_flight(&mut self, link: LinkId, to: Side) {
        let pipe = &mut self.links[link.0].pipes[to as usize];
        let mut keep = self.random.random_range(0..=pipe.flight_bytes);
        pipe.flight_bytes = keep;
        pipe.flight.retain_mut(|(_, signal)| {
            let Signal::Data(bytes) = signal else { return true };
            bytes.truncate(keep);
            keep -= bytes.len();
            !bytes.is_empty()
        });
    }
}
