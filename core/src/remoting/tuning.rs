//! Showing and changing the settings of the broker and of the name server.

use std::fmt::Write;

use serde_json::json;

use super::exchange::{Exchange, Handled};
use super::pending::Awaits;
use crate::catalog::{PERMISSION_KEY, Tuning, names};
use crate::config::Flush;
use crate::operation::{CoordinatorOp, Edit, Quoted, Refusal, Tune};
use crate::wire::FrameWriter;
use crate::wire::body::to_json;
use crate::wire::code::{reply, request};

/// Far more than all the settings that can change.
const MAX_UPDATE_BYTES: usize = 16 * 1024;

impl Exchange<'_> {
    pub(super) fn show_broker_config(&mut self) -> Handled {
        let (cx, address) = (&*self.cx, self.connection.store_host);
        let flush = if cx.config.flush == Flush::Sync { "SYNC_FLUSH" } else { "ASYNC_FLUSH" };
        let role = if cx.shape.is_cluster() { "SYNC_MASTER" } else { "ASYNC_MASTER" };
        let fixed = [
            ("brokerClusterName", cx.config.cluster_name.clone()),
            ("brokerName", self.broker_name().into()),
            ("brokerId", "0".into()),
            ("brokerIP1", address.ip().to_string()),
            ("listenPort", address.port().to_string()),
            ("brokerRole", role.into()),
            ("flushDiskType", flush.into()),
            (PERMISSION_KEY, cx.catalog.tuning().permission(self.connection.broker).to_string()),
            ("enablePropertyFilter", "true".into()),
            ("traceTopicEnable", "true".into()),
            ("msgTraceTopicName", names::TRACE_TOPIC.into()),
            ("recallMessageEnable", "true".into()),
            ("timerWheelEnable", "true".into()),
            ("timerMaxDelaySec", crate::config::MAX_DELAY.as_secs().to_string()),
            ("useServerSideResetOffset", "true".into()),
        ];
        let text = properties(fixed.into_iter().chain(Tuning::values(&cx.config)));
        let version = json!({ "counter": cx.catalog.version(), "timestamp": cx.started_ms });
        self.succeed_with("version", &version.to_string(), text.as_bytes())
    }

    /// Either all of the request's settings change, or none does.
    pub(super) fn update_broker_config(&mut self) -> Handled {
        let text = str::from_utf8(self.frame.body).ok().filter(|it| it.len() <= MAX_UPDATE_BYTES);
        let text = text.ok_or_else(|| {
            Refusal::Invalid(format!(
                "settings must be UTF-8, and at most {MAX_UPDATE_BYTES} bytes"
            ))
        })?;
        let lines = text.lines().map(str::trim).filter(|it| !it.is_empty() && !it.starts_with('#'));
        let pairs = lines.map(|line| line.split_once('=').unwrap_or((line, "")));
        let settings = pairs.map(|(key, value)| (key.trim().into(), value.trim().into())).collect();
        self.edit(Edit::Tune(Tune::Settings(self.connection.broker, settings)))
    }

    pub(super) fn show_name_server_config(&mut self) -> Handled {
        let settings = [("clusterTest", "false".into()), ("orderMessageEnable", "false".into())];
        self.succeed(properties(settings.into_iter()).as_bytes())
    }

    /// Takes a broker name out of producers' routes, or puts it back.
    pub(super) fn drain_broker(&mut self) -> Handled {
        let (name, cx) = (self.frame.text("brokerName")?, &*self.cx);
        let broker = cx.broker_named(&name).ok_or_else(|| {
            let names: Vec<_> = cx.shape.brokers().map(|broker| cx.broker_name(broker)).collect();
            Refusal::Invalid(format!(
                "there is no broker {}, only {}",
                Quoted(&name),
                names.join(", ")
            ))
        })?;
        let topics = cx.catalog.topics().filter(|topic| topic.broker == broker).count();
        let drains = self.frame.head.code == request::WIPE_WRITE_PERM;
        let field = if drains { "wipeTopicCount" } else { "addTopicCount" };
        let caller = self.caller(Awaits::Count(field, topics));
        let edit = Edit::Tune(Tune::Drain(broker, drains));
        self.cx.post.ask_coordinator(CoordinatorOp::Edit(caller, edit));
        Ok(())
    }

    pub(super) fn key_value(&mut self) -> Handled {
        let frame = self.frame;
        let key = (frame.text("namespace")?.into(), frame.text("key")?.into());
        match frame.head.code {
            request::PUT_KEY_VALUE => {
                self.edit(Edit::Tune(Tune::Value(key, Some(frame.text("value")?.into()))))
            }
            request::DELETE_KEY_VALUE => self.edit(Edit::Tune(Tune::Value(key, None))),
            _ => {
                let value = self.cx.catalog.values().get(&key).cloned().ok_or(Refusal::NoValue)?;
                self.succeed_with("value", &value, b"")
            }
        }
    }

    /// The topics that the dashboard hides, and that an export leaves out.
    pub(super) fn list_system_topics(&mut self) -> Handled {
        let (cx, cluster) = (&*self.cx, &self.cx.config.cluster_name);
        let reply_topic = names::reply_topic(cluster);
        let brokers = cx.shape.brokers().map(|broker| cx.broker_name(broker));
        let topics: Vec<_> =
            names::system_topics().chain(brokers).chain([&**cluster, &reply_topic]).collect();
        self.succeed(&to_json(&json!({ "topicList": topics })))
    }

    fn succeed_with(&mut self, field: &'static str, value: &str, body: &[u8]) -> Handled {
        if !self.frame.head.is_oneway() {
            let head = self.frame.head.reply(reply::SUCCESS);
            FrameWriter::new(self.connection.outbox.buffer(), head)
                .text(field, value)
                .end_with(body);
        }
        Ok(())
    }
}

fn properties(settings: impl Iterator<Item = (&'static str, String)>) -> String {
    settings.fold(String::new(), |mut text, (key, value)| {
        _ = writeln!(text, "{key}={value}");
        text
    })
}
