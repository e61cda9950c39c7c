//! What a request and its reply mean for the model.

use gantry_core::wire::batch::Item;
use gantry_core::wire::body::{LockReply, LockRequest};
use gantry_core::wire::code::{pull_flag, reply, request};
use gantry_core::wire::{BadField, Frame};
use gantry_core::{Map, Moment};
use smallvec::SmallVec;

use super::locks::Arrival;
use super::messages::Serial;
use super::reads::{Pull, Question};
use super::{Model, Place, Rule, Verdict, Violation, ensure};

/// The codes with which a pull succeeds in bringing nothing.
const EMPTY_PULLS: [i32; 3] =
    [reply::PULL_NOT_FOUND, reply::PULL_RETRY_IMMEDIATELY, reply::PULL_OFFSET_MOVED];

/// A request that has reached the broker and is not over.
#[derive(Debug)]
pub(super) struct Exchange {
    pub(super) code: i32,
    pub(super) arrived: Moment,
    /// Its place among the requests of its connection.
    pub(super) sequence: u64,
    /// The queue that it is about, with that queue's end as known on arrival.
    subject: Option<(Place, u64)>,
    /// The group and the number of the commit that it makes.
    commit: Option<(usize, usize)>,
    kind: Kind,
}

#[derive(Debug)]
enum Kind {
    Send(SmallVec<Serial, 1>),
    Pull(Pull),
    Question(Question),
    Commit,
    Lock { group: usize, client: String },
    Unlock { group: usize, client: String, places: Vec<Place> },
    DeleteTopic(usize),
    Other,
}

/// What the model needs to know of the connection that a reply leaves on.
#[derive(Debug, Default)]
pub(super) struct Conversation {
    /// For each queue, the sequence number and the offset of the last send that was acknowledged.
    last_sends: Map<Place, (u64, u64)>,
    /// Since when the client has taken all that it was sent.
    pub(super) drained_since: Option<Moment>,
    /// The client has let go of the connection, so it will not see the reply.
    pub(super) abandoned: bool,
}

impl Exchange {
    /// Whether it matters when it is over, even if there will be no reply.
    pub(super) fn has_effect(&self) -> bool {
        self.commit.is_some() || matches!(self.kind, Kind::Unlock { .. } | Kind::DeleteTopic(_))
    }
}

impl From<BadField> for Violation {
    fn from(error: BadField) -> Self {
        Rule::SaneReplies.broken(format!("in a reply, {error}"))
    }
}

impl Model {
    pub(super) fn request(
        &mut self,
        now: Moment,
        broker: usize,
        sequence: u64,
        frame: &Frame,
    ) -> Exchange {
        let (code, kind) = (frame.head.code, Kind::Other);
        let mut exchange =
            Exchange { code, arrived: now, sequence, subject: None, commit: None, kind };
        // What the model cannot read must still be answered, and that is all.
        exchange.kind = self.interpret(broker, frame, &mut exchange).unwrap_or(Kind::Other);
        exchange
    }

