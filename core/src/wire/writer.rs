//! Writing a frame straight into an output buffer.

use bytes::{BufMut, BytesMut};

use super::frame::{Encoding, Frame, Head};
use super::text::append_escaped;

/// Appends one frame to a buffer: the head, then any fields, then one of the ending calls.
#[derive(Debug)]
#[must_use = "a frame is not whole until it is ended"]
pub struct FrameWriter<'a> {
    out: &'a mut BytesMut,
    encoding: Encoding,
    frame_start: usize,
    fields_start: usize,
}

impl<'a> FrameWriter<'a> {
    /// Starts a frame with no remark.
    pub fn new(out: &'a mut BytesMut, head: Head) -> Self {
        Self::with_remark(out, head, "")
    }

    /// Starts a frame whose header explains itself to people.
    pub fn with_remark(out: &'a mut BytesMut, head: Head, remark: &str) -> Self {
        let frame_start = out.len();
        out.put_u64(0);
        let language: &str = head.language.into();
        match head.encoding {
            Encoding::Json => {
                let numbers: [(&[u8], i32); 4] = [
                    (b"{\"code\":", head.code),
                    (b",\"flag\":", head.flag),
                    (b",\"opaque\":", head.opaque),
                    (b",\"version\":", head.version),
                ];
                for (key, number) in numbers {
                    out.put_slice(key);
                    out.put_slice(itoa::Buffer::new().format(number).as_bytes());
                }
                out.put_slice(b",\"language\":\"");
                out.put_slice(language.as_bytes());
                if !remark.is_empty() {
                    out.put_slice(b"\",\"remark\":\"");
                    append_escaped(remark.as_bytes(), out);
                }
                out.put_slice(b"\",\"extFields\":{");
            }
            Encoding::Binary => {
                out.put_i16(head.code as i16);
                out.put_u8(head.language as u8);
                out.put_i16(head.version as i16);
                out.put_i32(head.opaque);
                out.put_i32(head.flag);
                out.put_u32(remark.len() as u32);
                out.put_slice(remark.as_bytes());
                out.put_u32(0);
            }
        }
        Self { encoding: head.encoding, frame_start, fields_start: out.len(), out }
    }

    /// Adds a field of any text.
    pub fn text(self, key: &'static str, value: impl AsRef<[u8]>) -> Self {
        match self.encoding {
            Encoding::Json => self.field(key, |out| append_escaped(value.as_ref(), out)),
            Encoding::Binary => self.field(key, |out| out.put_slice(value.as_ref())),
        }
    }

    /// Adds a number, as the string that clients expect.
    pub fn number(self, key: &'static str, value: impl itoa::Integer) -> Self {
        self.field(key, |out| out.put_slice(itoa::Buffer::new().format(value).as_bytes()))
    }

    /// Adds a field whose value `write` appends, and which needs no escaping.
    #[inline]
    pub fn field(self, key: &'static str, write: impl FnOnce(&mut BytesMut)) -> Self {
        self.field_named(key.as_bytes(), write)
    }

    /// Adds every field of a frame that has the same encoding.
    pub(crate) fn fields_of(self, frame: &Frame) -> Self {
        frame.fields().fold(self, |writer, (key, value)| {
            writer.field_named(key, |out| out.put_slice(value.raw()))
        })
    }

    #[inline]
    fn field_named(self, key: &[u8], write: impl FnOnce(&mut BytesMut)) -> Self {
        match self.encoding {
            Encoding::Json => {
                if self.out.len() > self.fields_start {
                    self.out.put_u8(b',');
                }
                self.out.put_u8(b'"');
                self.out.put_slice(key);
                self.out.put_slice(b"\":\"");
                write(self.out);
                self.out.put_u8(b'"');
            }
            Encoding::Binary => {
                self.out.put_u16(key.len() as u16);
                self.out.put_slice(key);
                self.out.put_u32(0);
                let value_start = self.out.len();
                write(self.out);
                fill_length_before(self.out, value_start);
            }
        }
        self
    }

    /// Ends a frame that has no body.
    pub fn end(self) {
        self.end_before_body(0);
    }

    /// Ends the frame with a copy of `body`.
    pub fn end_with(self, body: &[u8]) {
        self.end_before_body(body.len()).put_slice(body);
    }

    /// Ends the header. The caller then sends exactly `body_len` bytes, from wherever they are.
    pub(crate) fn end_before_body(self, body_len: usize) -> &'a mut BytesMut {
        match self.encoding {
            Encoding::Json => self.out.put_slice(b"}}"),
            Encoding::Binary => fill_length_before(self.out, self.fields_start),
        }
        let header_len = self.out.len() - self.frame_start - 8;
        let mut prefix = &mut self.out[self.frame_start..];
        prefix.put_u32((4 + header_len + body_len) as u32);
        prefix.put_u32((self.encoding as u32) << 24 | header_len as u32);
        self.out
    }
}

/// Stores the number of bytes from `start` to the end in the four bytes before `start`.
fn fill_length_before(out: &mut BytesMut, start: usize) {
    let len = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&len.to_be_bytes());
}
