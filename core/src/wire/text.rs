//! A header value as it was sent, decoded on demand.

use std::borrow::Cow;
use std::str::FromStr;

use bytes::BufMut;

use super::frame::Encoding;

/// A header value. In a JSON header it may still hold escapes, and it need not be UTF-8.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Text<'a> {
    raw: &'a [u8],
    encoding: Encoding,
}

impl<'a> Text<'a> {
    pub(super) fn new(raw: &'a [u8], encoding: Encoding) -> Self {
        Self { raw, encoding }
    }

    /// A value that has no escapes.
    pub(crate) fn plain(text: &'a str) -> Self {
        Self::new(text.as_bytes(), Encoding::Binary)
    }

    pub(super) fn raw(self) -> &'a [u8] {
        self.raw
    }

    /// The value as a number, if it is one in the range of `T`.
    pub fn number<T: FromStr>(self) -> Option<T> {
        str::from_utf8(self.raw).ok()?.parse().ok()
    }

    /// Whether the value is a true boolean, in Java's spelling or in that of older C++ clients.
    pub fn is_true(self) -> bool {
        self.raw.eq_ignore_ascii_case(b"true") || self.raw == b"1"
    }

    /// The value as a string, with anything that is not UTF-8 replaced.
    pub fn to_str(self) -> Cow<'a, str> {
        if self.encoding == Encoding::Binary || !self.raw.contains(&b'\\') {
            return str::from_utf8(self.raw)
                .map_or_else(|_| String::from_utf8_lossy(self.raw), Cow::Borrowed);
        }
        let mut decoded = Vec::with_capacity(self.raw.len());
        self.append_to(&mut decoded);
        Cow::Owned(String::from_utf8_lossy(&decoded).into_owned())
    }

    /// The most bytes that [`append_to`](Self::append_to) can write.
    pub fn max_len(self) -> usize {
        self.raw.len()
    }

    /// Appends the value's exact bytes. A backslash that starts no escape stands for itself.
    pub fn append_to(self, out: &mut impl BufMut) {
        let mut rest = self.raw;
        while self.encoding == Encoding::Json
            && let Some(at) = memchr::memchr(b'\\', rest)
        {
            out.put_slice(&rest[..at]);
            let (character, len) = unescape(&rest[at..]).unwrap_or(('\\', 1));
            out.put_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
            rest = &rest[at + len..];
        }
        out.put_slice(rest);
    }
}

/// The character that `escape` starts with, and how many bytes spell it.
fn unescape(escape: &[u8]) -> Option<(char, usize)> {
    let simple = match escape.get(1)? {
        b'u' => {
            let first = code_unit(escape)?;
            if let Some(character) = char::from_u32(first.into()) {
                return Some((character, 6));
            }
            let pair =
                code_unit(&escape[6..]).and_then(|low| char::decode_utf16([first, low]).next());
            return Some(match pair {
                Some(Ok(character)) => (character, 12),
                _ => (char::REPLACEMENT_CHARACTER, 6),
            });
        }
        b'b' => '\u{8}',
        b'f' => '\u{c}',
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        literal @ (b'"' | b'\\' | b'/') => char::from(*literal),
        _ => return None,
    };
    Some((simple, 2))
}

fn code_unit(escape: &[u8]) -> Option<u16> {
    let digits = escape.strip_prefix(b"\\u")?.get(..4)?;
    digits
        .iter()
        .try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16))
}

/// Appends `value` as the inside of a JSON string.
pub(super) fn append_escaped(mut value: &[u8], out: &mut impl BufMut) {
    while let Some(at) = value.iter().position(|&byte| byte < b' ' || byte == b'"' || byte == b'\\')
    {
        out.put_slice(&value[..at]);
        match value[at] {
            byte @ ..b' ' => {
                out.put_slice(b"\\u00");
                out.put_slice(&hex_pair(byte));
            }
            byte => out.put_slice(&[b'\\', byte]),
        }
        value = &value[at + 1..];
    }
    out.put_slice(value);
}

/// A byte as two upper-case hexadecimal digits.
pub(crate) fn hex_pair(byte: u8) -> [u8; 2] {
    [byte >> 4, byte & 15].map(|digit| b"0123456789ABCDEF"[usize::from(digit)])
}
