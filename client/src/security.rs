//! How a client proves who it is, and keeps its connections private.

use std::io;
use std::sync::Arc;

use gantry_core::access::Credentials;
pub use rustls;

use rustls::ClientConfig;
use rustls::pki_types::ServerName;

/// By default, requests are unsigned and in cleartext.
#[derive(Debug, Clone, Default)]
pub struct Security {
    /// What every request is signed with.
    pub credentials: Option<Credentials>,
    /// With this, every connection uses TLS.
    pub tls: Option<Arc<ClientConfig>>,
}

/// The name that the certificate of a server at `host:port` must have.
pub fn server_name(address: &str) -> io::Result<ServerName<'static>> {
    gantry_core::client::host_of(address).to_owned().try_into().map_err(io::Error::other)
}
