//! One workload's messages, and which checker each of its requests goes to.

use std::time::Duration;

use gantry_core::config::{Delivery, WhenFull};
use gantry_core::wire::code::{reply, request};
use gantry_core::wire::{Frame, Record, properties};
use gantry_core::{Config, Map, Moment};

use super::members::Members;
use super::parcel::{Parcel, Receipt, serial_of};
use super::pops::Reset;
use super::queues::{Queue, Station};
use super::replies::Replies;
use super::weather::{At, Wait, Weather};
use super::{Delay, Terms};
use crate::check::{Rule, Verdict, ensure};
use crate::net::LinkId;
use crate::scenario::{WorkloadKind, WorkloadSpec};

/// The `retryMaxTimes` of every workload's group.
pub(crate) const MAX_RETRIES: i32 = 2;

#[derive(Debug)]
pub(crate) struct Book {
    pub(crate) spec: WorkloadSpec,
    /// The name of its topic, of its consumer group and of its producer group. No scenario can use it.
    pub(crate) name: String,
    pub(super) delivery: Delivery,
    pub(super) broker_retention: Duration,
    pub(super) drops_oldest: bool,
    /// By serial number.
    pub(super) parcels: Vec<Parcel>,
    pub(super) queues: Vec<Queue>,
    /// The serial number for each handle to recall a timer by.
    pub(super) handles: Map<String, usize>,
    /// The same for each half message's locator and token.
    pub(super) halves: Map<(u64, u64), usize>,
    pub(super) reset: Reset,
    pub(super) lane_starts: super::lanes::Starts,
    pub(super) members: Members,
    pub(super) replies: Replies,
    /// How often one of its connections has closed, or been too far behind to be asked anything.
    pub(super) upsets: u32,
    /// By attempt id, the ordered pops that were not seen to bring messages: their numbers and waits.
    pub(super) unseen_pops: Map<String, Vec<(i32, Wait)>>,
    /// When the last of its connections closed.
    pub(super) closed_at: Option<Moment>,
    /// Since when the group of the workload has surely been known to read its topic.
    pub(super) popped_at: Option<Moment>,
    /// The run is not over until every queue has been read to its end after this.
    pub(super) read_after: Moment,
    /// Messages may have gone that were owed: the broker was told to drop the oldest, and has.
    pub(super) has_dropped: bool,
}

impl Book {
    pub(super) fn new(spec: WorkloadSpec, config: &Config) -> Self {
        let name = format!("{}|work", spec.kind);
        Self {
            spec,
            queues: Queue::all_of(spec.kind, &name),
            name,
            delivery: config.delivery.clone(),
            broker_retention: config.retention,
            drops_oldest: config.when_full == WhenFull::DropOldest,
            parcels: Vec::new(),
            handles: Map::default(),
            halves: Map::default(),
            reset: Reset::default(),
            lane_starts: Map::default(),
            members: Members::default(),
            replies: Replies::default(),
            upsets: 0,
            unseen_pops: Map::default(),
            closed_at: None,
            popped_at: None,
            read_after: Moment::ZERO,
            has_dropped: false,
        }
    }

    /// How many messages there are, which is the serial number of the next.
    pub(crate) fn len(&self) -> usize {
        self.parcels.len()
    }

    /// Registers a message that is about to be sent, and returns its serial number.
    pub(crate) fn register(&mut self, now: Moment, terms: Terms) -> usize {
        self.parcels.push(Parcel::new(now, terms));
        self.parcels.len() - 1
    }

    pub(crate) fn terms(&self, serial: usize) -> Terms {
        self.parcels[serial].terms
    }

    /// The message that a body claims to be.
    pub(crate) fn named_by(&self, body: &[u8]) -> Option<usize> {
        serial_of(body).filter(|serial| *serial < self.parcels.len())
    }

