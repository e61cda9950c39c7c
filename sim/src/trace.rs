//! A fingerprint of everything that happened in a run.

/// Folds in the time of every event and every byte sent or written.
#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct Trace(u64);

impl Trace {
    pub(crate) fn number(&mut self, number: u64) {
        // An odd multiplier makes each step a bijection, so one difference is never cancelled.
        self.0 = (self.0.rotate_left(23) ^ number).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }

    pub(crate) fn bytes(&mut self, bytes: &[u8]) {
        self.number((bytes.len() as u64) << 32 | u64::from(crc32fast::hash(bytes)));
    }

    pub(crate) fn hash(self) -> u64 {
        self.0
    }
}
