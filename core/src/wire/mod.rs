//! RocketMQ's remoting protocol as bytes, in both directions and in every client's dialect.
//!
//! Parsers borrow from their input and writers append to the caller's buffer, so a send or a pull
//! allocates nothing per field.

pub mod batch;
pub mod body;
pub mod code;
mod compression;
mod frame;
mod json;
pub mod properties;
mod record;
mod text;
mod writer;

pub use compression::{Codec, body_start, decompressed_body};
pub(crate) use frame::request_header_end;
pub use frame::{BadField, Encoding, Frame, FrameError, Head, Language, VERSION, frame_len};
pub(crate) use record::SHORT_TOPIC_BYTES;
pub use record::{OffsetId, Record, body_crc, sys_flag};
pub use text::Text;
pub(crate) use text::hex_pair;
pub use writer::FrameWriter;

#[cfg(test)]
mod tests;

/// Producers send to a new topic by this one's route.
pub const TEMPLATE_TOPIC: &str = "TBW102";
