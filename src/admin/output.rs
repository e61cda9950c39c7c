//! The API's JSON as tables and lines. Whatever came from a client cannot act on the terminal.

use std::fmt::Write as _;
use std::io::{self, ErrorKind, Write};

use anyhow::Context;
use bytesize::ByteSize;
use comfy_table::{Table, presets};
use serde_json::Value;

use super::time;
use crate::harmless::{append_harmless, steers_display};

/// A shell's code for a command that SIGPIPE ended.
const BROKEN_PIPE: i32 = 141;

const EXCERPT_CHARS: usize = 48;

/// A heading, and how to write an item under it.
pub(super) type Column = (&'static str, fn(&Value) -> String);

pub(super) fn print(text: &str) -> anyhow::Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => std::process::exit(BROKEN_PIPE),
        written => written.context("cannot write to standard output"),
    }
}

/// On one line. JSON lets some controls stand as they are, so those are escaped too.
pub(super) fn json(value: &Value) -> String {
    value.to_string().chars().fold(String::new(), |mut out, character| {
        match steers_display(character) {
            true => _ = write!(out, "\\u{:04x}", u32::from(character)),
            false => out.push(character),
        }
        out
    })
}

pub(super) fn table(list: &Value, columns: &[Column]) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(columns.iter().map(|(heading, _)| heading));
    table.add_rows(items(list).iter().map(|item| columns.iter().map(|(_, cell)| cell(item))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

/// One item, with a line for each column.
pub(super) fn facts(item: &Value, rows: &[Column]) -> String {
    let width = rows.iter().map(|(label, _)| label.len()).max().unwrap_or(0);
    let lines: Vec<_> =
        rows.iter().map(|(label, cell)| format!("{label:<width$}  {}", cell(item))).collect();
    lines.join("\n")
}

pub(super) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn sum(list: &Value, field: &str) -> u64 {
    items(list).iter().filter_map(|item| item[field].as_u64()).sum()
}

pub(super) fn harmless(text: &str) -> String {
    let mut out = Vec::new();
    append_harmless(text.as_bytes(), &mut out);
    String::from_utf8_lossy(&out).into()
}

pub(super) fn text(value: &Value) -> String {
    let text = match value {
        Value::Null => String::new(),
        Value::Bool(yes) => if *yes { "yes" } else { "no" }.into(),
        Value::Number(number) => number.to_string(),
        Value::String(text) => harmless(text),
        Value::Array(values) => values.iter().map(text).collect::<Vec<_>>().join(", "),
        Value::Object(fields) => {
            let pairs =
                fields.iter().map(|(name, value)| format!("{}={}", harmless(name), text(value)));
            pairs.collect::<Vec<_>>().join(", ")
        }
    };
    if text.is_empty() { "-".into() } else { text }
}

pub(super) fn size(bytes: &Value) -> String {
    ByteSize(bytes.as_u64().unwrap_or(0)).to_string()
}

pub(super) fn moment(ms: &Value) -> String {
    ms.as_i64().map_or("-".into(), time::show)
}

/// In its two largest units.
pub(super) fn age(ms: &Value) -> String {
    match ms.as_u64().unwrap_or(0) / 1000 {
        0 => "-".into(),
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        seconds @ ..86_400 => format!("{}h {}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d {}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

/// The start of a message's body.
pub(super) fn excerpt(message: &Value) -> String {
    if message["body_encoding"] == "base64" {
        return format!("({} of binary)", size(&message["stored_bytes"]));
    }
    let body = text(&message["body"]);
    match body.char_indices().nth(EXCERPT_CHARS) {
        Some((end, _)) => format!("{}...", &body[..end]),
        None => body,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn json_holds_no_control_and_says_the_same() {
        let value = json!({ "a\u{9b}": "订单\x1b[2J\u{7f}\u{202e}\n" });
        let line = json(&value);
        assert_eq!(line, r#"{"a\u009b":"订单\u001b[2J\u007f\u202e\n"}"#);
        assert_eq!(serde_json::from_str::<Value>(&line).unwrap(), value);
    }
}
