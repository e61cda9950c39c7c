//! A worker's connections with other nodes.
//!
//! Each worker dials every node, and says all that it has to say on that link. Only answers to its
//! requests come back on it. So when a link is lost, both ends know which requests it carried.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::handshake::{self, Card, Digest, Nonces, Store};
use super::wire::{Frame, Reader, Writer};
use crate::context::Context;
use crate::operation::Quoted;
use crate::probe::Mark;
use crate::store::NodeId;
use crate::{ConnectionId, DialTicket, Moment, Output};

const PING_INTERVAL: Duration = Duration::from_millis(500);

/// The acceptor gives up first, so nothing from an old link is taken once there is a new one.
const ACCEPTOR_PATIENCE: Duration = Duration::from_secs(2);
const DIALLER_PATIENCE: Duration = Duration::from_secs(3);

const REDIAL_AFTER: Duration = Duration::from_millis(200);
const REDIAL_AFTER_REFUSAL: Duration = Duration::from_secs(1);

/// Connections that have not proved the secret yet.
const MAX_STRANGERS: usize = 256;

/// How seldom the same trouble is logged again.
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(super) struct Links {
    pub(super) store: Store,
    open: BTreeMap<ConnectionId, Link>,
    dials: BTreeMap<Arc<str>, Dial>,
    tickets: u64,
    outputs: Vec<Output>,
    /// Links that had been trusted and are closed now.
    pub(super) lost: Vec<ConnectionId>,
    warned_at: Option<Moment>,
}

#[derive(Debug)]
pub(super) struct Link {
    stage: Stage,
    /// The address that we dialled, or else where the connection came from.
    name: Arc<str>,
    pub(super) is_dialled: bool,
    reader: Reader,
    pub(super) writer: Writer,
    heard_at: Moment,
    pinged_at: Moment,
}

#[derive(Debug)]
enum Stage {
    AwaitsHello,
    AwaitsChallenge(Digest),
    AwaitsProof(Nonces),
    Trusted(Box<Card>),
}

#[derive(Debug)]
struct Dial {
    is_guest: bool,
    state: DialState,
    /// Why the node last turned us away, unless it has let us in since.
    refusal: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum DialState {
    Due(Moment),
    Dialling(DialTicket),
    Open(ConnectionId),
}

impl Link {
    pub(super) fn card(&self) -> Option<&Card> {
        if let Stage::Trusted(card) = &self.stage { Some(card) } else { None }
    }

    pub(super) fn send(&mut self, frame: &Frame) {
        self.writer.put(frame, Vec::new());
    }

    fn is_silent(&self, now: Moment) -> bool {
        now - self.heard_at > if self.is_dialled { DIALLER_PATIENCE } else { ACCEPTOR_PATIENCE }
    }
}

impl Links {
    pub(super) fn owns(&self, id: ConnectionId) -> bool {
        self.open.contains_key(&id)
    }

    pub(super) fn get_mut(&mut self, id: ConnectionId) -> Option<&mut Link> {
        self.open.get_mut(&id)
    }

    /// The trusted links that we dialled.
    pub(super) fn dialled(&self) -> impl Iterator<Item = (ConnectionId, &Card)> {
        let dialled = self.open.iter().filter(|(_, link)| link.is_dialled);
        dialled.filter_map(|(id, link)| Some((*id, link.card()?)))
    }

    pub(super) fn to(&self, node: NodeId) -> Option<ConnectionId> {
        self.dialled().find(|(_, card)| card.node() == Some(node)).map(|(id, _)| id)
    }

    /// Sends a frame to every other node of the set.
    pub(super) fn broadcast(&mut self, frame: &Frame) {
        let is_member =
            |link: &&mut Link| link.is_dialled && link.card().and_then(Card::node).is_some();
        self.open.values_mut().filter(is_member).for_each(|link| link.send(frame));
    }

    /// Why nodes of our set have turned us away.
    pub(super) fn refusals(&self) -> impl Iterator<Item = &str> {
        self.dials.values().filter(|dial| !dial.is_guest).filter_map(|dial| dial.refusal.as_deref())
    }

