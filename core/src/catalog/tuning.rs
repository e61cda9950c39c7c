//! What operators have changed about the broker while it ran, under RocketMQ's names for it.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::BrokerId;
use crate::Config;
use crate::config::parse_duration;
use crate::operation::{Quoted, Refusal};
use crate::wire::code::perm;

/// The one setting that each broker name has for itself.
pub(crate) const PERMISSION_KEY: &str = "brokerPermission";

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Tuning {
    overrides: BTreeMap<String, Override>,
    /// The names that may not be both read and written.
    permissions: BTreeMap<BrokerId, u8>,
    /// The names that routes show as read-only. They still take sends, so producers leave unharmed.
    drained: BTreeSet<BrokerId>,
}

/// It holds only in a broker that was started with the value that it replaced. So whoever changes
/// that value later is not overruled.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Override {
    value: String,
    replaced: String,
}

/// A setting that can change while the broker runs.
struct Key {
    name: &'static str,
    get: fn(&Config) -> String,
    set: fn(&mut Config, &str) -> Result<(), &'static str>,
}

const KEYS: [Key; 8] = [
    Key {
        name: "fileReservedTime",
        get: |config| (config.retention.as_secs_f64() / 3600.0).to_string(),
        set: |config, text| {
            let hours = parsed::<u32>(text, "expected a whole number of hours");
            hours.map(|hours| config.retention = Duration::from_hours(hours.into()))
        },
    },
    Key {
        name: "maxMessageSize",
        get: |config| config.limits.message_bytes.to_string(),
        set: |config, text| {
            parsed(text, "expected a number of bytes").map(|it| config.limits.message_bytes = it)
        },
    },
    Key {
        name: "autoCreateTopicEnable",
        get: |config| config.auto_create_topics.to_string(),
        set: |config, text| switch(text).map(|on| config.auto_create_topics = on),
    },
    Key {
        name: "autoCreateSubscriptionGroup",
        get: |config| config.auto_create_groups.to_string(),
        set: |config, text| switch(text).map(|on| config.auto_create_groups = on),
    },
    Key {
        name: "messageDelayLevel",
        get: |config| {
            config.delivery.delay_levels.iter().map(level_text).collect::<Vec<_>>().join(" ")
        },
        set: |config, text| {
            let levels = text.split_whitespace().map(parse_duration).collect::<Result<_, _>>();
            levels.map(|levels| config.delivery.delay_levels = levels)
        },
    },
    Key {
        name: "transactionTimeOut",
        get: |config| config.delivery.transaction_timeout.as_millis().to_string(),
        set: |config, text| milliseconds(text).map(|it| config.delivery.transaction_timeout = it),
    },
    Key {
        name: "transactionCheckInterval",
        get: |config| config.delivery.transaction_check_interval.as_millis().to_string(),
        set: |config, text| {
            milliseconds(text).map(|it| config.delivery.transaction_check_interval = it)
        },
    },
    Key {
        name: "transactionCheckMax",
        get: |config| config.delivery.transaction_checks.to_string(),
        set: |config, text| {
            parsed(text, "expected a whole number")
                .map(|it| config.delivery.transaction_checks = it)
        },
    },
];

impl Tuning {
    /// The settings that can change, each with its value in `config`.
    pub(crate) fn values(config: &Config) -> impl Iterator<Item = (&'static str, String)> {
        KEYS.iter().map(|key| (key.name, (key.get)(config)))
    }

    /// The settings of a broker that was `started` with these.
    pub(crate) fn applied_to(&self, started: &Config) -> Config {
        let mut config = started.clone();
        for (key, Override { value, .. }) in self.in_force(started) {
            (key.set)(&mut config, value).expect("it was checked when it was set");
        }
        config
    }

    /// Says in the log what holds instead of the settings that the broker was started with.
    pub(crate) fn announce(&self, started: &Config) {
        for (key, Override { value, replaced }) in self.in_force(started) {
            tracing::info!(
                "{} is {value}, not {replaced}: updateBrokerConfig changed it",
                key.name
            );
        }
    }

    /// What requests to a broker name may do.
    #[inline]
    pub(crate) fn permission(&self, broker: BrokerId) -> u8 {
        self.permissions.get(&broker).copied().unwrap_or(perm::READ | perm::WRITE)
    }

