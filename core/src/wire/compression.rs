//! A producer's compression, and undoing it.

use std::borrow::Cow;
use std::io::{self, Read, Write};

use super::{Record, sys_flag};

/// Stock producers check a body against their limit, 4 MiB by default, before they compress it.
const MAX_BODY_BYTES: u64 = 64 << 20;

/// A way to compress a message's body.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Codec {
    /// What every RocketMQ client reads.
    Zlib,
    /// Several times faster. The Go and C++ clients cannot read it.
    Lz4,
}

impl Codec {
    /// The bits for the message's `sysFlag` and the compressed body, if that is shorter.
    pub(crate) fn compress(self, body: &[u8]) -> Option<(i32, Vec<u8>)> {
        let (codec, stored) = match self {
            Self::Zlib => {
                let mut out =
                    flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
                (0, out.write_all(body).and_then(|()| out.finish()).ok()?)
            }
            Self::Lz4 => {
                let mut out = lz4_flex::frame::FrameEncoder::new(Vec::new());
                out.write_all(body).ok()?;
                (0x100, out.finish().ok()?)
            }
        };
        (stored.len() < body.len()).then_some((sys_flag::COMPRESSED | codec, stored))
    }
}

/// A message's body as its application gave it to the producer.
pub fn decompressed_body<'a>(record: &Record<'a>) -> io::Result<Cow<'a, [u8]>> {
    if record.sys_flag & sys_flag::COMPRESSED == 0 {
        return Ok(record.body.into());
    }
    decompress(record.sys_flag & sys_flag::CODEC, record.body).map(Cow::Owned)
}

/// At most the first `max_bytes` of that, for no more work than those take.
pub fn body_start(record: &Record, max_bytes: u64) -> io::Result<Vec<u8>> {
    let body = match record.sys_flag & sys_flag::COMPRESSED {
        0 => Box::new(record.body),
        _ => decoder(record.sys_flag & sys_flag::CODEC, record.body)?,
    };
    let mut start = Vec::new();
    body.take(max_bytes).read_to_end(&mut start).map(|_| start)
}

fn decoder(codec: i32, stored: &[u8]) -> io::Result<Box<dyn Read + '_>> {
    Ok(match codec {
        0 | 0x300 => Box::new(flate2::read::ZlibDecoder::new(stored)),
        0x100 => Box::new(lz4_flex::frame::FrameDecoder::new(stored)),
        0x200 => {
            Box::new(ruzstd::decoding::StreamingDecoder::new(stored).map_err(io::Error::other)?)
        }
        _ => return Err(io::Error::other(format!("the compression {codec:#x} is unknown"))),
    })
}

fn decompress(codec: i32, stored: &[u8]) -> io::Result<Vec<u8>> {
    let (decoder, mut body) = (decoder(codec, stored)?, Vec::new());
    if decoder.take(MAX_BODY_BYTES + 1).read_to_end(&mut body)? as u64 > MAX_BODY_BYTES {
        return Err(io::Error::other(format!("it expands to over {MAX_BODY_BYTES} bytes")));
    }
    Ok(body)
}

#[cfg(test)]
mod tests {
    use ruzstd::encoding::{CompressionLevel, compress_to_vec};

    use super::*;

    fn zlib(body: impl io::BufRead) -> Vec<u8> {
        let mut stored = Vec::new();
        let mut encoder = flate2::bufread::ZlibEncoder::new(body, flate2::Compression::fast());
        encoder.read_to_end(&mut stored).unwrap();
        stored
    }

    #[test]
    fn every_codec_of_the_java_client_is_undone() {
        let body = b"order ".repeat(1000);
        let mut lz4 = lz4_flex::frame::FrameEncoder::new(Vec::new());
        lz4.write_all(&body).unwrap();
        let zstd = compress_to_vec(&body[..], CompressionLevel::Fastest);
        let (zlib, lz4) = (zlib(&body[..]), lz4.finish().unwrap());
        for (codec, stored) in [(0, &zlib), (0x300, &zlib), (0x100, &lz4), (0x200, &zstd)] {
            assert_eq!(decompress(codec, stored).unwrap(), body);
            assert!(decompress(codec, b"not compressed at all").is_err());
        }
        assert!(decompress(0x400, &zlib).is_err());
    }

    #[test]
    fn a_body_cannot_expand_without_bound() {
        let stored = zlib(&vec![0; MAX_BODY_BYTES as usize + 1][..]);
        assert!(decompress(0, &stored).unwrap_err().to_string().contains("expands"));
    }
}
