//! Requests to brokers and name servers, one at a time.

use std::time::Duration;

use gantry_client::{Client, Security, Tokio};
use gantry_core::client::calls::Call;
use gantry_core::client::{Address, Error, Reply};
use gantry_core::wire::FrameWriter;

/// Long enough for a busy broker to read from its disk.
const TIMEOUT: Duration = Duration::from_secs(30);

/// Connections that stay open until it is dropped.
pub(crate) struct Link(Client);

impl Link {
    pub(crate) fn new(security: Security) -> Self {
        Self(Client::from_parts::<Tokio>(Vec::new(), security))
    }

    pub(crate) async fn call(&mut self, to: &Address, call: impl Call) -> Result<Reply, Error> {
        self.0.call(to, TIMEOUT, call).await
    }
}

/// A request with these fields and this body.
pub(crate) fn plain(code: i32, fields: &[(&'static str, &str)], body: &[u8]) -> impl Call {
    (code, move |frame: FrameWriter| {
        fields.iter().fold(frame, |frame, (key, value)| frame.text(key, value)).end_with(body);
    })
}