    /// A topic's permission as routes show it.
    pub(crate) fn routed(&self, broker: BrokerId, of_topic: u8) -> u8 {
        let withheld = if self.drained.contains(&broker) { perm::WRITE } else { 0 };
        of_topic & (self.permission(broker) | perm::INHERIT) & !withheld
    }

    pub(crate) fn drain(&mut self, broker: BrokerId, drained: bool) {
        _ = if drained { self.drained.insert(broker) } else { self.drained.remove(&broker) };
    }

    pub(crate) fn set(
        &mut self,
        broker: BrokerId,
        name: &str,
        value: &str,
        started: &Config,
    ) -> Result<(), Refusal> {
        let invalid = |reason: &str| {
            Refusal::Invalid(format!("{name} cannot be {}: {reason}", Quoted(value)))
        };
        if name == PERMISSION_KEY {
            let permission = value.parse().ok().filter(|bits| *bits <= 7);
            let permission =
                permission.ok_or_else(|| invalid("expected 6, 4 (read), 2 (write) or 0"))?;
            self.permissions.insert(broker, permission);
            return Ok(());
        }
        let key = KEYS.iter().find(|key| key.name == name).ok_or_else(|| unknown(name))?;
        let mut config = started.clone();
        (key.set)(&mut config, value).map_err(invalid)?;
        config.validate().map_err(|error| invalid(&error.to_string()))?;
        let (value, replaced) = ((key.get)(&config), (key.get)(started));
        if value == replaced {
            self.overrides.remove(name);
        } else {
            self.overrides.insert(name.into(), Override { value, replaced });
        }
        Ok(())
    }

    fn in_force(&self, started: &Config) -> impl Iterator<Item = (&'static Key, &Override)> {
        let set = KEYS.iter().filter_map(|key| Some((key, self.overrides.get(key.name)?)));
        set.filter(|(key, it)| it.replaced == (key.get)(started))
    }
}

fn unknown(name: &str) -> Refusal {
    let names: Vec<_> = KEYS.iter().map(|key| key.name).chain([PERMISSION_KEY]).collect();
    let typed = name[..name.floor_char_boundary(64)].to_lowercase();
    let near = names.iter().find(|known| strsim::osa_distance(&known.to_lowercase(), &typed) <= 3);
    let hint = near.map_or_else(
        || format!("those that can are {}", names.join(", ")),
        |near| format!("did you mean {near}?"),
    );
    Refusal::Invalid(format!(
        "{} is no setting that can change while running; {hint}",
        Quoted(name)
    ))
}

fn parsed<T: FromStr>(text: &str, expected: &'static str) -> Result<T, &'static str> {
    text.parse().map_err(|_| expected)
}

fn switch(text: &str) -> Result<bool, &'static str> {
    parsed(&text.to_lowercase(), "expected true or false")
}

fn milliseconds(text: &str) -> Result<Duration, &'static str> {
    parsed::<u32>(text, "expected a number of milliseconds")
        .map(|ms| Duration::from_millis(ms.into()))
}

/// In one unit, as RocketMQ writes a delay level.
fn level_text(delay: &Duration) -> String {
    let units = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s")];
    let whole = units.into_iter().find(|(unit_ms, _)| delay.as_millis().is_multiple_of(*unit_ms));
    let (unit_ms, unit) = whole.unwrap_or((1, "ms"));
    format!("{}{unit}", delay.as_millis() / unit_ms)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_override_gives_way_to_a_new_setting_at_start() {
        let (mut tuning, started) = (Tuning::default(), Config::default());
        tuning.set(BrokerId(0), "fileReservedTime", "1", &started).unwrap();
        assert_eq!(tuning.applied_to(&started).retention, Duration::from_hours(1));
        let restarted = Config { retention: Duration::from_hours(500), ..started };
        assert_eq!(tuning.applied_to(&restarted).retention, Duration::from_hours(500));
    }

    #[test]
    fn every_value_shown_can_be_set() {
        let (mut tuning, started) = (Tuning::default(), Config::default());
        for (name, value) in Tuning::values(&started) {
            tuning.set(BrokerId(0), name, &value, &started).unwrap();
        }
        assert_eq!(tuning, Tuning::default());
    }
}
