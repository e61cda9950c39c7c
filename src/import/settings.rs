//! Makes the source's groups and topics in the target.

use gantry_core::client::Error;
use gantry_core::operator::dead_letter_group;
use gantry_core::wire::body::to_json;
use gantry_core::wire::code::{perm, request};

use super::Import;
use super::plan::{Plan, Topic, TopicConfig};
use crate::link::plain;

impl Import {
    /// Makes the groups and the topics, and returns the topics that there are now.
    pub(super) async fn put_settings<'a>(
        &mut self,
        plan: &'a Plan,
    ) -> Result<Vec<&'a Topic>, Error> {
        for (name, settings) in &plan.groups {
            let reply = self
                .target
                .call(&plan.target, plain(request::PUT_GROUP, &[], &to_json(settings)))
                .await?;
            self.copied.groups +=
                u64::from(self.excuse(format!("the group {name}"), reply.success())?.is_some());
        }
        let mut made = Vec::new();
        for topic in plan.topics.values() {
            let fields = [("topic", topic.name.as_str())];
            let shown = plain(request::TOPIC_CONFIG, &fields, b"");
            let present = self.target.call(&topic.home.1, shown).await?.json::<TopicConfig>();
            // With fewer queues, the messages in the rest would be out of reach.
            if present.is_ok_and(|it| usize::from(it.read_queue_nums) > topic.lanes.len()) {
                self.failures
                    .push(format!("the topic {}: it has more queues in Gantry", topic.name));
                continue;
            }
            made.extend(self.put_topic(topic, perm::READ | perm::WRITE).await?.map(|()| topic));
        }
        self.copied.topics = made.len() as u64;
        Ok(made)
    }

    /// Gives topics their own permissions, which might have kept their messages out.
    pub(super) async fn restrict_topics(&mut self, topics: &[&Topic]) -> Result<(), Error> {
        for topic in topics {
            // RocketMQ 4 makes dead letters unreadable, and 5 has a further bit.
            let is_dead = dead_letter_group(&topic.name).is_some();
            let permission = topic.settings.perm & (perm::READ | perm::WRITE | perm::INHERIT);
            if permission != perm::READ | perm::WRITE && !is_dead {
                self.put_topic(topic, permission).await?;
            }
        }
        Ok(())
    }

    async fn put_topic(&mut self, topic: &Topic, permission: u8) -> Result<Option<()>, Error> {
        let TopicConfig { write_queue_nums, order, attributes, .. } = &topic.settings;
        // Gantry refuses it, and keeps a lite topic's messages until retention takes them.
        let kept = attributes.iter().filter(|(key, _)| *key != "lite.topic.expiration");
        let attributes: Vec<_> = kept.map(|(key, value)| format!("+{key}={value}")).collect();
        let fields = [
            ("topic", &*topic.name),
            ("readQueueNums", &topic.lanes.len().to_string()),
            ("writeQueueNums", &write_queue_nums.to_string()),
            ("perm", &permission.to_string()),
            ("order", &order.to_string()),
            ("attributes", &attributes.join(",")),
        ];
        let reply =
            self.target.call(&topic.home.1, plain(request::PUT_TOPIC, &fields, b"")).await?;
        self.excuse(format!("the topic {}", topic.name), reply.success())
    }
}
