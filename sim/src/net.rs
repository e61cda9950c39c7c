//! TCP between clients and nodes: ordered and reliable, but late, cut anywhere, held up by
//! partitions and full windows, and liable to end in the middle of a frame.

use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use bytes::Bytes;
use gantry_core::config::BROKER_PORT_STEP;
use gantry_core::{Config, Moment, Service};
use rand::RngExt;

use crate::agenda::{Agenda, Event};
use crate::random::{Draw, Random};
use crate::scenario::{Direction, NetworkSpec};

/// A single node, or a load balancer in front of a cluster.
pub(crate) const BROKER_IP: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 1);
pub(crate) const NAME_SERVER_PORT: u16 = 9876;
pub(crate) const GRPC_PORT: u16 = 8081;

const PEER_PORT: u16 = 10912;

/// The last byte of the address of a cluster's first node.
const FIRST_NODE: u8 = 11;

/// Nodes are close to each other, and their links are never narrower than this.
const MIN_PEER_WINDOW_BYTES: usize = 512 << 10;

/// The address of a node of a cluster.
pub(crate) fn node_ip(node: usize) -> Ipv4Addr {
    Ipv4Addr::new(10, 0, 0, FIRST_NODE + node as u8)
}

pub(crate) fn peer_address(node: usize) -> String {
    format!("{}:{PEER_PORT}", node_ip(node))
}

/// The client that runs on the broker's own machine, out of reach of faults in the network.
pub(crate) const OPERATOR: usize = 0;

/// Names a connection. None is used twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct LinkId(pub(crate) usize);

/// A machine.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Party {
    Client(usize),
    Node(usize),
}

/// Who has dialled, and what.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Ends {
    pub(crate) dialler: Party,
    pub(crate) node: usize,
    pub(crate) port: u16,
}

impl Ends {
    pub(crate) fn service(self) -> Service {
        match self.port {
            NAME_SERVER_PORT => Service::NameServer,
            PEER_PORT => Service::Peer,
            GRPC_PORT => Service::Grpc,
            _ => Service::Broker,
        }
    }

    /// The number of the broker name whose port it is.
    pub(crate) fn broker(self) -> usize {
        (self.port.saturating_sub(Config::default().broker_port) / BROKER_PORT_STEP).into()
    }

    pub(crate) fn party(self, side: Side) -> Party {
        if side == Side::Client { self.dialler } else { Party::Node(self.node) }
    }
}

/// One end of a connection. A node that dials another is its client.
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
    ends: Ends,
    /// Indexed by the receiving side.
    pipes: [Pipe; 2],
}

/// Something between some machines and a node, for as long as a fault lasts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Obstacle {
    pub(crate) others: Others,
    /// The one node affected, or all.
    pub(crate) node: Option<usize>,
    pub(crate) effect: Effect,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Others {
    One(Party),
    Clients,
    Nodes,
    All,
}

impl Others {
    /// Whether a packet goes from one of these to `node`, or to any node.
    fn send_to(self, node: Option<usize>, (from, to): (Party, Party)) -> bool {
        let is_among = match (self, from) {
            (Self::One(party), _) => party == from,
            (Self::Clients | Self::All, Party::Client(client)) => client != OPERATOR,
            (Self::Nodes | Self::All, Party::Node(_)) => true,
            _ => false,
        };
        is_among && matches!(to, Party::Node(to) if node.is_none_or(|node| node == to))
    }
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
    /// The nodes that [`BROKER_IP`] leads to.
    pub(crate) members: Vec<usize>,
    links: Vec<Link>,
    obstacles: Vec<Obstacle>,
    signals: VecDeque<(LinkId, Side, Signal)>,
}

impl Network {
    pub(crate) fn new(spec: NetworkSpec, random: Random) -> Self {
        Self {
            spec,
            random,
            members: Vec::new(),
            links: Vec::new(),
            obstacles: Vec::new(),
            signals: VecDeque::new(),
        }
    }

    pub(crate) fn dial(&mut self, agenda: &mut Agenda, dialler: Party, address: &str) -> LinkId {
        let address: SocketAddrV4 = address.parse().expect("routes lead to addresses");
        let node = match (*address.ip(), &self.members[..]) {
            (BROKER_IP, [only]) => *only,
            (BROKER_IP, members) => self.random.pick(members),
            (ip, _) => (ip.octets()[3] - FIRST_NODE).into(),
        };
        let link = LinkId(self.links.len());
        let ends = Ends { dialler, node, port: address.port() };
        self.links.push(Link { ends, pipes: Default::default() });
        self.launch(agenda, link, Side::Broker, Signal::Opened);
        link
    }

    pub(crate) fn accept(&mut self, agenda: &mut Agenda, link: LinkId) {
        self.launch(agenda, link, Side::Client, Signal::Opened);
    }

    pub(crate) fn ends(&self, link: LinkId) -> Ends {
        self.links[link.0].ends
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

    /// Resets connections, as a firewall that lost its state would.
    pub(crate) fn reset(
        &mut self,
        agenda: &mut Agenda,
        client: Option<usize>,
        node: Option<usize>,
    ) {
        for link in (0..self.links.len()).map(LinkId) {
            let ends = self.ends(link);
            if client.is_none_or(|client| ends.dialler == Party::Client(client))
                && node.is_none_or(|node| ends.node == node || ends.dialler == Party::Node(node))
            {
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

    /// What is in the way of packets for this end.
    fn effects(&self, link: LinkId, to: Side) -> impl Iterator<Item = Effect> {
        let ends = self.ends(link);
        let (from, to) = (ends.party(to.other()), ends.party(to));
        let applies = move |&&Obstacle { others, node, effect }: &&Obstacle| {
            effect != Effect::Block(Direction::FromBroker) && others.send_to(node, (from, to))
                || effect != Effect::Block(Direction::ToBroker) && others.send_to(node, (to, from))
        };
        self.obstacles.iter().filter(applies).map(|obstacle| obstacle.effect)
    }

    fn is_blocked(&self, link: LinkId, to: Side) -> bool {
        self.links[link.0].pipes[to as usize].paused
            || self.effects(link, to).any(|effect| matches!(effect, Effect::Block(_)))
    }

    /// Lets the sender's socket take as much as the window has room for.
    fn fill(&mut self, agenda: &mut Agenda, link: LinkId, to: Side) {
        let is_peer = self.ends(link).service() == Service::Peer;
        let window = self.spec.window.bytes().max(if is_peer { MIN_PEER_WINDOW_BYTES } else { 0 });
        let mut taken = 0;
        loop {
            let pipe = &mut self.links[link.0].pipes[to as usize];
            let room = window - pipe.flight_bytes;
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
            self.effects(link, to).fold(self.spec.latency.0, |slowest, effect| match effect {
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