    /// Keeps a link to each of these addresses, and to no other. Each comes with whether it is another set's.
    pub(super) fn want(&mut self, wanted: &BTreeMap<Arc<str>, bool>, now: Moment) {
        let unwanted = self.dials.extract_if(.., |address, _| !wanted.contains_key(address));
        for (_, dial) in unwanted.collect::<Vec<_>>() {
            if let DialState::Open(id) = dial.state {
                self.close(id, now);
            }
        }
        for (address, &is_guest) in wanted {
            let dial = || Dial { is_guest, state: DialState::Due(now), refusal: None };
            self.dials.entry(address.clone()).or_insert_with(dial);
        }
    }

    pub(super) fn accepted(&mut self, id: ConnectionId, peer: SocketAddr, now: Moment) {
        if self.open.values().filter(|link| link.card().is_none()).count() >= MAX_STRANGERS {
            return self.outputs.push(Output::Close(id));
        }
        self.insert(id, peer.to_string().into(), Stage::AwaitsHello, now);
    }

    pub(super) fn connected(
        &mut self,
        ticket: DialTicket,
        id: Option<ConnectionId>,
        cx: &mut Context,
    ) {
        let now = cx.now.monotonic;
        match (
            self.dials.iter_mut().find(|(_, dial)| dial.state == DialState::Dialling(ticket)),
            id,
        ) {
            (Some((address, dial)), Some(id)) => {
                let (address, nonce) = (address.clone(), handshake::nonce(cx));
                dial.state = DialState::Open(id);
                let link = self.insert(id, address, Stage::AwaitsChallenge(nonce), now);
                link.writer.put_preamble();
                link.send(&Frame::Hello(nonce));
            }
            (Some((_, dial)), None) => dial.state = DialState::Due(now + REDIAL_AFTER),
            (None, id) => self.outputs.extend(id.map(Output::Close)),
        }
    }

    /// The next frame from a trusted node. The handshake's own are dealt with here.
    pub(super) fn next(
        &mut self,
        id: ConnectionId,
        input: &mut Bytes,
        cx: &mut Context,
    ) -> Option<(Frame, Bytes)> {
        let now = cx.now.monotonic;
        loop {
            let link = self.open.get_mut(&id)?;
            // After a pause of this process, the other side has long given the link up.
            if link.is_silent(now) {
                self.close(id, now);
                return None;
            }
            let is_trusted = link.card().is_some();
            link.heard_at = if is_trusted { now } else { link.heard_at };
            let step = match link.reader.next(input, is_trusted) {
                Ok(None) => return None,
                Ok(Some((Frame::Ping, _))) if is_trusted => Ok(()),
                Ok(frame) if is_trusted => return frame,
                Ok(Some((frame, _))) => self.shake_hands(id, frame, cx),
                Err(garbled) => Err(garbled.to_string()),
            };
            if let Err(problem) = step {
                self.fall_out(id, problem, now);
            }
        }
    }

    pub(super) fn close(&mut self, id: ConnectionId, now: Moment) {
        if let Some(link) = self.open.get_mut(&id) {
            self.outputs
                .extend(link.writer.take().map(|chunks| Output::Send { connection: id, chunks }));
            self.outputs.push(Output::Close(id));
            self.forget(id, now);
        }
    }

    pub(super) fn close_all(&mut self, now: Moment) {
        self.open
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|id| self.close(id, now));
    }

    /// Takes the end of a connection.
    pub(super) fn forget(&mut self, id: ConnectionId, now: Moment) {
        let Some(link) = self.open.remove(&id) else { return };
        self.lost.extend(link.card().map(|_| id));
        if let Some(dial) =
            self.dials.get_mut(&link.name).filter(|dial| dial.state == DialState::Open(id))
        {
            let pause = dial.refusal.as_ref().map_or(REDIAL_AFTER, |_| REDIAL_AFTER_REFUSAL);
            dial.state = DialState::Due(now + pause);
        }
    }

