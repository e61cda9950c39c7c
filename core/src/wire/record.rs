//! A message as pull replies carry it, which is also how the log stores it.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use bytes::BufMut;
use nom::bytes::complete::take;
use nom::multi::length_data;
use nom::number::complete::{be_i32, be_i64, be_u8, be_u16, be_u32, be_u64, be_u128};
use nom::{IResult, Parser};

use super::text::hex_pair;

/// The bits of a message's `sysFlag`.
pub mod sys_flag {
    /// The body is compressed, by the codec in [`CODEC`].
    pub const COMPRESSED: i32 = 0x1;
    /// The message's part in a transaction, if any.
    pub const TRANSACTION: i32 = 0xC;
    /// That part for a half message.
    pub const PREPARED: i32 = 0x4;
    /// That part for a message whose transaction was committed.
    pub const COMMITTED: i32 = 0x8;
    /// The decision to roll a transaction back.
    pub const ROLLED_BACK: i32 = 0xC;
    /// The producer's address takes 16 bytes.
    pub const BORN_HOST_V6: i32 = 0x10;
    /// The broker's address takes 16 bytes.
    pub const STORE_HOST_V6: i32 = 0x20;
    /// Which compression: 0 or 0x300 zlib, 0x100 LZ4, 0x200 Zstandard.
    pub const CODEC: i32 = 0x700;
    /// The bits that describe a message's content, and that the broker passes through.
    pub const OF_THE_BODY: i32 = COMPRESSED | 0x2 | CODEC;
}

const MAGIC: u32 = 0xDAA3_20A7;
/// Marks a two-byte topic length. Only Java 5 reads it, so it is used only where it must be.
const MAGIC_LONG_TOPIC: u32 = 0xDAA3_20AB;
pub(crate) const SHORT_TOPIC_BYTES: usize = 127;
const SYS_FLAG_AT: usize = 36;
const BORN_HOST_AT: usize = 48;

/// The checksum that a record carries for its body.
pub fn body_crc(body: &[u8]) -> u32 {
    crc32fast::hash(body) & 0x7FFF_FFFF
}

/// One message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Record<'a> {
    /// The [`body_crc`].
    pub body_crc: u32,
    /// Its queue within the topic.
    pub queue_id: u32,
    /// The application's own flag.
    pub flag: i32,
    /// Its place in the queue.
    pub queue_offset: u64,
    /// Finds the message with nothing else to go on. RocketMQ calls it `commitLogOffset`.
    pub locator: u64,
    /// See [`sys_flag`]. Encoding sets the two address bits from the addresses.
    pub sys_flag: i32,
    /// When the producer made it, by the producer's clock.
    pub born_ms: i64,
    /// The producer's address.
    pub born_host: SocketAddr,
    /// When the broker stored it.
    pub store_ms: i64,
    /// The broker's address.
    pub store_host: SocketAddr,
    /// How often it was delivered before.
    pub reconsume_times: i32,
    /// The locator of the half message, if a transaction committed this one.
    pub prepared_locator: u64,
    /// The payload, compressed if the producer did that.
    pub body: &'a [u8],
    /// The topic's name.
    pub topic: &'a [u8],
    /// See [`properties`](super::properties).
    pub properties: &'a [u8],
}

impl<'a> Record<'a> {
    /// A record with every field zero or empty.
    pub const EMPTY: Self = {
        let nowhere = SocketAddr::new(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0);
        Self {
            body_crc: 0,
            queue_id: 0,
            flag: 0,
            queue_offset: 0,
            locator: 0,
            sys_flag: 0,
            born_ms: 0,
            born_host: nowhere,
            store_ms: 0,
            store_host: nowhere,
            reconsume_times: 0,
            prepared_locator: 0,
            body: &[],
            topic: &[],
            properties: &[],
        }
    };

    /// Takes the first record off `input`, unless it is malformed.
    #[inline]
    pub fn parse(input: &mut &'a [u8]) -> Option<Self> {
        let (rest, record) = Self::fields(input).ok()?;
        *input = rest;
        Some(record)
    }

