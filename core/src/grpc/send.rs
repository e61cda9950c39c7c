//! Sends, and what producers can do about one afterwards: decide its transaction, or recall it.

use std::sync::Arc;

use smallvec::SmallVec;

use super::call::Call;
use super::exchange::{Exchange, Halt};
use super::inbound::{self, present};
use super::pending::{Awaits, Entries, Gathering, Part};
use super::routes::{TYPE_ATTRIBUTE, accepted_types};
use super::schema::*;
use crate::catalog::{Attributes, BrokerId, Topic, TopicSettings, names};
use crate::client::java;
use crate::intake::{self, DEFAULT_QUEUES, MESSAGE_OVERHEAD_BYTES, recall, terms};
use crate::message::{Draft, Notable};
use crate::operation::{
    Answer, Append, Decision, Edit, Origin, RecallTimer, Refusal, ShardOp, Terms,
};
use crate::probe::Mark;
use crate::store::{QueueKey, shard_of};
use crate::wire::code::perm;

/// A topic that a priority message makes tells this many priorities apart.
const PRIORITY_QUEUES: u16 = 16;

/// A message that has passed every check.
#[derive(Debug)]
pub(super) struct Checked {
    shard: u8,
    append: Append,
    message_id: String,
    awaited: Awaited,
}

/// What a message's entry in the reply needs besides the shard's answer.
#[derive(Debug)]
pub(super) struct Awaited {
    is_half: bool,
    recall: Option<recall::Handle>,
}

impl Awaited {
    pub(super) fn fill_in(self, entry: &mut SendResult, result: Result<Answer, Refusal>) {
        match &result {
            Ok(Answer::Appended(receipt)) if self.is_half => {
                entry.transaction_id = transaction_id(receipt.locators[0], receipt.first_offset);
            }
            Ok(Answer::Appended(receipt)) => {
                entry.offset = receipt.first_offset as i64;
                let handle = self.recall.map(|handle| handle.encode(receipt.locators[0]));
                entry.recall_handle = handle.unwrap_or_default();
            }
            _ => {}
        }
        entry.status = Status::of(result);
    }
}

/// A decision names nothing else by which to find its half message.
pub(super) fn transaction_id(locator: u64, token: u64) -> String {
    format!("{locator:016X}{token:08X}")
}

