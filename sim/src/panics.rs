//! A failed assertion in the core is a finding like any other, to be reported and shrunk.

use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use crate::check::{Rule, Verdict};

thread_local! {
    /// Set while this thread simulates. It then takes the panic's message, which is not printed.
    static CAUGHT: RefCell<Option<String>> = const { RefCell::new(None) };
}

pub(crate) fn as_violation(simulate: impl FnOnce() -> Verdict) -> Verdict {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            CAUGHT.with_borrow_mut(|caught| match caught {
                Some(message) => *message = info.to_string().replace('\n', " "),
                None => usual(info),
            });
        }));
    });
    CAUGHT.set(Some(String::new()));
    let outcome = panic::catch_unwind(AssertUnwindSafe(simulate));
    let message = CAUGHT.take().unwrap_or_default();
    outcome.unwrap_or_else(|_| Err(Rule::StaysUp.broken(message)))
}
