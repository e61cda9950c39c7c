//! Sums that stay right however the things that they count come to be dropped.

use std::cell::Cell;
use std::rc::Rc;

#[derive(Debug, Clone, Default)]
pub(super) struct Tally(Rc<Cell<usize>>);

/// Part of a tally, for as long as it lives.
#[derive(Debug)]
pub(super) struct Share {
    tally: Tally,
    amount: usize,
}

impl Tally {
    pub(super) fn sum(&self) -> usize {
        self.0.get()
    }

    pub(super) fn share(&self, amount: usize) -> Share {
        self.0.update(|sum| sum + amount);
        Share { tally: self.clone(), amount }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.tally.0.update(|sum| sum - self.amount);
    }
}
