//! Listens at the broker's sockets, and pairs each reply with its request.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use gantry_core::client::Frames;
use gantry_core::wire::code::{reply, request};
use gantry_core::wire::{Frame, FrameError};
use gantry_core::{Map, Moment};

use super::exchange::{Conversation, Exchange};
use super::{Model, Rule, Verdict, ensure};
use crate::net::LinkId;

/// An undisturbed broker is done with a oneway request in this time: it may pause a socket for
/// 2 s, and hold a commit back for 1 s.
const ONEWAY_WITHIN: Duration = Duration::from_secs(6);

/// Twice the longest for which a pull asks to be held.
const REPLY_WITHIN: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
struct Tap {
    /// The number of the broker name whose port it is on.
    broker: usize,
    requests: Frames,
    replies: Frames,
    /// The client has sent something that is no frame, so the rest means nothing.
    garbled: bool,
    sequence: u64,
    unsent_bytes: usize,
    awaited: Map<i32, Exchange>,
    oneway: Vec<Exchange>,
    /// The codes of the intruder's requests. The model never hears of those, so anything that one
    /// changes breaks another rule.
    signed: Map<i32, i32>,
    /// A large request that was refused before all of it had come.
    refused_early: Option<i32>,
    conversation: Conversation,
}

/// Every open connection of the broker.
#[derive(Debug, Default)]
pub(crate) struct Wiretap {
    taps: BTreeMap<LinkId, Tap>,
    /// Requests whose connection closed. They may still take effect.
    orphans: Vec<(Moment, Exchange)>,
    /// A reply has said that stored data is damaged.
    damage_reported: bool,
}

impl Wiretap {
    pub(crate) fn opened(&mut self, now: Moment, link: LinkId, broker: usize) {
        let tap = self.taps.entry(link).or_default();
        (tap.broker, tap.conversation.drained_since) = (broker, Some(now));
    }

    /// The client has let go of the connection, and the broker does not know yet.
    pub(crate) fn abandoned(&mut self, link: LinkId) {
        self.taps.entry(link).and_modify(|tap| tap.conversation.abandoned = true);
    }

    pub(crate) fn closed(&mut self, now: Moment, link: LinkId) {
        let Some(tap) = self.taps.remove(&link) else { return };
        let open = tap.awaited.into_values().chain(tap.oneway).filter(Exchange::has_effect);
        self.orphans.extend(open.map(|exchange| (now, exchange)));
    }

    /// The broker's process has ended, and all of its connections are closed.
    pub(crate) fn process_ended(&mut self, model: &mut Model, now: Moment) {
        // What it has forwarded lives on.
        if model.is_cluster() {
            return;
        }
        self.orphans.drain(..).for_each(|(_, it)| model.conclude(now, &it, false, false));
    }

    pub(crate) fn received(&mut self, model: &mut Model, now: Moment, link: LinkId, read: Bytes) {
        if let Some(tap) = self.taps.get_mut(&link).filter(|tap| !tap.garbled) {
            tap.garbled = tap.read_requests(model, now, read).is_err();
        }
    }