    /// Dials, pings, and closes what is silent.
    pub(super) fn tick(&mut self, now: Moment) {
        for (address, dial) in &mut self.dials {
            if matches!(dial.state, DialState::Due(at) if at <= now) {
                self.tickets += 1;
                let ticket = DialTicket(self.tickets);
                dial.state = DialState::Dialling(ticket);
                self.outputs.push(Output::Dial { ticket, address: address.clone() });
            }
        }
        let mut silent = Vec::new();
        for (id, link) in &mut self.open {
            if link.is_silent(now) {
                silent.push(*id);
            } else if link.card().is_some() && now - link.pinged_at >= PING_INTERVAL {
                link.pinged_at = now;
                link.send(&Frame::Ping);
            }
        }
        for id in silent {
            Mark::SilentLinkClosed.hit();
            self.close(id, now);
        }
    }

    pub(super) fn flush(&mut self, outputs: &mut VecDeque<Output>) {
        outputs.extend(self.outputs.drain(..));
        for (id, link) in &mut self.open {
            outputs
                .extend(link.writer.take().map(|chunks| Output::Send { connection: *id, chunks }));
        }
    }

    fn insert(&mut self, id: ConnectionId, name: Arc<str>, stage: Stage, now: Moment) -> &mut Link {
        let is_dialled = !matches!(stage, Stage::AwaitsHello);
        let (reader, writer) = (Reader::new(!is_dialled), Writer::default());
        let link = Link { stage, name, is_dialled, reader, writer, heard_at: now, pinged_at: now };
        self.open.entry(id).or_insert(link)
    }

    /// The dialler proves itself first, so a stranger gets nothing to guess the secret against.
    fn shake_hands(
        &mut self,
        id: ConnectionId,
        frame: Frame,
        cx: &mut Context,
    ) -> Result<(), String> {
        let link = self.open.get_mut(&id).expect("it has just been read from");
        let dial = self.dials.get_mut(&link.name).filter(|_| link.is_dialled);
        let own = |is_guest, cx: &Context| Box::new(Card::own(self.store, is_guest, cx));
        link.stage = match (&link.stage, frame, dial) {
            (Stage::AwaitsHello, Frame::Hello(theirs), _) => {
                let nonces = Nonces(theirs, handshake::nonce(cx));
                link.send(&Frame::Challenge(nonces.1));
                Stage::AwaitsProof(nonces)
            }
            (&Stage::AwaitsChallenge(ours), Frame::Challenge(theirs), Some(dial)) => {
                let nonces = Nonces(ours, theirs);
                link.send(&Frame::Proof(nonces.proof(true, cx), own(dial.is_guest, cx)));
                Stage::AwaitsProof(nonces)
            }
            (&Stage::AwaitsProof(nonces), Frame::Proof(proof, card), None) => {
                nonces.check(&proof, true, cx)?;
                let own = own(card.is_guest, cx);
                own.judge(&card, cx)?;
                link.send(&Frame::Proof(nonces.proof(false, cx), own));
                Stage::Trusted(card)
            }
            (&Stage::AwaitsProof(nonces), Frame::Proof(proof, card), Some(dial)) => {
                nonces.check(&proof, false, cx)?;
                if !dial.is_guest && card.address != link.name {
                    return Err(format!("the node there is {}", Quoted(&card.address)));
                }
                dial.refusal = None;
                Stage::Trusted(card)
            }
            (_, Frame::Refused(reason), Some(dial)) => {
                let reason = format!("{} refuses this node: {}", link.name, printable(&reason));
                dial.refusal = Some(reason.clone());
                return Err(reason);
            }
            _ => return Err("it broke off the handshake".into()),
        };
        link.heard_at = cx.now.monotonic;
        Ok(())
    }

    fn fall_out(&mut self, id: ConnectionId, problem: String, now: Moment) {
        Mark::PeerRefused.hit();
        let link = self.open.get_mut(&id).expect("it has just been read from");
        if self.warned_at.is_none_or(|at| now - at >= WARNING_INTERVAL || at == now) {
            self.warned_at = Some(now);
            tracing::warn!(peer = %link.name, "closed a connection between nodes: {problem}");
        }
        if !link.is_dialled {
            link.send(&Frame::Refused(problem));
        }
        self.close(id, now);
    }
}

/// A refusal comes before any proof, so it may be anyone's text.
fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}
