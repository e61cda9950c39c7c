//! A stored message as JSON.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use gantry_core::operator::{Action, Handling, Sighting, Standing, retried_group};
use gantry_core::wire::{Record, body_start, decompressed_body, properties};
use serde::{Deserialize, Serialize};

use crate::visitor::{Need, on_topic};

/// The most of each body that a list can be asked to show.
pub const MAX_LISTED_BODY_BYTES: usize = 16 * 1024;

/// How much of each body a list shows.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd, Deserialize)]
#[serde(try_from = "usize")]
pub(crate) struct BodyBytes(usize);

impl Default for BodyBytes {
    fn default() -> Self {
        Self(256)
    }
}

impl TryFrom<usize> for BodyBytes {
    type Error = String;

    fn try_from(bytes: usize) -> Result<Self, String> {
        let rule = || format!("a list shows at most {MAX_LISTED_BODY_BYTES} bytes of a body");
        (bytes <= MAX_LISTED_BODY_BYTES).then_some(Self(bytes)).ok_or_else(rule)
    }
}

#[derive(Debug, Clone, Serialize)]
pub(crate) struct Message {
    /// As text, since JavaScript's numbers cannot hold it.
    locator: String,
    pub(crate) id: Option<String>,
    pub(crate) topic: String,
    queue: u32,
    pub(crate) offset: Option<u64>,
    state: &'static str,
    pub(crate) due_ms: Option<i64>,
    tag: Option<String>,
    pub(crate) keys: Vec<String>,
    born_ms: i64,
    pub(crate) producer: String,
    pub(crate) stored_ms: i64,
    reconsume_times: i32,
    pub(crate) properties: BTreeMap<String, String>,
    stored_bytes: usize,
    body: String,
    /// `text`, or `base64` for what is not UTF-8.
    body_encoding: &'static str,
    body_is_cut: bool,
    /// Why the body is as it was stored, although its producer said that it is compressed.
    #[serde(skip_serializing_if = "Option::is_none")]
    body_problem: Option<String>,
}

pub(crate) fn record(sighting: &Sighting) -> Record<'_> {
    Record::parse(&mut &sighting.message[..]).expect("the store holds whole messages")
}

impl Message {
    pub(crate) fn preview(sighting: &Sighting) -> Self {
        Self::cut_to(BodyBytes::default(), sighting)
    }

    pub(crate) fn cut_to(BodyBytes(most): BodyBytes, sighting: &Sighting) -> Self {
        let record = record(sighting);
        let mut problem = None;
        let mut body = body_start(&record, most as u64 + 1).unwrap_or_else(|error| {
            problem = Some(error.to_string());
            record.body.iter().take(most + 1).copied().collect()
        });
        let body_is_cut = body.len() > most;
        body.truncate(most);
        // The cut may have gone through a character.
        if let Err(error) = str::from_utf8(&body)
            && body_is_cut
            && error.error_len().is_none()
        {
            body.truncate(error.valid_up_to());
        }
        Self { body_is_cut, ..Self::with_body(sighting, &body, problem) }
    }

    pub(crate) fn whole(sighting: &Sighting) -> Self {
        let record = record(sighting);
        match decompressed_body(&record) {
            Ok(body) => Self::with_body(sighting, &body, None),
            Err(error) => Self::with_body(sighting, record.body, Some(error.to_string())),
        }
    }

    /// The topic that it was first sent to.
    pub(crate) fn origin(&self) -> &str {
        let is_copy = self.topic.starts_with('%');
        self.properties.get("RETRY_TOPIC").filter(|_| is_copy).unwrap_or(&self.topic)
    }

    /// What it takes to read it. As in a pull, a retry also takes the right to its origin.
    pub(crate) fn needs(&self) -> Vec<Need> {
        let origin = retried_group(&self.topic).map(|_| self.origin());
        [&*self.topic].into_iter().chain(origin).map(|it| on_topic(Action::Sub, it)).collect()
    }

    fn with_body(sighting: &Sighting, body: &[u8], body_problem: Option<String>) -> Self {
        let record = record(sighting);
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let properties: BTreeMap<_, _> = properties::iter(record.properties)
            .map(|(name, value)| (text(name), text(value)))
            .collect();
        let keys = properties.get(properties::KEYS).into_iter().flat_map(|keys| keys.split(' '));
        let (state, is_queued, due_ms) = match sighting.standing {
            Standing::Queued => ("queued", true, None),
            Standing::Handled(Handling::Discarded) => ("discarded", true, None),
            Standing::Handled(_) => ("redriven", true, None),
            Standing::Expired => ("expired", true, None),
            Standing::Pending(due_ms, _) => ("pending", false, Some(due_ms)),
            Standing::Cancelled(due_ms) => ("cancelled", false, Some(due_ms)),
            Standing::Past(due_ms) => ("past", false, Some(due_ms)),
            Standing::Undecided(_) => ("undecided", false, None),
            Standing::Decided { .. } => ("decided", false, None),
        };
        let (body, body_encoding) = match str::from_utf8(body) {
            Ok(text) => (text.into(), "text"),
            Err(_) => (BASE64_STANDARD.encode(body), "base64"),
        };
        Self {
            locator: record.locator.to_string(),
            id: properties.get(properties::UNIQUE_KEY).cloned(),
            topic: text(record.topic),
            queue: record.queue_id,
            offset: is_queued.then_some(record.queue_offset),
            state,
            due_ms,
            tag: properties.get(properties::TAGS).cloned(),
            keys: keys.filter(|key| !key.is_empty()).map(String::from).collect(),
            born_ms: record.born_ms,
            producer: record.born_host.to_string(),
            stored_ms: record.store_ms,
            reconsume_times: record.reconsume_times,
            stored_bytes: record.body.len(),
            body,
            body_encoding,
            body_is_cut: false,
            body_problem,
            properties,
        }
    }
}