    pub(crate) fn sent(
        &mut self,
        model: &mut Model,
        now: Moment,
        link: LinkId,
        mut bytes: Bytes,
    ) -> Verdict {
        let Some(tap) = self.taps.get_mut(&link) else { return Ok(()) };
        let malformed = |error| Rule::SaneReplies.broken(format!("in a reply, {error}"));
        tap.unsent_bytes += bytes.len();
        while let Some(frame) = tap.replies.take(&mut bytes).map_err(malformed)? {
            let frame = Frame::parse(&frame).map_err(malformed)?;
            if !frame.head.is_reply() {
                continue;
            }
            if let Some(code) = tap.signed.swap_remove(&frame.head.opaque) {
                let refusals = [reply::NO_PERMISSION, reply::SERVICE_NOT_AVAILABLE, reply::GO_AWAY];
                ensure!(
                    code == request::EDIT_USERS || refusals.contains(&frame.head.code),
                    NothingForbidden,
                    "the intruder's request with code {code} got {}",
                    describe(&frame)
                );
                continue;
            }
            let Some(exchange) = tap.awaited.swap_remove(&frame.head.opaque) else {
                let head = frame.head;
                ensure!(
                    head.code == reply::SERVICE_NOT_AVAILABLE,
                    SaneReplies,
                    "nobody asked for {head:?}"
                );
                tap.refused_early = Some(head.opaque);
                continue;
            };
            tracing::trace!(link = link.0, ?exchange, "answered {}", describe(&frame));
            self.damage_reported |= frame.head.code == reply::SYSTEM_ERROR
                && frame.remark.is_some_and(|remark| remark.to_str().contains("damaged"));
            model.reply(now, exchange, &frame, &mut tap.conversation)?;
        }
        tap.conversation.drained_since = None;
        Ok(())
    }

    /// The socket has taken some of what the broker sent.
    pub(crate) fn taken(&mut self, now: Moment, link: LinkId, len: usize) {
        let Some(tap) = self.taps.get_mut(&link) else { return };
        tap.unsent_bytes -= len;
        tap.conversation.drained_since = (tap.unsent_bytes == 0).then_some(now);
    }

    /// Whether damage was reported since the last call.
    pub(crate) fn take_damage_report(&mut self) -> bool {
        std::mem::take(&mut self.damage_reported)
    }

    /// Draws the conclusions that follow from time passing.
    pub(crate) fn review(&mut self, model: &mut Model, now: Moment) -> Verdict {
        self.orphans.retain(|(closed, exchange)| {
            let over = model.calm_for(now, *closed) > ONEWAY_WITHIN;
            over.then(|| model.conclude(now, exchange, false, false)).is_none()
        });
        for tap in self.taps.values_mut() {
            let Some(drained) = tap.conversation.drained_since else { continue };
            let waited =
                |model: &Model, it: &Exchange| model.calm_for(now, it.arrived.max(drained));
            tap.oneway.retain(|exchange| {
                let over = waited(model, exchange) > ONEWAY_WITHIN;
                // A cluster drops what nobody waits for when it has no leader.
                let is_done = !model.is_cluster() || model.calm_from < exchange.arrived;
                over.then(|| model.conclude(now, exchange, is_done, false)).is_none()
            });
            for exchange in tap.awaited.values() {
                let (code, waited) = (exchange.code, waited(model, exchange));
                ensure!(waited < REPLY_WITHIN, Progress, "a request with code {code} got no reply");
            }
        }
        Ok(())
    }
}

impl Tap {
    fn read_requests(
        &mut self,
        model: &mut Model,
        now: Moment,
        mut read: Bytes,
    ) -> Result<(), FrameError> {
        while let Some(frame) = self.requests.take(&mut read)? {
            let frame = Frame::parse(&frame)?;
            if frame.head.is_reply() || self.refused_early.take() == Some(frame.head.opaque) {
                continue;
            }
            tracing::trace!("asked {}", describe(&frame));
            if frame.field("AccessKey").is_some() {
                self.signed.insert(frame.head.opaque, frame.head.code);
                continue;
            }
            self.sequence += 1;
            let exchange = model.request(now, self.broker, self.sequence, &frame);
            if !frame.head.is_oneway() {
                self.awaited.insert(frame.head.opaque, exchange);
            } else if exchange.has_effect() {
                self.oneway.push(exchange);
            }
        }
        Ok(())
    }
}

fn describe(frame: &Frame) -> String {
    let fields =
        frame.fields().map(|(key, it)| format!(" {}={:?}", key.escape_ascii(), it.to_str()));
    let remark = frame.remark.map(|remark| format!(" {:?}", remark.to_str()));
    let details: String = fields.chain(remark).collect();
    format!("#{} code {}{details}, {} bytes", frame.head.opaque, frame.head.code, frame.body.len())
}
