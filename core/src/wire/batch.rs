//! The body of a batch send: its messages, back to back.

use bytes::BufMut;
use nom::multi::length_data;
use nom::number::complete::{be_i32, be_u16, be_u32, be_u64};
use nom::{IResult, Parser};

/// One message of a batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Item<'a> {
    /// The application's own flag.
    pub flag: i32,
    /// The payload.
    pub body: &'a [u8],
    /// See [`properties`](super::properties).
    pub properties: &'a [u8],
}

impl<'a> Item<'a> {
    /// Takes the first item off `input`, unless it is cut short. Like RocketMQ, this walks the
    /// fields and ignores the size in front of them.
    pub fn parse(input: &mut &'a [u8]) -> Option<Self> {
        let parsed: IResult<_, _, ()> =
            (be_u32, be_u64, be_i32, length_data(be_u32), length_data(be_u16)).parse(*input);
        let (rest, (_size, _unused, flag, body, properties)) = parsed.ok()?;
        *input = rest;
        Some(Self { flag, body, properties })
    }

    /// How many bytes [`encode`](Self::encode) writes.
    pub fn encoded_len(&self) -> usize {
        22 + self.body.len() + self.properties.len()
    }

    /// Appends the item to a batch.
    pub fn encode(&self, out: &mut impl BufMut) {
        out.put_u32(self.encoded_len() as u32);
        out.put_u64(0);
        out.put_i32(self.flag);
        out.put_u32(self.body.len() as u32);
        out.put_slice(self.body);
        out.put_u16(self.properties.len() as u16);
        out.put_slice(self.properties);
    }
}
