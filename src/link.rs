//! Requests to brokers and name servers, one at a time.

use std::time::Duration;

use gantry_client::{Driver, now};
use gantry_core::client::calls::Call;
use gantry_core::client::{Address, CallEvent, Caller, Error, Reply};
use gantry_core::wire::FrameWriter;

/// Long enough for a busy broker to read from its disk.
const TIMEOUT: Duration = Duration::from_secs(30);

/// Connections that stay open until it is dropped.
pub(crate) struct Link(Driver<Caller<()>>);

impl Link {
    pub(crate) fn new(driver: Driver<Caller<()>>) -> Self {
        Self(driver)
    }

    pub(crate) async fn call(&mut self, to: &Address, call: impl Call) -> Result<Reply, Error> {
        self.0.machine.call(now(), to, TIMEOUT, (), call);
        loop {
            if let CallEvent::Answered { result, .. } = self.0.next_event().await {
                return result;
            }
        }
    }
}

/// A request with these fields and this body.
pub(crate) fn plain(code: i32, fields: &[(&'static str, &str)], body: &[u8]) -> impl Call {
    (code, move |frame: FrameWriter| {
        fields.iter().fold(frame, |frame, (key, value)| frame.text(key, value)).end_with(body);
    })
}
