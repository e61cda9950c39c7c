//! Messages as lines of text.

use gantry_client::Received;
use gantry_core::wire::properties::{self, KEYS, TAGS, UNIQUE_KEY};

use crate::harmless::append_harmless;

/// How a message is written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Style {
    /// The body's exact bytes.
    Raw,
    /// The body on one line.
    Line,
    /// Where the message is and what it is called, then a tab and the body.
    Detailed,
}

impl Style {
    pub(super) fn append(self, message: &Received, out: &mut Vec<u8>) {
        let (record, queue, offset) = (message.record(), message.queue(), message.offset());
        let place =
            || format!("broker={} queue={} offset={offset}", queue.broker_name, queue.queue_id);
        if let Some(error) = message.flaw() {
            let place = place().escape_debug().to_string();
            eprintln!(
                "warning: the message at {place} is shown as stored, not decompressed: {error}"
            );
        }
        let body = message.body();
        if self == Self::Raw {
            return out.extend_from_slice(body);
        }
        if self == Self::Detailed {
            append_harmless(place().as_bytes(), out);
            for (label, name) in [(" id=", UNIQUE_KEY), (" tag=", TAGS), (" key=", KEYS)] {
                if let Some(value) = properties::get(record.properties, name) {
                    out.extend_from_slice(label.as_bytes());
                    append_harmless(value, out);
                }
            }
            out.push(b'\t');
        }
        append_harmless(body, out);
        out.push(b'\n');
    }
}
