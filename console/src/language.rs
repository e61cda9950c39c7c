//! The languages in which findings and histories are told.

use std::time::Duration;

use serde::Deserialize;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
pub(crate) enum Language {
    #[default]
    #[serde(rename = "en")]
    English,
    #[serde(rename = "zh")]
    Chinese,
}

/// Formats the English sentence or the Chinese one.
macro_rules! say {
    ($language:expr, $english:literal, $chinese:literal $(,)?) => {
        match $language {
            $crate::language::Language::English => std::fmt::format(format_args!($english)),
            $crate::language::Language::Chinese => std::fmt::format(format_args!($chinese)),
        }
    };
}
pub(crate) use say;

impl Language {
    /// In the largest unit of which there are two.
    pub(crate) fn span(self, ms: i64) -> String {
        let seconds = Duration::from_millis(ms.max(0) as u64).as_secs();
        let units = [(86_400, "days", "天"), (3600, "h", "小时"), (60, "min", "分钟")];
        let unit = units.into_iter().find(|(length, ..)| seconds >= 2 * length);
        let (length, english, chinese) = unit.unwrap_or((1, "s", "秒"));
        let count = seconds / length;
        say!(self, "{count} {english}", "{count} {chinese}")
    }

    /// The first few of some names.
    pub(crate) fn list(self, names: &[String]) -> String {
        const SHOWN: usize = 5;
        let (first, more) =
            (names[..names.len().min(SHOWN)].join(", "), names.len().saturating_sub(SHOWN));
        if more == 0 {
            first
        } else {
            say!(self, "{first} and {more} more", "{first} 及另外 {more} 个")
        }
    }
}