impl Exchange<'_> {
    /// All are checked before any is stored.
    pub(super) fn check_send(
        &mut self,
        _: &Call,
        request: SendRequest,
    ) -> Result<SmallVec<Checked, 1>, Halt> {
        let checked = self.check_messages(request);
        self.cx.meters.send_errors += u64::from(matches!(checked, Err(Halt::Refuse(_))));
        checked
    }

    fn check_messages(
        &mut self,
        SendRequest { messages }: SendRequest,
    ) -> Result<SmallVec<Checked, 1>, Halt> {
        let limit = self.cx.config.sizes.pending_send_bytes;
        if self.desk.is_overloaded(self.cx)
            && (self.desk.is_shedding || self.desk.sends.sum() >= 2 * limit)
        {
            Mark::SendShed.hit();
            return Err(Refusal::overloaded().into());
        }
        if messages.is_empty() || messages.iter().any(|it| it.topic.name != messages[0].topic.name)
        {
            let rule = "a send has one or more messages, all of one topic";
            return Err(Status::new(code::MESSAGE_CORRUPTED, rule).into());
        }
        let mut room = self.cx.config.limits.message_bytes;
        let checked = messages.into_iter().map(|message| {
            let checked = self.check_message(message)?;
            room = room.checked_sub(checked.append.messages[0].body.len()).ok_or_else(|| {
                Status::new(
                    code::MESSAGE_BODY_TOO_LARGE,
                    "the bodies together are over the limit for one",
                )
            })?;
            Ok(checked)
        });
        checked.collect()
    }

    pub(super) fn send(&mut self, call: Call, mut messages: SmallVec<Checked, 1>) {
        if let Some(Terms { transaction: Some(transaction), .. }) =
            messages[0].append.terms.as_deref()
        {
            // Its next settings, which would name this topic, may be five minutes away.
            self.note_producer(&call.origin, transaction.producer_group.clone());
        }
        let entry = |message: &mut Checked| SendResult {
            message_id: std::mem::take(&mut message.message_id),
            ..SendResult::default()
        };
        let entries = Entries::Sent(messages.iter_mut().map(entry).collect());
        let gathering = self.connection.gatherings.insert(Gathering {
            call,
            entries,
            unanswered: messages.len(),
        });
        for (entry, Checked { shard, append, awaited, .. }) in messages.into_iter().enumerate() {
            let Draft { body, properties, .. } = &append.messages[0];
            let _held =
                self.desk.sends.share(body.len() + properties.len() + MESSAGE_OVERHEAD_BYTES);
            let (began, part) = (self.cx.now.monotonic, Part { gathering, entry });
            let caller = self.caller(Awaits::Send { began, part, awaited, _held });
            self.cx.post.ask_shard(shard, ShardOp::Append(Origin::Client(caller), append));
        }
        if self.desk.is_overloaded(self.cx) && !self.connection.is_held_back {
            Mark::SenderPaused.hit();
            self.connection.is_held_back = true;
            self.desk.held_back.push((self.cx.now.monotonic, self.peer.connection));
        }
    }

    /// `None` if the producer does not know yet. It will be asked again.
    pub(super) fn check_decision(
        &mut self,
        call: &Call,
        request: EndTransactionRequest,
    ) -> Result<Option<(u8, Decision)>, Halt> {
        let (name, id) = (request.topic.as_topic()?, &request.transaction_id);
        let parts = || {
            let (locator, token) = id.split_at_checked(16)?;
            let (locator, token) =
                (u64::from_str_radix(locator, 16).ok()?, u64::from_str_radix(token, 16).ok()?);
            let mut topics = self.cx.catalog.topics_named(name).iter();
            Some((
                topics.find(|it| u64::from(it.shard) == shard_of(locator))?.shard,
                locator,
                token,
            ))
        };
        let (shard, locator, token) = parts().ok_or_else(|| {
            let problem = "the transaction id is not one that this broker gave for this topic";
            Status::new(code::INVALID_TRANSACTION_ID, problem)
        })?;
        let commit = match request.resolution {
            COMMIT => true,
            ROLLBACK => false,
            0 => return Ok(None),
            other => return Err(Refusal::Invalid(format!("{other} is not a resolution")).into()),
        };
        let (producer_group, principal) = (name.into(), call.origin.principal.clone());
        Ok(Some((shard, Decision { locator, token, producer_group, commit, principal })))
    }

    pub(super) fn decide(&mut self, call: Call, decision: Option<(u8, Decision)>) {
        let Some((shard, decision)) = decision else { return call.reply_status(Status::ok()) };
        let caller = self.caller(Awaits::Decision(call));
        self.cx.post.ask_shard(shard, ShardOp::EndTransaction(caller, Box::new(decision)));
    }

    pub(super) fn check_recall(
        &mut self,
        _: &Call,
        request: RecallRequest,
    ) -> Result<(u8, RecallTimer), Halt> {
        Ok(recall::Handle::decode(&request.recall_handle, request.topic.as_topic()?, self.cx)?)
    }

    pub(super) fn recall(&mut self, call: Call, (shard, recall): (u8, RecallTimer)) {
        let caller = self.caller(Awaits::Recall(call, recall.unique_key.clone()));
        self.cx.post.ask_shard(shard, ShardOp::Recall(caller, Box::new(recall)));
    }

    fn check_message(&mut self, message: Message) -> Result<Checked, Halt> {
        self.desk.sends_dealt = self.desk.sends_dealt.wrapping_add(1);
        let (name, system) = (message.topic.as_topic()?, &message.system_properties);
        let (config, now_ms) = (&self.cx.config, self.cx.now.wall_ms);
        let kind = inbound::type_of(system)?;
        let (body, sys_flag) = inbound::body(&message, config)?;
        let mut properties = inbound::stored_properties(&message, config)?;
        let notable = Notable::find(&properties);
        let delay = terms::delay(&notable, config, now_ms)
            .map_err(|why| Status::new(code::ILLEGAL_DELIVERY_TIME, why))?;
        let is_half = kind == MessageType::Transaction;
        let transaction = is_half.then(|| terms::transaction(&notable, config)).transpose()?;
        // Only now, so that a bad message makes no topic.
        let (topic, id) = self.queue_for(name, kind, system)?;
        let unique_key = topic.policy.deduplication.map(|_| system.message_id.as_bytes().into());
        let recall = (kind == MessageType::Delay).then(|| {
            let broker = self.cx.broker_name(topic.broker);
            recall::Handle::new(name, broker, delay, now_ms, system.message_id.as_bytes())
        });
        let hashes = notable.hashes();
        if delay.is_some() {
            properties = intake::with_destination(&properties, name, id)?;
        }
        let draft = Draft::new(0, body, properties, hashes)
            .map_err(|why| Status::new(code::MESSAGE_PROPERTIES_TOO_LARGE, why))?;
        let append = Append {
            queue: QueueKey { topic: topic.id, id },
            sys_flag,
            reconsume_times: 0,
            born_ms: system.born_timestamp.as_ref().map_or(now_ms, Time::to_ms),
            born_host: self.connection.peer,
            messages: [draft].into(),
            terms: (is_half || delay.is_some() || unique_key.is_some())
                .then(|| Box::new(Terms { delay, transaction, unique_key })),
        };
        let (shard, message_id) = (topic.shard, message.system_properties.message_id);
        Ok(Checked { shard, append, message_id, awaited: Awaited { is_half, recall } })
    }

    /// The broker chooses the queue, so that a message group has the same one from every language.
    fn queue_for(
        &self,
        name: &str,
        kind: MessageType,
        system: &SystemProperties,
    ) -> Result<(&Arc<Topic>, u16), Halt> {
        let priority = system.priority.map(usize::try_from).transpose();
        let priority =
            priority.map_err(|_| Refusal::BadMessage("the priority is negative".into()))?;
        let topics = self.cx.catalog.topics_named(name);
        let Some(first) = topics.first() else {
            let settings = intake::settings_for_new(name, Some(wishes_of(kind)), &self.cx.config)?;
            let edit = Edit::EnsureTopic(BrokerId::default(), name.into(), settings);
            return Err(Halt::EditFirst(Box::new(edit)));
        };
        if !names::is_group_topic(name) && accepted_types(&first.settings).all(|it| it != kind) {
            let problem = format!(
                "the topic {name} takes no {kind} messages; its attribute {TYPE_ATTRIBUTE} is {}",
                first.settings.attributes.get(TYPE_ATTRIBUTE).unwrap_or("not set")
            );
            return Err(Status::new(code::MESSAGE_PROPERTY_CONFLICT_WITH_TYPE, problem).into());
        }
        let queues = |topic: &Topic| match topic.settings.perm & perm::WRITE {
            0 => 0,
            _ => usize::from(topic.settings.write_queue_nums),
        };
        let all: usize = topics.iter().map(|topic| queues(topic)).sum();
        let Some(first) = topics.iter().find(|topic| queues(topic) > 0) else {
            return Err(Refusal::Forbidden(format!("the topic {name} is not writable")).into());
        };
        let mut place =
            match (priority, present(&system.message_group).or(present(&system.lite_topic))) {
                // Under one broker name, since priorities hold only within one.
                (Some(priority), _) => priority.min(queues(first) - 1),
                (None, Some(key)) => consistent_hash(java::hash_code(key).into(), all),
                (None, None) => self.desk.sends_dealt % all,
            };
        for topic in topics {
            match place.checked_sub(queues(topic)) {
                Some(rest) => place = rest,
                None => return Ok((topic, place as u16)),
            }
        }
        unreachable!("the place is below the sum")
    }
}