    /// A message's body and properties.
    pub(crate) fn encode(&self, serial: usize) -> (Vec<u8>, Vec<u8>) {
        let (terms, mut out) = (self.terms(serial), Vec::new());
        let mut put = |key: &str, value: &dyn ToString| {
            properties::put(&mut out, key, value.to_string());
        };
        put(properties::TAGS, &terms.tag);
        put(properties::KEYS, &format!("key-{} all", terms.key));
        put(properties::UNIQUE_KEY, &format!("id-{}", terms.id));
        self.message_group(serial).inspect(|group| put(properties::MESSAGE_GROUP, group));
        terms.amount.inspect(|amount| put("amount", amount));
        terms.reply_to.inspect(|it| put("REPLY_TO_CLIENT", &self.spec.client_name(*it)));
        match terms.delay {
            Some(Delay::Level(level)) => put("DELAY", &level),
            Some(Delay::For(wait)) => put("TIMER_DELAY_MS", &wait.as_millis()),
            Some(Delay::UntilMs(at_ms)) => put("TIMER_DELIVER_MS", &at_ms),
            None => {}
        }
        if terms.fate.is_some() {
            put("TRAN_MSG", &true);
            put("PGROUP", &self.name);
        }
        (self.parcels[serial].body(serial), out)
    }

    /// The message that a record is, in every byte.
    pub(super) fn identify(&self, record: &Record) -> Verdict<usize> {
        let serial = self.named_by(record.body).filter(|&it| self.parcels[it].is(it, record));
        serial.ok_or_else(|| {
            Rule::NothingChanged.broken(format!("nobody sent the message at {}", record.locator))
        })
    }

    /// A request has arrived, or the answer to one of the broker's.
    pub(super) fn asked(&mut self, at: At, frame: &Frame) {
        // What the model cannot read, the workload has garbled on purpose.
        _ = match frame.head.code {
            _ if frame.head.is_reply() => self.replies.taken(at, frame),
            request::SEND_SHORT => self.sending(at, frame),
            request::SEND_REPLY_SHORT => self.replying(frame),
            request::SEND_BACK => self.sending_back(at, frame),
            request::RECALL => self.recalling(frame),
            request::END_TRANSACTION => self.deciding(frame),
            request::PULL | request::COMMIT_OFFSET => self.committing(at, frame),
            request::POP => self.popping(at, frame),
            request::ACK | request::BATCH_ACK => self.acking(frame),
            request::CHANGE_INVISIBLE_TIME => self.hiding(at, frame),
            _ => None,
        };
    }

    pub(super) fn answered(
        &mut self,
        at: At,
        arrived: Moment,
        request: &Frame,
        reply: &Frame,
    ) -> Verdict {
        let succeeded = reply.head.code == reply::SUCCESS;
        match request.head.code {
            request::PULL => self.pulled(at, arrived, request, reply),
            request::RECALL => self.recalled(at, request, reply),
            request::END_TRANSACTION => self.decided(at, request, reply),
            request::SEND_BACK => self.sent_back(at, request, reply),
            request::SEND_REPLY_SHORT => self.replied(at, arrived, request, reply),
            request::QUERY_BY_KEY => self.searched(at, arrived, request, reply),
            request::VIEW_MESSAGE => self.viewed(at, arrived, request, reply),
            _ if !succeeded => Ok(()),
            request::SEND_SHORT => self.stored(at, request, reply),
            request::POP => self.popped(at, arrived, request, reply),
            request::ACK | request::BATCH_ACK => self.acked(at, arrived, request),
            request::CHANGE_INVISIBLE_TIME => self.hidden(at, arrived, request, reply),
            request::COMMIT_OFFSET => self.committed(at, request),
            request::HEARTBEAT => self.members.joined(at, arrived),
            request::CONSUMER_LIST => self.listed(at, arrived, reply),
            _ => Ok(()),
        }
    }

    /// The broker has sent a request of its own.
    pub(super) fn pushed(&mut self, at: At, frame: &Frame) -> Verdict {
        match frame.head.code {
            request::CHECK_TRANSACTION => self.checked(at, frame),
            request::PUSH_REPLY => self.reply_pushed(at, frame),
            _ => Ok(()),
        }
    }

    pub(super) fn closed(&mut self, now: Moment, link: LinkId) {
        self.closed_at = Some(now);
        self.upsets += 1;
        self.parcels.iter_mut().for_each(|parcel| parcel.flight.closed(link));
        self.members.closed(link);
        self.replies.closed(link);
    }

    /// Damage may have taken a record of any message so far.
    pub(super) fn excuse(&mut self) {
        self.parcels.iter_mut().for_each(|parcel| parcel.is_excused = true);
    }

    pub(super) fn take_back(&mut self, since: Moment) {
        self.parcels.iter_mut().for_each(|parcel| parcel.take_back(since));
        self.queues.iter_mut().for_each(|queue| queue.take_back(since, &mut self.parcels));
        // The group may be set up again, which is a reset if its first pops were kept after all.
        if self.popped_at.take_if(|at| *at >= since).is_some() {
            self.may_be_exhausted_again();
        }
        self.reset.take_back(since);
        self.lane_starts.values_mut().for_each(|starts| starts.retain(|(_, at)| *at < since));
        self.members.take_back(since);
    }

