//! A reply reaches the client that waits for it, once, and its sender is told the truth.

use std::collections::BTreeMap;
use std::time::Duration;

use gantry_core::wire::Frame;
use gantry_core::wire::code::reply;
use gantry_core::{Map, Moment};

use super::Book;
use super::weather::At;
use crate::check::{Rule, Verdict, ensure};
use crate::net::LinkId;

/// A request is acknowledged without waiting for the coordinator to hear of its client.
const INTRODUCED_WITHIN: Duration = Duration::from_millis(100);

/// How often a reply has arrived, been passed on, been taken and been confirmed.
#[derive(Debug, Default)]
struct Counts {
    sent: u32,
    pushed: u32,
    taken: u32,
    confirmed: u32,
    upsets_before: Option<u32>,
}

#[derive(Debug, Default)]
pub(super) struct Replies {
    /// By the serial number of the request, whose body it repeats.
    counts: Map<usize, Counts>,
    /// The pushes that have not been answered, by connection and number.
    pushes: BTreeMap<(LinkId, i32), usize>,
    /// The client of each connection that has sent a request, and when the first was acknowledged.
    waiting: BTreeMap<LinkId, (usize, Moment)>,
}

impl Replies {
    pub(super) fn requested(&mut self, at: At) {
        self.waiting.entry(at.link).or_insert((at.client, at.now));
    }

    pub(super) fn taken(&mut self, at: At, frame: &Frame) -> Option<()> {
        let serial = self.pushes.remove(&(at.link, frame.head.opaque))?;
        self.counts[&serial].taken += u32::from(frame.head.code == reply::SUCCESS);
        Some(())
    }

    pub(super) fn closed(&mut self, link: LinkId) {
        self.waiting.remove(&link);
    }
}

impl Book {
    pub(super) fn replying(&mut self, frame: &Frame) -> Option<()> {
        let serial = self.named_by(frame.body)?;
        let counts = self.replies.counts.entry(serial).or_default();
        counts.upsets_before.get_or_insert(self.upsets);
        counts.sent += 1;
        Some(())
    }

    pub(super) fn reply_pushed(&mut self, at: At, frame: &Frame) -> Verdict {
        let is_for_it = |serial: &usize| {
            let parcel = &self.parcels[*serial];
            parcel.terms.reply_to == Some(at.client) && frame.body == parcel.body(*serial)
        };
        let serial = self.named_by(frame.body).filter(is_for_it).ok_or_else(|| {
            let client = self.spec.client_name(at.client);
            Rule::NothingChanged.broken(format!("{client} got a reply that is not for it"))
        })?;
        self.replies.pushes.insert((at.link, frame.head.opaque), serial);
        let counts = self.replies.counts.entry(serial).or_default();
        counts.pushed += 1;
        ensure!(counts.pushed <= counts.sent, DuplicatesExplained, "reply {serial} came again");
        Ok(())
    }

    pub(super) fn replied(
        &mut self,
        at: At,
        arrived: Moment,
        request: &Frame,
        reply: &Frame,
    ) -> Verdict {
        let serial = self.named_by(request.body).expect("the workload sent it");
        let (to, counts) = (self.terms(serial).reply_to, &mut self.replies.counts[&serial]);
        counts.confirmed += u32::from(reply.head.code == reply::SUCCESS);
        ensure!(counts.confirmed <= counts.taken, NothingLost, "nobody took reply {serial}");
        let is_there = |&(client, since): &(usize, Moment)| {
            to == Some(client) && since + INTRODUCED_WITHIN < arrived && at.calm_since(since)
        };
        ensure!(
            reply.head.code != reply::SYSTEM_ERROR
                || counts.pushed > 0
                || counts.upsets_before != Some(self.upsets)
                || !self.replies.waiting.values().any(is_there),
            Progress,
            "reply {serial} was not passed on to its client, which is connected"
        );
        Ok(())
    }
}
