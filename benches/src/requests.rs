//! The frames of the stock Java producer, stamped out from a template for each queue.

use std::ops::Range;

use bytes::{BufMut, BytesMut};
use gantry_core::client::MessageId;
use gantry_core::client::calls::{self, Call};
use gantry_core::wire::body::MessageQueue;
use gantry_core::wire::{FrameWriter, Head, Language, properties};
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use crate::series::Series;

/// A body starts with its message's number, by which the read-back knows it.
pub(crate) const SEQUENCE_BYTES: usize = size_of::<u64>();

/// A request's `opaque` is this plus its slot, so that all have the same number of digits.
pub(crate) const FIRST_OPAQUE: i32 = 1_000_000;

/// Stands in for the time, which has as many digits until the year 2286.
const SAMPLE_MS: i64 = 9_876_543_210_987;

/// What follows the number in every body: bytes that do not compress.
pub(crate) fn filler(body_bytes: usize) -> Vec<u8> {
    let mut filler = vec![0; body_bytes - SEQUENCE_BYTES];
    Xoshiro256PlusPlus::seed_from_u64(0).fill_bytes(&mut filler);
    filler
}

/// The number of a message whose body is as it was sent.
pub(crate) fn sequence_of(body: &[u8], filler: &[u8]) -> Option<u64> {
    let (sequence, rest) = body.split_first_chunk()?;
    (rest == filler).then(|| u64::from_be_bytes(*sequence))
}

/// Which of `queues` a message is sent to.
pub(crate) fn queue_of(sequence: u64, queues: &Range<usize>) -> usize {
    queues.start + (sequence % queues.len() as u64) as usize
}

pub(crate) struct Requests {
    /// By queue.
    templates: Vec<Template>,
    filler: Vec<u8>,
    series: Series,
}

/// A frame up to its body, and the places of what differs between messages.
struct Template {
    header: Vec<u8>,
    opaque_at: usize,
    born_at: usize,
    id_at: usize,
    property_at: Option<usize>,
}

impl Requests {
    pub(crate) fn new(
        group: &str,
        queues: &[MessageQueue],
        body_bytes: usize,
        series: Series,
    ) -> Self {
        let templates =
            queues.iter().map(|queue| Template::new(group, queue, body_bytes, series)).collect();
        Self { templates, filler: filler(body_bytes), series }
    }

    /// Appends the send of message number `sequence`, to one of `queues`.
    pub(crate) fn append(
        &self,
        sequence: u64,
        queues: Range<usize>,
        slot: u32,
        wall_ms: i64,
        out: &mut Vec<u8>,
    ) {
        let template = &self.templates[queue_of(sequence, &queues)];
        let start = out.len();
        out.extend_from_slice(&template.header);
        let mut fill = |at: usize, text: &[u8]| {
            out[start + at..][..text.len()].copy_from_slice(text);
        };
        let mut digits = itoa::Buffer::new();
        fill(template.opaque_at, digits.format(FIRST_OPAQUE + slot as i32).as_bytes());
        fill(template.born_at, digits.format(wall_ms).as_bytes());
        fill(template.id_at, &self.series.id(sequence).digits());
        if let Some((at, property)) = template.property_at.zip(self.series.property) {
            fill(at, digits.format(property.value(sequence)).as_bytes());
        }
        out.put_u64(sequence);
        out.extend_from_slice(&self.filler);
    }
}

impl Template {
    fn new(group: &str, queue: &MessageQueue, body_bytes: usize, series: Series) -> Self {
        let sample_id = MessageId::new(u64::MAX, 0);
        let mut properties = Vec::new();
        sample_id.stamp(&mut properties);
        if let Some(property) = series.property {
            properties::put(&mut properties, property.name(), SAMPLE_MS.to_string());
        }
        let send = calls::Send {
            group,
            queue,
            born_ms: SAMPLE_MS,
            sys_flag: 0,
            properties: &properties,
            batch: false,
            body: &[],
        };
        let head = Head { language: Language::Java, ..Head::request(send.code(), FIRST_OPAQUE) };
        let mut ours = BytesMut::new();
        send.write(FrameWriter::new(&mut ours, head));

        // Java sorts the members and adds one, which a broker has to step over.
        let mut members: serde_json::Value =
            serde_json::from_slice(&ours[8..]).expect("the writer makes JSON");
        members["serializeTypeCurrentRPC"] = "JSON".into();
        members.sort_all_objects();
        let json = members.to_string();

        let mut header = Vec::new();
        header.put_u32((4 + json.len() + body_bytes) as u32);
        header.put_u32(json.len() as u32);
        let prefix_len = header.len();
        header.put_slice(json.as_bytes());
        let place = |before: &str, sample: String| {
            let found = json.find(&format!("{before}{sample}")).expect("it was just written");
            prefix_len + found + before.len()
        };
        Self {
            header,
            opaque_at: place("\"opaque\":", FIRST_OPAQUE.to_string()),
            born_at: place("\"g\":\"", SAMPLE_MS.to_string()),
            id_at: place("\\u0001", sample_id.to_string()),
            property_at: series.property.map(|_| place("\\u0001", SAMPLE_MS.to_string())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_has_the_header_of_the_java_client() {
        let queue =
            |queue_id| MessageQueue { topic: "t".into(), broker_name: "b".into(), queue_id };
        let mut frame = Vec::new();
        Requests::new("g", &[queue(0), queue(1)], 10, Series { origin: 0xAB, property: None })
            .append(3, 0..2, 7, 1_700_000_000_123, &mut frame);

        let header = concat!(
            r#"{"code":310,"extFields":{"a":"g","b":"t","c":"TBW102","d":"4","e":"1","f":"0","#,
            r#""g":"1700000000123","h":"0","#,
            r#""i":"UNIQ_KEY\u000100000000000000AB0000000000000003\u0002WAIT\u0001true\u0002","#,
            r#""j":"0","k":"false","m":"false","n":"b"},"flag":0,"language":"JAVA","#,
            r#""opaque":1000007,"serializeTypeCurrentRPC":"JSON","version":515}"#,
        );
        let lengths = [header.len() as u32 + 14, header.len() as u32].map(u32::to_be_bytes);
        let expected =
            [lengths.as_flattened(), header.as_bytes(), &3u64.to_be_bytes(), &filler(10)];
        assert_eq!(frame.escape_ascii().to_string(), expected.concat().escape_ascii().to_string());
    }
}
