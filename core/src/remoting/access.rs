//! Checks a request against its row of the table, before its handler sees it.

use std::time::Duration;

use bytes::Bytes;

use super::Connection;
use super::exchange::Exchange;
use crate::access::{Action, Claim, Resource};
use crate::catalog::names;
use crate::context::Context;
use crate::operation::{Answer, Found, Pulled, Push, Refusal};
use crate::wire::Record;

/// A refused client tries again for ever, and must not fill the log.
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(60);

/// What a request's sender must have. `Create` is `Update` for what exists already.
#[derive(Clone, Copy)]
pub(super) enum Need {
    /// Nothing, not even a signature.
    Anyone,
    /// Any user's signature, which all the others need too.
    User,
    Administrator,
    /// Permission on the topic that a field names. Only a wildcard matches an absent one.
    Topic(Action, &'static str),
    Group(Action, &'static str),
    Cluster(Action),
    /// Permission on everything that the body names.
    Each(Action, fn(&Exchange) -> Result<Vec<Named>, Refusal>),
    /// Whatever the function asks for, which is no administrative action.
    Check(fn(&Exchange) -> Result<(), Refusal>),
}

pub(super) enum Named {
    Topic(String),
    Group(String),
}

impl Need {
    #[inline]
    fn is_audited(self) -> bool {
        matches!(self, Self::Topic(action, _) | Self::Group(action, _) | Self::Cluster(action)
            | Self::Each(action, _) if action.is_audited())
    }
}

impl Exchange<'_> {
    #[inline]
    pub(super) fn admit(&mut self, request: &str, needs: &[Need]) -> Result<(), Refusal> {
        if self.cx.is_open() && !needs.iter().any(|need| need.is_audited()) {
            return Ok(());
        }
        self.check(request, needs).inspect_err(|refusal| {
            let (connection, now) = (&mut *self.connection, self.cx.now.monotonic);
            if needs.iter().any(|need| need.is_audited()) || connection.complain_at <= now {
                connection.complain_at = now + COMPLAINT_INTERVAL;
                tracing::warn!(peer = %connection.peer, "refused {request}: {refusal}");
            }
        })
    }

    fn check(&mut self, request: &str, needs: &[Need]) -> Result<(), Refusal> {
        if let [Need::Anyone] = needs {
            return Ok(());
        }
        let source = self.connection.peer.ip();
        self.connection.principal = self.cx.authenticate(Claim::remoting(self.frame), source)?;
        let is_unrestricted = self.cx.is_unrestricted(&self.connection.principal);
        let mut changes = Vec::new();
        let mut require = |action: Action, resource: Resource| {
            let action = match action {
                Action::Create if self.exists(resource) => Action::Update,
                _ => action,
            };
            self.cx.authorise(&self.connection.principal, action, resource)?;
            changes.extend(action.is_audited().then(|| format!("{action} {resource}")));
            Ok::<_, Refusal>(())
        };
        let field = |name| self.frame.text(name).unwrap_or_default();
        for need in needs.iter().filter(|need| !is_unrestricted || need.is_audited()) {
            match *need {
                Need::Anyone | Need::User => {}
                Need::Administrator => {
                    self.cx.authorise_administrator(&self.connection.principal)?
                }
                Need::Topic(action, name) => require(action, Resource::Topic(&field(name)))?,
                Need::Group(action, name) => require(action, Resource::Group(&field(name)))?,
                Need::Cluster(action) => require(action, Resource::Cluster)?,
                Need::Each(action, named) => {
                    named(self)?.iter().try_for_each(|named| match named {
                        Named::Topic(name) => require(action, Resource::Topic(name)),
                        Named::Group(name) => require(action, Resource::Group(name)),
                    })?
                }
                Need::Check(check) => check(self)?,
            }
        }
        for change in changes {
            self.connection.principal.audit(format_args!("{change} ({request})"));
        }
        Ok(())
    }

    fn exists(&self, resource: Resource) -> bool {
        match resource {
            Resource::Topic(name) => !self.cx.catalog.topics_named(name).is_empty(),
            Resource::Group(name) => self.cx.catalog.group(name).is_some(),
            Resource::Cluster => false,
        }
    }
}

/// A send's fields have two names each, so every one that the handler could take is checked.
pub(super) fn may_send(Exchange { frame, cx, connection, .. }: &Exchange) -> Result<(), Refusal> {
    let values = |names: [&'static str; 2]| {
        frame.fields().filter(move |(key, _)| names.iter().any(|name| name.as_bytes() == *key))
    };
    values(["b", "topic"]).try_for_each(|(_, topic)| {
        let topic = topic.to_str();
        cx.authorise(&connection.principal, Action::Pub, Resource::Topic(&topic))?;
        // Consumers take a retry for a message of the topic that it names.
        let Some(group) = names::retried_group(&topic) else { return Ok(()) };
        values(["i", "properties"]).try_for_each(|(_, properties)| {
            cx.authorise_origin(&connection.principal, group, properties.to_str().as_bytes())
        })
    })
}

impl Connection {
    /// Refuses an answer with a message that may not be read: a retry from another topic, or any
    /// once a held pull's user has lost the right. To pass over it would lose it for the group.
    #[inline]
    pub(super) fn screen(&self, answer: &Answer, cx: &Context) -> Result<(), Refusal> {
        let messages: &[Bytes] = match answer {
            Answer::Pulled(Pulled { found: Found::Messages(messages), .. })
            | Answer::Messages(messages)
                if !cx.is_unrestricted(&self.principal) =>
            {
                messages
            }
            _ => return Ok(()),
        };
        for record in messages.iter().filter_map(|message| Record::parse(&mut &message[..])) {
            cx.authorise_message(&self.principal, &record)?;
            if !str::from_utf8(record.topic).is_ok_and(names::is_retry_topic) {
                break;
            }
        }
        Ok(())
    }