    fn interpret(&mut self, broker: usize, frame: &Frame, exchange: &mut Exchange) -> Option<Kind> {
        let (code, now) = (exchange.code, exchange.arrived);
        let is_short = matches!(code, request::SEND_SHORT | request::SEND_BATCH);
        let [topic, queue, batch] =
            if is_short { ["b", "e", "m"] } else { ["topic", "queueId", "batch"] };
        let topic = frame.text(topic).ok();
        let place =
            topic.as_ref().and_then(|topic| self.place(topic, broker, frame.number(queue).ok()?));
        exchange.subject = place.map(|place| (place, self.queue(place).end()));
        let mut commit = |model: &mut Self, group: usize| {
            let value = frame.number("commitOffset").ok()?;
            let offset = model.queue_mut(place?).0.offsets.entry(group).or_default();
            exchange.commit = Some((group, offset.begin(now, value)));
            Some(())
        };
        Some(match code {
            request::SEND | request::SEND_SHORT | request::SEND_BATCH => {
                let mut body = frame.body;
                let serials: SmallVec<_, _> = if frame.field(batch).is_some_and(|it| it.is_true()) {
                    let items = std::iter::from_fn(|| Item::parse(&mut body));
                    items.map(|item| self.messages.named_by(item.body)).collect::<Option<_>>()?
                } else {
                    [self.messages.named_by(body)?].into()
                };
                serials.iter().for_each(|serial| self.messages.all[serial.0].attempts += 1);
                Kind::Send(serials)
            }
            request::PULL | request::LITE_PULL => {
                let group = self.group(&frame.text("consumerGroup").ok()?);
                let flags: i32 = frame.number("sysFlag").ok()?;
                if flags & pull_flag::COMMIT != 0 {
                    commit(self, group);
                }
                let filter = match flags & pull_flag::SUBSCRIPTION {
                    0 => self.groups[group].clone(),
                    _ => self.messages.filter(frame.text("subscription").ok()?.split("||")),
                };
                Kind::Pull(Pull { offset: frame.number("queueOffset").ok()?, filter })
            }
            request::COMMIT_OFFSET => {
                let group = self.group(&frame.text("consumerGroup").ok()?);
                commit(self, group)?;
                Kind::Commit
            }
            request::QUERY_OFFSET => {
                Kind::Question(Question::Committed(self.group(&frame.text("consumerGroup").ok()?)))
            }
            request::MIN_OFFSET => Kind::Question(Question::Start),
            request::MAX_OFFSET => Kind::Question(Question::End),
            request::SEARCH_OFFSET if frame.field("boundaryType").is_none() => {
                Kind::Question(Question::FirstFrom(frame.number("timestamp").ok()?))
            }
            request::LOCK_QUEUES | request::UNLOCK_QUEUES => self.lock_request(frame)?,
            request::DELETE_TOPIC => {
                let (index, _, topic) = self.topics.get_full_mut(&*topic?)?;
                topic.forget(true);
                topic.open_deletions += 1;
                Kind::DeleteTopic(index)
            }
            request::DELETE_GROUP => {
                let group = self.group(&frame.text("groupName").ok()?);
                self.deleted_groups.insert(group);
                let queues = self.topics.values_mut().flat_map(|topic| &mut topic.queues);
                queues
                    .filter_map(|queue| queue.offsets.get_mut(&group))
                    .for_each(|it| it.doubt(Moment::ZERO));
                Kind::Other
            }
            _ => Kind::Other,
        })
    }

    fn lock_request(&mut self, frame: &Frame) -> Option<Kind> {
        let asked: LockRequest = serde_json::from_slice(frame.body).ok()?;
        let (group, client) = (self.group(&asked.consumer_group), asked.client_id);
        if frame.head.code == request::LOCK_QUEUES {
            return Some(Kind::Lock { group, client });
        }
        let places: Vec<_> = asked.mq_set.iter().filter_map(|it| self.place_of(it)).collect();
        for &place in &places {
            self.queue_mut(place).0.locks.entry(group).or_default().begin_unlock(&client);
        }
        Some(Kind::Unlock { group, client, places })
    }

    /// The request will have no further effect. If `done`, it had all of its effect, durably.
    pub(super) fn conclude(&mut self, now: Moment, exchange: &Exchange, done: bool, heard: bool) {
        if let (Some((place, known)), Some((group, number))) = (exchange.subject, exchange.commit)
            && self.is_current(place)
        {
            // Without a reply, only a queue that has had messages is sure to exist.
            let certain = done
                && matches!(exchange.kind, Kind::Commit)
                && (heard || known > 0)
                && !self.deleted_groups.contains(&group);
            self.queue_mut(place).0.offsets[&group].settle(now, number, certain);
        }
        if let Kind::DeleteTopic(topic) = exchange.kind {
            let topic = &mut self.topics[topic];
            topic.open_deletions -= 1;
            topic.deleted_at = Some(now);
            topic.forget(!done || topic.open_deletions > 0);
        }
        if let Kind::Unlock { group, client, places } = &exchange.kind {
            for &place in places {
                if self.is_current(place) {
                    self.queue_mut(place).0.locks[group].end_unlock(
                        now,
                        client,
                        (exchange.arrived, exchange.sequence),
                        heard,
                    );
                }
            }
        }
    }

