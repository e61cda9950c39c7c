//! Answers and refusals as frames.

use bytes::{BufMut, Bytes};
use serde_json::json;

use super::{Connection, steering};
use crate::catalog::Start;
use crate::config::MAX_FRAME_BYTES;
use crate::context::Context;
use crate::filter::Filter;
use crate::operation::{Answer, Description, Refusal};
use crate::wire::body::{
    self, ConsumeFrom, ConsumeType, ConsumerList, LockReply, MessageModel, MessageQueue,
};
use crate::wire::code::{reply, request};
use crate::wire::{FrameWriter, Head, Language, Record};

impl Connection {
    /// Replies with an answer that says all that its reply needs.
    pub(super) fn reply(&mut self, head: Head, answer: Answer, cx: &Context) {
        let success = head.reply(reply::SUCCESS);
        let body = match answer {
            Answer::Offset(offset) => {
                return FrameWriter::new(self.outbox.buffer(), success)
                    .number("offset", offset)
                    .end();
            }
            Answer::Time(time) => {
                return FrameWriter::new(self.outbox.buffer(), success)
                    .number("timestamp", time.unwrap_or(-1))
                    .end();
            }
            Answer::Messages(messages) => {
                return self
                    .reply_with_messages(success, messages, |frame| index_fields(frame, cx));
            }
            Answer::Members(clients) => body::to_json(&ConsumerList {
                consumer_id_list: clients.iter().map(ToString::to_string).collect(),
            }),
            Answer::Locked(queues) if head.code == request::LOCK_QUEUES => {
                let named = queues.iter().filter_map(|queue| {
                    let topic = cx.catalog.topic_by_id(queue.topic)?;
                    Some(MessageQueue {
                        topic: topic.name.to_string(),
                        broker_name: cx.broker_name(topic.broker).into(),
                        queue_id: queue.id.into(),
                    })
                });
                body::to_json(&LockReply { granted: named.collect() })
            }
            Answer::Described(description) => body::to_json(&connections(&description)),
            Answer::Producers(producers)
                if producers.is_empty() && head.code == request::PRODUCER_CONNECTIONS =>
            {
                let refusal = Refusal::Failed("the producer group is not online".into());
                return self.refuse(head, &refusal, false);
            }
            Answer::Producers(producers) => steering::producers_body(head.code, &producers),
            Answer::Said(body) => body.into(),
            Answer::Done | Answer::Locked(_) => Vec::new(),
            Answer::Figures(_)
            | Answer::Reset(_)
            | Answer::Report(_)
            | Answer::Appended(_)
            | Answer::Pulled(_)
            | Answer::Popped(_)
            | Answer::Token(_)
            | Answer::Renewed(_) => {
                unreachable!("its reply needs more of the request")
            }
        };
        self.succeed(head, &body);
    }

    pub(super) fn succeed(&mut self, head: Head, body: &[u8]) {
        if body.len() > MAX_FRAME_BYTES - 1024 {
            let problem = format!("a reply of {} bytes does not fit a frame", body.len());
            self.refuse(head, &Refusal::Failed(problem), false);
        } else if !head.is_oneway() {
            FrameWriter::new(self.outbox.buffer(), head.reply(reply::SUCCESS)).end_with(body);
        }
    }

    /// Writes a frame whose body is stored messages, each given this connection's store host.
    pub(super) fn reply_with_messages(
        &mut self,
        head: Head,
        messages: Vec<Bytes>,
        fields: impl FnOnce(FrameWriter) -> FrameWriter,
    ) {
        let (outbox, store_host) = (&mut self.outbox, self.store_host);
        let lens = messages.iter().map(|message| Record::readdressed_len(message, store_host));
        let copied: usize =
            lens.clone().map(|len| if outbox.would_share(len) { 128 } else { len }).sum();
        outbox.buffer().reserve(256 + copied);
        fields(FrameWriter::new(outbox.buffer(), head)).end_before_body(lens.sum());
        for message in messages {
            let rest = Record::readdress(&message, store_host, outbox.buffer());
            if outbox.would_share(message.len()) {
                outbox.share(message.slice(rest..));
            } else {
                outbox.buffer().put_slice(&message[rest..]);
            }
        }
    }