/// The settings for a topic whose first message is of this type.
fn wishes_of(kind: MessageType) -> TopicSettings {
    let queues = match kind {
        MessageType::Priority => PRIORITY_QUEUES,
        MessageType::Lite => DEFAULT_QUEUES,
        _ => return TopicSettings::with_queues(DEFAULT_QUEUES),
    };
    let attributes = Attributes::parse_edits(&format!("{TYPE_ATTRIBUTE}={kind}"));
    TopicSettings { attributes, ..TopicSettings::with_queues(queues) }
}

/// Lamping and Veach's jump hash, with Guava's generator as RocketMQ's proxy has it.
fn consistent_hash(mut state: i64, buckets: usize) -> usize {
    let mut bucket = 0;
    loop {
        state = state.wrapping_mul(2_862_933_555_777_941_757).wrapping_add(1);
        let draw = f64::from(((state as u64 >> 33) as i32).wrapping_add(1)) / 2_f64.powi(31);
        match ((bucket + 1) as f64 / draw) as i64 {
            next if (0..buckets as i64).contains(&next) => bucket = next as usize,
            _ => return bucket,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::consistent_hash;

    #[test]
    fn a_further_queue_takes_its_share_of_the_groups_and_moves_no_others() {
        let moved =
            (-5000..5000).filter(|key| consistent_hash(*key, 4) != consistent_hash(*key, 5));
        let moved: Vec<_> = moved.map(|key| consistent_hash(key, 5)).collect();
        assert!(moved.iter().all(|queue| *queue == 4) && (1800..2200).contains(&moved.len()));
    }
}
