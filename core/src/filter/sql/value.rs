//! Values, and how two of different types are compared. The conversions are Java's.

use std::cmp::Ordering;
use std::ops::Neg;

/// Longer text is not read as a number, so that no comparison has to go through a long value.
const MAX_NUMBER_BYTES: usize = 128;

/// The zero of each script whose digits Java reads in whole numbers. One to nine follow it.
const ZEROS: [u32; 37] = [
    0x0030, 0x0660, 0x06f0, 0x07c0, 0x0966, 0x09e6, 0x0a66, 0x0ae6, 0x0b66, 0x0be6, 0x0c66, 0x0ce6,
    0x0d66, 0x0de6, 0x0e50, 0x0ed0, 0x0f20, 0x1040, 0x1090, 0x17e0, 0x1810, 0x1946, 0x19d0, 0x1a80,
    0x1a90, 0x1b50, 0x1bb0, 0x1c40, 0x1c50, 0xa620, 0xa8d0, 0xa900, 0xa9d0, 0xa9f0, 0xaa50, 0xabf0,
    0xff10,
];

#[derive(Debug, Clone, Copy)]
pub(super) enum Value<'a> {
    /// A missing property, or a condition that is unknown.
    Null,
    Boolean(bool),
    Number(Number),
    Text(&'a [u8]),
}

/// Text that is compared with a number has to fit that number's type.
#[derive(Debug, Clone, Copy)]
pub(super) enum Number {
    Int(i32),
    Long(i64),
    Double(f64),
}

/// A value cannot be converted. That ends the whole evaluation, and the message does not match.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Mismatch;

impl Value<'_> {
    pub(super) fn truth(self) -> Option<bool> {
        match self {
            Self::Boolean(truth) => Some(truth),
            _ => None,
        }
    }

    /// `None` is unknown. Which side is null, or text, makes a difference.
    pub(super) fn equals(self, other: Self) -> Result<Option<bool>, Mismatch> {
        Ok(Some(match (self, other) {
            (Self::Null, Self::Null) => true,
            (Self::Null, _) => return Ok(None),
            (Self::Text(left), Self::Text(right)) => left == right,
            (Self::Boolean(left), Self::Boolean(right)) => left == right,
            (Self::Text(text), Self::Boolean(truth)) => text.eq_ignore_ascii_case(b"true") == truth,
            (Self::Boolean(_), Self::Text(_)) => return Err(Mismatch),
            (_, Self::Null | Self::Boolean(_)) | (Self::Boolean(_), _) => false,
            _ => return Ok(self.compare(other)?.map(Ordering::is_eq)),
        }))
    }

    /// Compares as numbers. `None` is unknown.
    pub(super) fn compare(self, other: Self) -> Result<Option<Ordering>, Mismatch> {
        let double = Number::Double(0.0);
        let (left, right) = match (self, other) {
            (Self::Number(left), Self::Number(right)) => (left, right),
            (Self::Number(left), Self::Text(right)) => (left, left.read_alike(right)?),
            (Self::Text(left), Self::Number(right)) => (right.read_alike(left)?, right),
            (Self::Text(left), Self::Text(right)) => {
                (double.read_alike(left)?, double.read_alike(right)?)
            }
            _ => return Ok(None),
        };
        Ok(Some(left.compare(right)))
    }
}

impl From<Option<bool>> for Value<'_> {
    fn from(truth: Option<bool>) -> Self {
        truth.map_or(Self::Null, Self::Boolean)
    }
}

impl Number {
    /// The narrowest type that holds it, with or without an `L`.
    pub(super) fn integer_literal(digits: &str) -> Option<Self> {
        let long: i64 = digits.parse().ok()?;
        Some(long.try_into().map_or(Self::Long(long), Self::Int))
    }

    pub(super) fn decimal_literal(text: &str) -> Option<Self> {
        text.parse().ok().filter(|double: &f64| double.is_finite()).map(Self::Double)
    }

    /// As in Java, NaN is above everything, and -0.0 is below 0.0.
    pub(super) fn compare(self, other: Self) -> Ordering {
        match (self.whole(), other.whole()) {
            (Some(left), Some(right)) => left.cmp(&right),
            _ => self.double().total_cmp(&other.double()),
        }
    }

    fn whole(self) -> Option<i64> {
        match self {
            Self::Int(int) => Some(int.into()),
            Self::Long(long) => Some(long),
            Self::Double(_) => None,
        }
    }

    fn double(self) -> f64 {
        match self {
            Self::Int(int) => int.into(),
            Self::Long(long) => long as f64,
            Self::Double(double) => double,
        }
    }

    /// Reads `text` as a number of the same type as this one.
    fn read_alike(self, text: &[u8]) -> Result<Self, Mismatch> {
        if text.len() > MAX_NUMBER_BYTES {
            return Err(Mismatch);
        }
        let text = str::from_utf8(text).or(Err(Mismatch))?;
        match self {
            Self::Int(_) => read_whole(text).and_then(|long| long.try_into().ok()).map(Self::Int),
            Self::Long(_) => read_whole(text).map(Self::Long),
            Self::Double(_) => read_double(text).map(Self::Double),
        }
        .ok_or(Mismatch)
    }
}

/// Only literals are negated, and none of those is its type's minimum.
impl Neg for Number {
    type Output = Self;

    fn neg(self) -> Self {
        match self {
            Self::Int(int) => Self::Int(-int),
            Self::Long(long) => Self::Long(-long),
            Self::Double(double) => Self::Double(-double),
        }
    }
}

fn read_whole(text: &str) -> Option<i64> {
    let sign = if text.starts_with('-') { -1 } else { 1 };
    let digits = Some(unsigned(text)).filter(|digits| !digits.is_empty())?;
    digits.chars().map(u32::from).try_fold(0i64, |sum, code| {
        let zero = ZEROS.iter().find(|&&zero| (zero..zero + 10).contains(&code))?;
        sum.checked_mul(10)?.checked_add(sign * i64::from(code - zero))
    })
}

fn read_double(text: &str) -> Option<f64> {
    let text = text.trim_matches(|c| c <= ' ');
    match unsigned(text) {
        "NaN" => Some(f64::NAN.abs()),
        "Infinity" => text.parse().ok(),
        // Rust has more spellings of those two.
        digits if digits.starts_with(char::is_alphabetic) => None,
        _ => text.strip_suffix(['d', 'D', 'f', 'F']).unwrap_or(text).parse().ok(),
    }
}

fn unsigned(text: &str) -> &str {
    text.strip_prefix(['+', '-']).unwrap_or(text)
}
