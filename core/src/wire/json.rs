//! The JSON header. It is on every request's path, so values stay where they are, escapes and all,
//! and are decoded only if someone asks for them.

use nom::bytes::complete::take_while1;
use nom::{IResult, Parser};

use super::frame::{Encoding, Frame, FrameError, Language};
use super::text::Text;

pub(super) fn parse_header<'a>(input: &'a [u8], frame: &mut Frame<'a>) -> Result<(), FrameError> {
    let mut has_code = false;
    let rest = members(input, |key, input| {
        if key == b"extFields" && input.starts_with(b"{") {
            return members(input, |key, input| {
                let (rest, value) = scalar(input)?;
                value.map_or(Ok(()), |value| frame.add_field(key, value))?;
                Ok(rest)
            });
        }
        if input.starts_with(b"{") || input.starts_with(b"[") {
            return skip_nested(input);
        }
        let (rest, value) = scalar(input)?;
        let Some(value) = value.map(|raw| Text::new(raw, Encoding::Json)) else { return Ok(rest) };
        let number = || value.number().ok_or(FrameError::MalformedHeader);
        match key {
            b"code" => (frame.head.code, has_code) = (number()?, true),
            b"flag" => frame.head.flag = number()?,
            b"opaque" => frame.head.opaque = number()?,
            b"version" => frame.head.version = number()?,
            b"language" => frame.head.language = value.to_str().parse().unwrap_or(Language::Other),
            b"remark" => frame.remark = Some(value),
            _ => {}
        }
        Ok(rest)
    })?;
    if has_code && rest.trim_ascii().is_empty() { Ok(()) } else { Err(FrameError::MalformedHeader) }
}

/// Walks an object. `value` gets each key and the input at its value, and returns what follows it.
#[inline]
fn members<'a>(
    input: &'a [u8],
    mut value: impl FnMut(&'a [u8], &'a [u8]) -> Result<&'a [u8], FrameError>,
) -> Result<&'a [u8], FrameError> {
    let mut input = punctuation(input, b'{')?;
    if let Ok(rest) = punctuation(input, b'}') {
        return Ok(rest);
    }
    loop {
        let (rest, key) = string_tail(punctuation(input, b'"')?)?;
        let rest = value(key, punctuation(rest, b':')?.trim_ascii_start())?;
        match punctuation(rest, b',') {
            Ok(rest) => input = rest,
            Err(_) => return punctuation(rest, b'}'),
        }
    }
}

#[inline]
fn punctuation(input: &[u8], expected: u8) -> Result<&[u8], FrameError> {
    match input {
        [first, rest @ ..] if *first == expected => Ok(rest),
        _ => input.trim_ascii_start().strip_prefix(&[expected]).ok_or(FrameError::MalformedHeader),
    }
}

/// A string's contents, or the text of a number or a boolean, which C++ clients send for strings.
/// `None` is `null`.
#[inline]
fn scalar(input: &[u8]) -> Result<(&[u8], Option<&[u8]>), FrameError> {
    if let Some(tail) = input.strip_prefix(b"\"") {
        return string_tail(tail).map(|(rest, text)| (rest, Some(text)));
    }
    let word: IResult<_, _, ()> =
        take_while1(|byte: u8| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte)).parse(input);
    let (rest, word) = word.map_err(|_| FrameError::MalformedHeader)?;
    Ok((rest, (word != b"null").then_some(word)))
}

/// Splits at the quote that ends a string whose opening quote is gone.
#[inline]
fn string_tail(input: &[u8]) -> Result<(&[u8], &[u8]), FrameError> {
    let mut from = 0;
    loop {
        let end = from + next_quote(&input[from..]).ok_or(FrameError::MalformedHeader)?;
        let backslashes = input[from..end].iter().rev().take_while(|&&byte| byte == b'\\').count();
        if backslashes % 2 == 0 {
            return Ok((&input[end + 1..], &input[..end]));
        }
        from = end + 1;
    }
}

/// Most strings of a header end within a few words, sooner than a vector search starts.
#[inline]
fn next_quote(input: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::from_ne_bytes([1; 8]);
    let mut at = 0;
    for word in input.as_chunks().0.iter().take(3) {
        // A quote becomes a zero byte, and the first of those is the lowest to borrow.
        let word = u64::from_le_bytes(*word) ^ (ONES * u64::from(b'"'));
        match word.wrapping_sub(ONES) & !word & (ONES << 7) {
            0 => at += 8,
            quotes => return Some(at + quotes.trailing_zeros() as usize / 8),
        }
    }
    Some(at + memchr::memchr(b'"', &input[at..])?)
}

/// Skips the object or array of a member that we do not know.
fn skip_nested(input: &[u8]) -> Result<&[u8], FrameError> {
    let mut values =
        serde_json::Deserializer::from_slice(input).into_iter::<serde::de::IgnoredAny>();
    match values.next() {
        Some(Ok(_)) => Ok(&input[values.byte_offset()..]),
        _ => Err(FrameError::MalformedHeader),
    }
}