    /// What the broker still owes.
    pub(super) fn awaited(&self, weather: &Weather) -> Option<String> {
        if self.parcels.is_empty() {
            return None;
        }
        let binding = self.parcels.iter().enumerate().filter(|_| !self.has_dropped);
        for (serial, parcel) in binding.filter(|(_, parcel)| !parcel.is_excused) {
            for (&(station, _), due) in &parcel.dues {
                if due.is_owed() {
                    return Some(format!(
                        "message {serial} to reach {}",
                        station.topic(&self.name)
                    ));
                }
                let is_over = due.wait.left(self.read_through(), weather).is_zero();
                if due.revoked.is_some() && !is_over {
                    return Some(format!("the time of message {serial} to pass"));
                }
            }
        }
        (self.read_through() <= self.read_after)
            .then(|| "its queues to be read".into())
            .or_else(|| self.unpopped().or_else(|| self.unparked()).filter(|_| !self.has_dropped))
            .or_else(|| self.unexpired())
    }

    fn sending(&mut self, at: At, frame: &Frame) -> Option<()> {
        let serial = self.named_by(frame.body)?;
        if frame.text("b").ok()? != self.name {
            self.parcels[serial].due((Station::Dead, frame.number("j").ok()?)).most += 1;
            return Some(());
        }
        let (kind, wait) = (self.spec.kind, self.wait_for(at, serial));
        let timeout = at.wait(at.now, self.delivery.transaction_timeout);
        let parcel = &mut self.parcels[serial];
        if parcel.first().most == 0 {
            parcel.first().wait = wait;
        }
        match (kind, parcel.terms.fate) {
            (_, Some(_)) => parcel.half.sent(timeout, self.upsets),
            (WorkloadKind::Deduplication, _) => parcel.first().most = 1,
            _ => parcel.first().most += 1,
        }
        match kind {
            WorkloadKind::Pop | WorkloadKind::OrderedPop | WorkloadKind::MessageGroups => {
                parcel.due((Station::Dead, MAX_RETRIES + 1)).most = 1;
            }
            // Each pull that passes over it may park it.
            WorkloadKind::MixedGroup => parcel.due((Station::Dead, 0)).most = u32::MAX,
            _ => {}
        }
        Some(())
    }

    fn stored(&mut self, at: At, request: &Frame, reply: &Frame) -> Verdict {
        let serial = self.named_by(request.body).expect("the workload sent it");
        if request.text("b")? != self.name {
            self.parcels[serial].due((Station::Dead, request.number("j")?)).promised.push(at.now);
            return Ok(());
        }
        let id = reply.text("msgId")?;
        let locator = id.get(16..).and_then(|digits| u64::from_str_radix(digits, 16).ok());
        let locator = locator.ok_or(Rule::SaneReplies.broken(format!("{id} is no message id")))?;
        let (queue, offset) = (reply.number("queueId")?, reply.number("queueOffset")?);
        let parcel = &mut self.parcels[serial];
        let first = parcel.receipt.get_or_insert(Receipt { at: at.now, queue, offset, locator });
        // gRPC tells only the offset.
        let is_vague = first.locator == 0 || locator == 0;
        ensure!(
            first.offset == offset
                && (is_vague || (first.queue, first.locator) == (queue, locator)),
            DuplicatesExplained,
            "message {serial} got the receipt {first:?}, and then {offset} of queue {queue}"
        );
        let terms = parcel.terms;
        if terms.fate.is_some() {
            self.half_stored(at, serial, (locator, offset));
            return Ok(());
        }
        parcel.first().promised.push(at.now);
        self.handles.extend(reply.text("recallHandle").ok().map(|it| (it.into(), serial)));
        terms.reply_to.inspect(|_| self.replies.requested(at));
        Ok(())
    }
}

/// The records that make up all of a reply's body.
pub(super) fn records<'a>(frame: &Frame<'a>) -> Verdict<Vec<Record<'a>>> {
    let mut body = frame.body;
    let records = std::iter::from_fn(|| Record::parse(&mut body)).collect();
    ensure!(body.is_empty(), NothingChanged, "a reply has a malformed record");
    Ok(records)
}