    /// Anyone can claim a producer group, but a check-back shows a message and how to decide it.
    pub(super) fn may_receive(&self, push: &Push, cx: &Context) -> bool {
        let Push::Check { message, .. } = push else { return true };
        Record::parse(&mut &message[..]).is_some_and(|record| {
            let topic = String::from_utf8_lossy(record.topic);
            cx.authorise(&self.principal, Action::Pub, Resource::Topic(&topic)).is_ok()
        })
    }
}

/// What each body names. They are read with their handlers' types, so that both see the same.
pub(super) mod named {
    use super::Named::{self, Group, Topic};
    use crate::catalog::names::retry_topic;
    use crate::operation::Refusal;
    use crate::remoting::admin::{Deletion, GroupConfig};
    use crate::remoting::exchange::Exchange;
    use crate::remoting::pop::{AckBatch, AssignmentRequest, ModeRequest};
    use crate::wire::body::{Heartbeat, LockRequest};

    type Names = Result<Vec<Named>, Refusal>;

    pub(in crate::remoting) fn in_heartbeat(exchange: &Exchange) -> Names {
        let consumers = exchange.body::<Heartbeat>()?.consumer_data_set.into_iter();
        let names = consumers.flat_map(|consumer| {
            // Java 5 adds where RocketMQ keeps a pop's retries. A pull of it is checked as any other.
            let pop_retries = retry_topic(&consumer.group_name) + "_";
            let topics = consumer.subscription_data_set.into_iter().map(|it| it.topic);
            let topics = topics.filter(move |it| !it.starts_with(&pop_retries)).map(Topic);
            [Group(consumer.group_name)].into_iter().chain(topics)
        });
        Ok(names.collect())
    }

    pub(in crate::remoting) fn in_locks(exchange: &Exchange) -> Names {
        let LockRequest { consumer_group, mq_set, .. } = exchange.body()?;
        Ok(mq_set.into_iter().map(|it| Topic(it.topic)).chain([Group(consumer_group)]).collect())
    }

    pub(in crate::remoting) fn in_acks(exchange: &Exchange) -> Names {
        let acks = exchange.body::<AckBatch>()?.acks.into_iter();
        Ok(acks.flat_map(|acks| popped(exchange, &acks.c, &acks.t)).collect())
    }

    pub(in crate::remoting) fn in_handle(exchange: &Exchange) -> Names {
        let field = |name| exchange.frame.text(name).unwrap_or_default();
        Ok(popped(exchange, &field("consumerGroup"), &field("topic")).into())
    }

    fn popped(exchange: &Exchange, group: &str, topic: &str) -> [Named; 2] {
        [Topic(exchange.popped_topic(group, topic).into()), Group(group.into())]
    }

    pub(in crate::remoting) fn in_assignment(exchange: &Exchange) -> Names {
        let AssignmentRequest { topic, consumer_group, .. } = exchange.body()?;
        Ok(vec![Topic(topic), Group(consumer_group)])
    }

    pub(in crate::remoting) fn in_consume_mode(exchange: &Exchange) -> Names {
        Ok(vec![Group(exchange.body::<ModeRequest>()?.consumer_group)])
    }

    pub(in crate::remoting) fn in_group_config(exchange: &Exchange) -> Names {
        Ok(vec![Group(exchange.body::<GroupConfig>()?.group_name)])
    }

    pub(in crate::remoting) fn in_deletion(exchange: &Exchange) -> Names {
        let Deletion { topic_list, group_name_list, .. } = exchange.body()?;
        let groups = group_name_list.into_iter().map(Group);
        Ok(topic_list.into_iter().map(Topic).chain(groups).collect())
    }
}
