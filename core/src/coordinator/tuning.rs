//! Changes of the broker's own settings, and of the name server's keys and values.

use std::sync::Arc;

use super::edits::{Editor, within};
use crate::catalog::Change;
use crate::operation::{Refusal, Tune};

const MAX_VALUE_BYTES: usize = 4096;

impl Editor<'_> {
    pub(super) fn tune(&mut self, tune: Tune) -> Result<(), Refusal> {
        let mut tuning = self.catalog.tuning().clone();
        match tune {
            Tune::Settings(broker, settings) => {
                for (name, value) in settings {
                    tuning.set(broker, &name, &value, &self.cx.started_config)?;
                }
            }
            Tune::Drain(broker, drained) => tuning.drain(broker, drained),
            Tune::Value(key, value) => return self.put_value(key, value),
        }
        if tuning != *self.catalog.tuning() {
            self.log(Change::Tune(Arc::new(tuning)));
        }
        Ok(())
    }

    fn put_value(&mut self, key: (String, String), value: Option<String>) -> Result<(), Refusal> {
        let current = self.catalog.values().get(&key);
        if current == value.as_ref() {
            return Ok(());
        }
        if key.0.len() + key.1.len() + value.as_ref().map_or(0, String::len) > MAX_VALUE_BYTES {
            let problem = format!("a key and its value are limited to {MAX_VALUE_BYTES} bytes");
            return Err(Refusal::Invalid(problem));
        }
        if current.is_none() {
            within(self.catalog.values().len(), self.cx.config.limits.topics, "keys")?;
        }
        self.log(Change::PutValue(key, value));
        Ok(())
    }
}