    pub(super) fn reply(
        &mut self,
        now: Moment,
        exchange: Exchange,
        frame: &Frame,
        conversation: &mut Conversation,
    ) -> Verdict {
        let succeeded = frame.head.code == reply::SUCCESS;
        self.conclude(now, &exchange, succeeded, !conversation.abandoned);
        let subject = exchange.subject.filter(|&(place, _)| self.is_current(place));
        match (exchange.kind, subject) {
            (Kind::Send(serials), Some((place, known))) if succeeded => {
                let first = self.acknowledged(now, place, known, &serials, frame)?;
                let this = (exchange.sequence, first);
                let last = conversation.last_sends.insert(place, this).unwrap_or(this);
                ensure!(
                    this.0.cmp(&last.0) == this.1.cmp(&last.1),
                    QueueOrder,
                    "two sends on one connection swapped places, at {} and {first} of {}",
                    last.1,
                    self.queue(place).name
                );
            }
            (Kind::Pull(pull), Some((place, known)))
                if succeeded || EMPTY_PULLS.contains(&frame.head.code) =>
            {
                let unhindered_since = conversation.drained_since.unwrap_or(now);
                self.pulled(now, place, known, &pull, frame)?;
                self.woke_in_time(now, place, &pull, exchange.arrived.max(unhindered_since))?;
            }
            (Kind::Question(question), Some((place, known))) => {
                self.answered(now, place, known, (question, exchange.arrived), frame)?;
            }
            (Kind::Lock { group, client }, _) if succeeded => {
                let asked = (exchange.arrived, exchange.sequence);
                self.granted(now, (group, &client), asked, !conversation.abandoned, frame)?;
            }
            _ => {}
        }
        Ok(())
    }

    /// Returns the offset of the first message.
    fn acknowledged(
        &mut self,
        now: Moment,
        place: Place,
        known: u64,
        serials: &[Serial],
        frame: &Frame,
    ) -> Verdict<u64> {
        let (queue, sent) = self.queue_mut(place);
        let (id, first): (usize, u64) = (frame.number("queueId")?, frame.number("queueOffset")?);
        ensure!(id == queue.id, SaneReplies, "a send to {} went to queue {id}", queue.name);
        queue.ends_at(now, first.saturating_add(serials.len() as u64), 0, sent)?;
        for (offset, &serial) in (first..).zip(serials) {
            queue.holds(offset, serial, sent)?;
            sent.all[serial.0].acknowledged = true;
        }
        ensure!(
            first >= known,
            QueueOrder,
            "a send got offset {first} of {}, which already had {known} messages",
            queue.name
        );
        Ok(first)
    }

    fn granted(
        &mut self,
        now: Moment,
        (group, client): (usize, &str),
        asked: Arrival,
        heard: bool,
        frame: &Frame,
    ) -> Verdict {
        let reply: LockReply = serde_json::from_slice(frame.body)
            .map_err(|error| Rule::SaneReplies.broken(format!("in a lock reply, {error}")))?;
        for queue in reply.granted {
            let Some(place) = self.place_of(&queue) else { continue };
            let queue = self.queue_mut(place).0;
            if let Some(holder) =
                queue.locks.entry(group).or_default().grant(now, client, asked, heard)
            {
                let detail = format!("{client} got the lock on {} that {holder} has", queue.name);
                return Err(Rule::OneLockHolder.broken(detail));
            }
        }
        Ok(())
    }
}
