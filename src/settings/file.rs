//! The configuration file: flat TOML, whose keys are the flags' names, or else RocketMQ's own.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, anyhow};
use clap::error::ContextKind;
use toml::de::{DeTable, DeValue};

use super::broker_conf;
use super::layers::{check, declared};

/// Each value as it would be typed, by its flag's name. All are known and valid.
pub(super) type Values = BTreeMap<String, String>;

/// What a file says.
#[derive(Debug, Default)]
pub(super) struct Contents {
    pub(super) values: Values,
    /// For its owner, each to follow the file's name.
    pub(super) notes: Vec<String>,
    pub(super) demands: Vec<Demand>,
}

/// A setting without which the broker would do less than the file promises.
#[derive(Debug)]
pub(super) struct Demand {
    pub(super) setting: &'static str,
    /// To follow the file's name.
    pub(super) complaint: String,
}

pub(super) fn read(path: &Path) -> anyhow::Result<Contents> {
    let name = path.display();
    let unreadable = || format!("cannot read the configuration file {name}");
    let bytes = crate::small_file::read(path).with_context(unreadable)?;
    let line_of = |offset| 1 + bytes.iter().take(offset).filter(|&&byte| byte == b'\n').count();
    let toml = str::from_utf8(&bytes).map(|text| {
        let values = parse(text).map_err(|(offset, problem)| (line_of(offset), problem))?;
        Ok(Contents { values, ..Contents::default() })
    });
    let ending = path.extension().unwrap_or_default();
    let may_be_rocketmqs = ["conf", "properties"].iter().any(|it| ending.eq_ignore_ascii_case(it));
    // Gantry's own may have any name.
    let contents = match toml {
        Ok(Ok(contents)) => Ok(contents),
        _ if may_be_rocketmqs => broker_conf::parse(&bytes),
        toml => toml.with_context(unreadable)?,
    };
    contents.map_err(|(line, problem)| anyhow!("{name} line {line}: {problem}"))
}

/// Fails with the first problem and its offset in `text`.
fn parse(text: &str) -> Result<Values, (usize, String)> {
    let table = DeTable::parse(text)
        .map_err(|error| (error.span().unwrap_or_default().start, error.message().to_owned()))?;
    let mut entries = Vec::from_iter(table.into_inner());
    entries.sort_by_key(|(key, _)| key.span().start);
    let mut values = Values::new();
    for (key, value) in entries {
        let at_key = |problem| (key.span().start, problem);
        let (name, value) = entry(key.get_ref(), value.get_ref()).map_err(at_key)?;
        if values.insert(name.clone(), value).is_some() {
            return Err(at_key(format!("{name} is set twice")));
        }
    }
    Ok(values)
}

fn entry(key: &str, value: &DeValue<'_>) -> Result<(String, String), String> {
    let name = key.to_lowercase().replace('_', "-");
    let text = match value {
        DeValue::String(text) => text.to_string(),
        DeValue::Boolean(flag) => flag.to_string(),
        DeValue::Float(number) => number.as_str().to_owned(),
        DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
            .map_err(|_| format!("the value of {key:?} is too large"))?
            .to_string(),
        DeValue::Table(_) => return Err(format!("{key:?} is a section, and the file has none")),
        DeValue::Array(items) if items.iter().all(|item| item.get_ref().is_str()) => {
            items.iter().filter_map(|item| item.get_ref().as_str()).collect::<Vec<_>>().join(",")
        }
        DeValue::Array(_) | DeValue::Datetime(_) => {
            return Err(format!(
                "{key:?} must be a string, a list of strings, a number, true or false"
            ));
        }
    };
    if !declared().get_arguments().any(|setting| setting.get_long() == Some(&name)) {
        return Err(match similar_setting(&name) {
            Some(similar) => format!("{key:?} is not a setting; did you mean {similar}?"),
            None => format!("{key:?} is not a setting; `gantry serve --help` lists them"),
        });
    }
    check(&name, text.as_ref()).map_err(|problem| format!("{name} {problem}"))?;
    Ok((name, text))
}

fn similar_setting(name: &str) -> Option<String> {
    let error = declared().try_get_matches_from([format!("--{name}")]).err()?;
    Some(error.get(ContextKind::SuggestedArg)?.to_string().trim_start_matches('-').to_owned())
}