    /// Replies with RocketMQ's code for the refusal, unless clients would misread any error: to
    /// them a failed offset query means "no offset", a failed member list "no members", and for Go
    /// a failed send-back is a success. A closed connection they all take for what it is.
    pub(super) fn refuse(&mut self, head: Head, refusal: &Refusal, stopping: bool) {
        let is_transient = matches!(refusal, Refusal::Unavailable(_));
        let misread = match head.code {
            // Only then do they try another name server.
            request::ROUTE | request::QUERY_OFFSET | request::CONSUMER_LIST => is_transient,
            request::SEND_BACK => is_transient || head.language == Language::Go,
            _ => false,
        };
        if misread {
            self.must_close |= !stopping;
            return;
        }
        let code = match refusal {
            Refusal::Invalid(_) => reply::INVALID_PARAMETER,
            Refusal::BadMessage(_) => reply::MESSAGE_ILLEGAL,
            Refusal::BadFilter(_) => reply::SUBSCRIPTION_PARSE_FAILED,
            Refusal::BadHandle(_) => reply::ILLEGAL_OPERATION,
            Refusal::Forbidden(_) => reply::NO_PERMISSION,
            Refusal::Unsupported(_) => reply::NOT_SUPPORTED,
            Refusal::NoTopic(_) => reply::TOPIC_NOT_EXIST,
            Refusal::NoGroup(_) => reply::GROUP_NOT_EXIST,
            Refusal::NotPopped(_) => reply::NO_MESSAGE,
            Refusal::Unavailable(_) => reply::SERVICE_NOT_AVAILABLE,
            Refusal::NoMembers if head.code == request::CONSUMER_CONNECTIONS => {
                reply::CONSUMER_NOT_ONLINE
            }
            Refusal::Failed(_) | Refusal::NoMembers => reply::SYSTEM_ERROR,
            Refusal::NoOffset | Refusal::NoSuchKey | Refusal::NoValue => reply::QUERY_NOT_FOUND,
            Refusal::NoSubscription => reply::SUBSCRIPTION_NOT_EXIST,
            Refusal::StaleSubscription => reply::SUBSCRIPTION_NOT_LATEST,
        };
        if !head.is_oneway() && !self.hung_up {
            FrameWriter::with_remark(self.outbox.buffer(), head.reply(code), &refusal.to_string())
                .end();
        }
    }
}

/// A look-up by key must say how current the index is. Ours is never behind.
fn index_fields<'a>(frame: FrameWriter<'a>, cx: &Context) -> FrameWriter<'a> {
    frame.number("indexLastUpdateTimestamp", cx.now.wall_ms).number("indexLastUpdatePhyoffset", 0)
}

/// RocketMQ's account of a group's connections, which has room for one member's subscriptions.
fn connections(Description { members, findings }: &Description) -> serde_json::Value {
    let subscriptions =
        members.iter().flat_map(|(_, membership)| &membership.interests).map(|interest| {
            let subscription = body::Subscription {
                topic: interest.topic.clone(),
                sub_string: interest.expression.text.clone(),
                expression_type: Some(&*interest.expression.language)
                    .filter(|language| !language.is_empty())
                    .unwrap_or("TAG")
                    .into(),
                sub_version: interest.version,
                // Tools tell by these whether a message was filtered out.
                tags_set: match &interest.filter {
                    Filter::Tags(tags) => tags.iter().map(|(_, tag)| tag.to_string()).collect(),
                    _ => Vec::new(),
                },
                ..Default::default()
            };
            (interest.topic.as_str(), subscription)
        });
    let first = &members[0].1;
    json!({
        "connectionSet": members.iter().map(|(client, _)| steering::connection(client)).collect::<Vec<_>>(),
        "subscriptionTable": subscriptions.collect::<crate::Map<_, _>>(),
        "consumeType": if first.pulls { ConsumeType::Pull } else { ConsumeType::Push },
        "messageModel": if first.broadcast { MessageModel::Broadcasting } else { MessageModel::Clustering },
        "consumeFromWhere": match first.start {
            Start::First => ConsumeFrom::First,
            Start::Timestamp => ConsumeFrom::Timestamp,
            Start::Last | Start::Unknown => ConsumeFrom::Last,
        },
        "findings": findings,
    })
}
