//! Reading a frame: `length | encoding | header length | header | body`.

use std::borrow::Cow;
use std::str::FromStr;

use nom::multi::length_data;
use nom::number::complete::{be_i16, be_i32, be_u8, be_u16, be_u24, be_u32};
use nom::{IResult, Parser};

use super::json;
use super::text::Text;
use crate::config::MAX_FRAME_BYTES;

/// The RocketMQ release whose protocol we speak, as that project numbers it (5.5.1).
pub const VERSION: i32 = 515;

/// The widest request, a signed send with a namespace and a zone, has about two dozen.
const MAX_FIELDS: usize = 40;

/// Room for the largest properties with every byte escaped. Replies may be longer: that to a batch
/// lists an id for each message.
const MAX_REQUEST_HEADER_BYTES: usize = 256 * 1024;

/// Where the header ends in the request whose first eight bytes `input` starts with.
pub(crate) fn request_header_end(input: &[u8]) -> Result<usize, FrameError> {
    match u32::from_be_bytes([0, input[5], input[6], input[7]]) as usize {
        len if len > MAX_REQUEST_HEADER_BYTES => Err(FrameError::HeaderTooLarge(len)),
        len => Ok(8 + len),
    }
}

/// The length of the frame that `input` starts with, prefix included, once four bytes have come.
pub fn frame_len(input: &[u8]) -> Result<Option<usize>, FrameError> {
    let Some(prefix) = input.first_chunk() else { return Ok(None) };
    match u32::from_be_bytes(*prefix) as usize + 4 {
        ..8 => Err(FrameError::Truncated),
        len if len > MAX_FRAME_BYTES => Err(FrameError::TooLarge(len)),
        len => Ok(Some(len)),
    }
}

/// A request or a reply, borrowing from the bytes that it came in.
#[derive(Debug)]
pub struct Frame<'a> {
    /// The fixed part of the header.
    pub head: Head,
    /// Why a request failed, for people.
    pub remark: Option<Text<'a>>,
    /// Whatever follows the header.
    pub body: &'a [u8],
    fields: heapless::Vec<(&'a [u8], &'a [u8]), MAX_FIELDS>,
}

impl<'a> Frame<'a> {
    /// Parses exactly one frame, as measured by [`frame_len`].
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Result<Self, FrameError> {
        let parts: IResult<_, _, ()> = (be_u32, be_u8, length_data(be_u24)).parse(bytes);
        let (body, (_, encoding, header)) = parts.map_err(|_| FrameError::Truncated)?;
        let head = Head { language: Language::Other, version: 0, ..Head::request(0, 0) };
        let mut frame = Self { head, remark: None, body, fields: heapless::Vec::new() };
        match encoding {
            0 => json::parse_header(header, &mut frame)?,
            1 => frame.parse_binary_header(header)?,
            other => return Err(FrameError::UnknownEncoding(other)),
        }
        Ok(frame)
    }

    /// Every `extFields` entry, in the order sent.
    pub fn fields(&self) -> impl Iterator<Item = (&'a [u8], Text<'a>)> {
        self.fields.iter().map(|&(key, raw)| (key, Text::new(raw, self.head.encoding)))
    }

    /// A field that may be absent.
    pub fn field(&self, key: &str) -> Option<Text<'a>> {
        self.fields().find(|(name, _)| *name == key.as_bytes()).map(|(_, value)| value)
    }

    /// A required field as a string.
    pub fn text(&self, key: &'static str) -> Result<Cow<'a, str>, BadField> {
        self.field(key).map(Text::to_str).ok_or(BadField::Missing(key))
    }

    /// A required field as a number in the range of `T`.
    pub fn number<T: FromStr>(&self, key: &'static str) -> Result<T, BadField> {
        self.optional_number(key)?.ok_or(BadField::Missing(key))
    }

    /// A field that may be absent, as a number in the range of `T`.
    pub(crate) fn optional_number<T: FromStr>(
        &self,
        key: &'static str,
    ) -> Result<Option<T>, BadField> {
        self.field(key).map(|value| value.number().ok_or(BadField::OutOfRange(key))).transpose()
    }

    pub(super) fn add_field(&mut self, key: &'a [u8], value: &'a [u8]) -> Result<(), FrameError> {
        self.fields.push((key, value)).map_err(|_| FrameError::TooManyFields)
    }

    fn parse_binary_header(&mut self, header: &'a [u8]) -> Result<(), FrameError> {
        let sized = || length_data(be_u32);
        let parts: IResult<_, _, ()> =
            (be_i16, be_u8, be_i16, be_i32, be_i32, sized(), sized()).parse(header);
        let (_, (code, language, version, opaque, flag, remark, mut fields)) =
            parts.map_err(|_| FrameError::MalformedHeader)?;
        self.head = Head {
            encoding: Encoding::Binary,
            code: code.into(),
            language: Language::from_repr(language).unwrap_or(Language::Other),
            version: version.into(),
            opaque,
            flag,
        };
        self.remark = (!remark.is_empty()).then(|| Text::new(remark, Encoding::Binary));
        while !fields.is_empty() {
            let (rest, (key, value)) = (length_data(be_u16), sized())
                .parse(fields)
                .map_err(|_| FrameError::MalformedHeader)?;
            self.add_field(key, value)?;
            fields = rest;
        }
        Ok(())
    }
}

