//! Random expressions, sound and broken, and properties that often meet their conditions.

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use crate::wire::properties;

// Each list is split at `|`.
const NAMES: &str = "TAGS|TAGS|TAGS|a|a|b|n|n|A|$x_1|inn";
const TEXTS: &str = "a|a|b|b|ab|ba|aba|A||it's|'|支付|付|true|1|2|1.5| a|--|/*|plumless|buckeroo";
const NUMBERS: &str = "0|1|1|2|2|3|10|2L|7l|2147483647|2147483648|9007199254740993|\
    9223372036854775807|1.0|1.5|2.|.5|1e1|15E-1|2.5e+0|01.5|1e308|4.9e-324|9007199254740992.0";
const NUMERIC_VALUES: &str = "0|1|1|2|2|3|-1|-2|10|+2|007|-0|1.5|2.0|-1.5|-0.0|.5|2.|1e1|1E400|\
    2147483647|2147483648|-2147483648|-2147483649|9007199254740993|9223372036854775807|\
    9223372036854775808|-9223372036854775808";
const ODD_VALUES: &str = "true|TRUE|tRue|false|yes|true | 1|1 |\t1.5\n|1.5f|2D|2L|1ff|NaN|-NaN|\
    nan|NaNd|Infinity|-Infinity|+Infinity|infinity|inf|Infinityf|+|-|.|+-1|e1|1e|1e+|1_0|1,5|0x10|\
    ２|-１0|٣|२.5|𝟐|²|\u{a0}1.5|1e-400|1\u{1}2";
const BLANKS: &str = "||  |\t|\n|\r\n|\x0c|/**/|/* a ** ' */|-- a'\n|--\r";
const STRAYS: &str = "(|)|,|'|''|\"|=|<|>|!=|&&|-|--|+|*|/|/*|*/|.|;|\\|0|1|e|L|_|é|ı|ſ|\u{212a}|\
    ＇|\u{a0}|\u{feff}|\0|\x0b| NOT | AND | OR | IN | IS | NULL | LIKE | BETWEEN |1e999|\
    9223372036854775808";

pub(super) struct Generator(Xoshiro256PlusPlus);

impl Generator {
    pub(super) fn new(seed: u64) -> Self {
        Self(SeedableRng::seed_from_u64(seed))
    }

    pub(super) fn expression(&mut self) -> String {
        let depth = self.0.random_range(0..4);
        let mut text = String::new();
        for piece in self.condition(depth).split_inclusive(' ') {
            match piece.strip_suffix(' ') {
                Some(word) if self.0.random_ratio(1, 20) => text.extend([word, self.pick(BLANKS)]),
                _ if self.0.random_ratio(1, 20) => text += &piece.to_lowercase(),
                _ => text += piece,
            }
        }
        while self.0.random_ratio(1, 5) {
            let start = text.floor_char_boundary(self.0.random_range(0..=text.len() + 2));
            let end = text.floor_char_boundary(start + self.0.random_range(0..3));
            let stray = if self.0.random() { self.pick(STRAYS) } else { "" };
            text.replace_range(start..end, stray);
        }
        text
    }

    /// In wire form.
    pub(super) fn properties(&mut self) -> Vec<u8> {
        let mut wire = Vec::new();
        for (name, usual) in [
            ("a", TEXTS),
            ("n", NUMERIC_VALUES),
            ("TAGS", TEXTS),
            ("b", NUMERIC_VALUES),
            ("$x_1", ODD_VALUES),
            ("inn", ODD_VALUES),
        ] {
            let values = match self.0.random_range(0..10) {
                0 | 1 => continue,
                2 => ODD_VALUES,
                3 => NUMERIC_VALUES,
                _ => usual,
            };
            properties::put(&mut wire, name, self.pick(values));
        }
        wire
    }

    fn condition(&mut self, depth: u8) -> String {
        let Some(depth) = depth.checked_sub(1) else { return self.comparison(0) };
        match self.0.random_range(0..8) {
            0 => format!("NOT ({})", self.condition(depth)),
            1 => format!("({})", self.condition(depth)),
            2 | 3 => self.comparison(depth),
            _ => {
                let (left, right) = (self.condition(depth), self.condition(depth));
                format!("{left} {} {right}", self.pick("AND|OR"))
            }
        }
    }

    fn comparison(&mut self, depth: u8) -> String {
        let (left, not) = (self.operand(depth, Self::name), self.pick("||NOT "));
        match self.0.random_range(0..16) {
            0..3 => format!("{left} {} {}", self.pick("=|=|<>"), self.operand(depth, Self::text)),
            3..7 => {
                let operator = self.pick("=|<>|<|<=|>|>=");
                format!("{left} {operator} {}", self.operand(depth, Self::number))
            }
            7 => format!("{left} {} {}", self.pick("=|<>|<|>="), self.operand(depth, Self::name)),
            8 => format!("{left} {} {}", self.pick("=|<>"), self.pick("TRUE|FALSE")),
            9 => format!("{left} IS {not}NULL"),
            10 => {
                let (low, high) = (self.operand(depth, Self::number), self.number());
                format!("{left} {not}BETWEEN {low} AND {high}")
            }
            11 | 12 => {
                let texts: Vec<_> = (0..self.0.random_range(1..7)).map(|_| self.text()).collect();
                format!("{left} {not}IN ({})", texts.join(", "))
            }
            13 | 14 => {
                format!("{left} {not}{} {}", self.pick("CONTAINS|STARTSWITH|ENDSWITH"), self.text())
            }
            _ => left,
        }
    }

    /// Mostly what is `usual` in its place.
    fn operand(&mut self, depth: u8, usual: fn(&mut Self) -> String) -> String {
        match self.0.random_range(0..32) {
            0 => self.name(),
            1 => self.text(),
            2 => self.number(),
            3 => self.pick("TRUE|FALSE|NULL").into(),
            4 | 5 => format!("{}{}", self.pick("-|+|NOT "), self.operand(depth, usual)),
            6 => format!("({})", self.operand(depth, usual)),
            7..12 if depth > 0 => format!("{}({})", self.pick("||-"), self.condition(depth - 1)),
            12 if depth > 0 => self.comparison(depth - 1),
            _ => usual(self),
        }
    }

    fn name(&mut self) -> String {
        self.pick(NAMES).into()
    }

    fn text(&mut self) -> String {
        format!("'{}'", self.pick(TEXTS).replace('\'', "''"))
    }

    fn number(&mut self) -> String {
        format!("{}{}", self.pick("||||-"), self.pick(NUMBERS))
    }

    fn pick(&mut self, list: &'static str) -> &'static str {
        list.split('|').collect::<Vec<_>>().choose(&mut self.0).expect("a split is never empty")
    }
}