    #[inline]
    fn fields(input: &'a [u8]) -> IResult<&'a [u8], Self, ()> {
        let (input, (_size, magic, body_crc, queue_id, flag)) =
            (be_u32, be_u32, be_u32, be_u32, be_i32).parse(input)?;
        let (input, (queue_offset, locator, sys_flag, born_ms)) =
            (be_u64, be_u64, be_i32, be_i64).parse(input)?;
        let (input, born_host) = host(input, sys_flag & sys_flag::BORN_HOST_V6 != 0)?;
        let (input, store_ms) = be_i64(input)?;
        let (input, store_host) = host(input, sys_flag & sys_flag::STORE_HOST_V6 != 0)?;
        let (input, (reconsume_times, prepared_locator, body)) =
            (be_i32, be_u64, length_data(be_u32)).parse(input)?;
        let (input, topic_len) = match magic {
            MAGIC => be_u8.map(u16::from).parse(input)?,
            MAGIC_LONG_TOPIC => be_u16(input)?,
            _ => return Err(nom::Err::Error(())),
        };
        let (input, (topic, properties)) = (take(topic_len), length_data(be_u16)).parse(input)?;
        let record = Self {
            body_crc,
            queue_id,
            flag,
            queue_offset,
            locator,
            sys_flag,
            born_ms,
            born_host,
            store_ms,
            store_host,
            reconsume_times,
            prepared_locator,
            body,
            topic,
            properties,
        };
        Ok((input, record))
    }

    /// How many bytes [`encode`](Self::encode) writes.
    pub fn encoded_len(&self) -> usize {
        let hosts = host_len(self.born_host.is_ipv6()) + host_len(self.store_host.is_ipv6());
        let long_topic = usize::from(self.topic.len() > SHORT_TOPIC_BYTES);
        75 + hosts + self.body.len() + long_topic + self.topic.len() + self.properties.len()
    }

    /// Appends the record.
    #[inline]
    pub fn encode(&self, out: &mut impl BufMut) {
        let long_topic = self.topic.len() > SHORT_TOPIC_BYTES;
        let sys_flag = with_bit(self.sys_flag, sys_flag::BORN_HOST_V6, self.born_host.is_ipv6());
        out.put_u32(self.encoded_len() as u32);
        out.put_u32(if long_topic { MAGIC_LONG_TOPIC } else { MAGIC });
        out.put_u32(self.body_crc);
        out.put_u32(self.queue_id);
        out.put_i32(self.flag);
        out.put_u64(self.queue_offset);
        out.put_u64(self.locator);
        out.put_i32(with_bit(sys_flag, sys_flag::STORE_HOST_V6, self.store_host.is_ipv6()));
        out.put_i64(self.born_ms);
        put_host(out, self.born_host);
        out.put_i64(self.store_ms);
        put_host(out, self.store_host);
        out.put_i32(self.reconsume_times);
        out.put_u64(self.prepared_locator);
        out.put_u32(self.body.len() as u32);
        out.put_slice(self.body);
        out.put_uint(self.topic.len() as u64, 1 + usize::from(long_topic));
        out.put_slice(self.topic);
        out.put_u16(self.properties.len() as u16);
        out.put_slice(self.properties);
    }

    /// The record in a buffer of its own.
    pub fn to_bytes(&self) -> bytes::Bytes {
        let mut bytes = Vec::with_capacity(self.encoded_len());
        self.encode(&mut bytes);
        bytes.into()
    }

    /// The length of a `stored` record, which has an IPv4 store host, once it names `store_host`.
    pub(crate) fn readdressed_len(stored: &[u8], store_host: SocketAddr) -> usize {
        stored.len() - host_len(false) + host_len(store_host.is_ipv6())
    }

    /// Appends the start of a `stored` record, up to and including its new `store_host`. Returns
    /// where in `stored` the unchanged rest begins.
    pub(crate) fn readdress(stored: &[u8], store_host: SocketAddr, out: &mut impl BufMut) -> usize {
        let flags = bytes::Buf::get_i32(&mut &stored[SYS_FLAG_AT..]);
        let host_at = BORN_HOST_AT + host_len(flags & sys_flag::BORN_HOST_V6 != 0) + 8;
        out.put_u32(Self::readdressed_len(stored, store_host) as u32);
        out.put_slice(&stored[4..SYS_FLAG_AT]);
        out.put_i32(with_bit(flags, sys_flag::STORE_HOST_V6, store_host.is_ipv6()));
        out.put_slice(&stored[SYS_FLAG_AT + 4..host_at]);
        put_host(out, store_host);
        host_at + host_len(false)
    }
}

/// The id by which tools find a message: the broker's address and the locator, in hexadecimal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct OffsetId {
    /// The broker.
    pub store_host: SocketAddr,
    /// The message within it.
    pub locator: u64,
}

impl OffsetId {
    /// The locator in a text that has the form of such an id.
    pub fn locator_of(text: &str) -> Option<u64> {
        let digits = matches!(text.len(), 32 | 56).then(|| text.get(text.len() - 16..))??;
        u64::from_str_radix(digits, 16).ok()
    }

    /// Appends the id's 32 characters, or 56 for an IPv6 broker.
    pub fn encode(&self, out: &mut impl BufMut) {
        let mut bytes = [0; 28];
        let mut unwritten = &mut bytes[..];
        put_host(&mut unwritten, self.store_host);
        unwritten.put_u64(self.locator);
        let len = host_len(self.store_host.is_ipv6()) + 8;
        out.put_slice(bytes.map(hex_pair)[..len].as_flattened());
    }
}

fn with_bit(flags: i32, bit: i32, set: bool) -> i32 {
    if set { flags | bit } else { flags & !bit }
}

fn host_len(v6: bool) -> usize {
    if v6 { 20 } else { 8 }
}

#[inline]
fn host(input: &[u8], v6: bool) -> IResult<&[u8], SocketAddr, ()> {
    let (input, ip) = if v6 {
        be_u128.map(|bits| IpAddr::V6(bits.into())).parse(input)?
    } else {
        be_u32.map(|bits| IpAddr::V4(bits.into())).parse(input)?
    };
    be_u32.map(|port| SocketAddr::new(ip, port as u16)).parse(input)
}

#[inline]
fn put_host(out: &mut impl BufMut, host: SocketAddr) {
    match host.ip() {
        IpAddr::V4(ip) => out.put_u32(ip.into()),
        IpAddr::V6(ip) => out.put_u128(ip.into()),
    }
    out.put_u32(host.port().into());
}