/// The part of a header that every frame has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Head {
    /// How the header is written.
    pub encoding: Encoding,
    /// One of [`code::request`](super::code::request) or [`code::reply`](super::code::reply).
    pub code: i32,
    /// The sender's language.
    pub language: Language,
    /// The sender's release, in RocketMQ's numbering.
    pub version: i32,
    /// Matches a reply to its request.
    pub opaque: i32,
    /// The reply and oneway bits.
    pub flag: i32,
}

impl Head {
    const REPLY: i32 = 1;
    const ONEWAY: i32 = 2;

    /// The head of a request from us, in JSON, which every peer reads.
    pub const fn request(code: i32, opaque: i32) -> Self {
        let (encoding, language) = (Encoding::Json, Language::Rust);
        Self { encoding, code, language, version: VERSION, opaque, flag: 0 }
    }

    /// The same request, asking for no reply.
    pub const fn oneway(self) -> Self {
        Self { flag: self.flag | Self::ONEWAY, ..self }
    }

    /// The head of the reply to this request, in its encoding.
    pub const fn reply(self, code: i32) -> Self {
        Self { code, flag: Self::REPLY, ..self.by_broker() }
    }

    /// The same head, with the language that clients expect of a broker. Older ones do not know
    /// Rust's.
    pub(crate) const fn by_broker(self) -> Self {
        Self { language: Language::Java, version: VERSION, ..self }
    }

    /// Whether the frame answers a request.
    pub const fn is_reply(self) -> bool {
        self.flag & Self::REPLY != 0
    }

    /// Whether the sender wants no reply.
    pub const fn is_oneway(self) -> bool {
        self.flag & Self::ONEWAY != 0
    }
}

/// How a header is written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    /// A JSON object, every client's default.
    Json = 0,
    /// Length-prefixed fields, which RocketMQ calls `ROCKETMQ`.
    Binary = 1,
}

/// What a peer is written in, which tells its habits.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    strum::EnumString,
    strum::FromRepr,
    strum::IntoStaticStr,
    serde::Serialize,
    serde::Deserialize,
)]
#[strum(serialize_all = "UPPERCASE")]
#[repr(u8)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Language {
    Java = 0,
    Cpp = 1,
    Python = 3,
    Other = 7,
    Go = 9,
    Rust = 12,
}

/// Bytes that are not a frame. Nothing after them can be trusted, so the connection must close.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    /// The length prefix is over the limit.
    #[error("a frame of {0} bytes is over the limit of {MAX_FRAME_BYTES}")]
    TooLarge(usize),
    /// The header is longer than any request needs.
    #[error("a header of {0} bytes is over the limit of {MAX_REQUEST_HEADER_BYTES}")]
    HeaderTooLarge(usize),
    /// The header does not fit the frame.
    #[error("the frame is shorter than its header")]
    Truncated,
    /// The encoding byte is neither of the two.
    #[error("the header has the unknown encoding {0}")]
    UnknownEncoding(u8),
    /// The header does not follow its encoding.
    #[error("the header is malformed")]
    MalformedHeader,
    /// The header has more fields than any request needs.
    #[error("the header has more than {MAX_FIELDS} fields")]
    TooManyFields,
}

/// A well-formed frame lacks something that its code requires.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum BadField {
    /// The field is absent.
    #[error("the header field {0} is missing")]
    Missing(&'static str),
    /// The field is not a number, or not one that it may be.
    #[error("the header field {0} is not a number in its range")]
    OutOfRange(&'static str),
}
