//! How client commands are told where to connect, and as whom.

use std::env;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{anyhow, bail};
use clap::builder::BoolishValueParser;
use gantry_client::rustls::ClientConfig;
use gantry_client::{Client, Security, Tokio, block_on};
use gantry_core::access::{ADMINISTRATOR, Credentials, Secret};
use gantry_core::client::{Address, Error, Reply, parse_addresses};
use gantry_core::wire::FrameWriter;
use gantry_core::wire::code::{reply, request};
use gantry_runtime::tls::{self, Identity, Trust};

use crate::secret;

/// Longer than a node waits for a leader.
const CALL_TIMEOUT: Duration = Duration::from_secs(8);

const SECURITY: &str = "Security";

/// The `-n` option, and those for credentials and TLS.
#[derive(Debug, clap::Args)]
pub(crate) struct NameServers {
    /// The name server, or several separated by ";"
    #[arg(
        short = 'n',
        long = "namesrv",
        value_name = "HOST:PORT",
        env = "NAMESRV_ADDR",
        default_value = "127.0.0.1:9876",
        value_parser = parse_addresses
    )]
    // The full path keeps clap from taking this for a repeated option.
    pub(crate) addresses: std::vec::Vec<Address>,

    /// The user to act as. By default admin, if there is a secret
    #[arg(long, env = "GANTRY_ACCESS_KEY", help_heading = SECURITY, value_name = "USER")]
    access_key: Option<String>,

    /// A file with the user's secret. Without one, GANTRY_SECRET_KEY is the secret
    #[arg(long, env = "GANTRY_SECRET_FILE", help_heading = SECURITY, value_name = "FILE")]
    secret_file: Option<PathBuf>,

    /// What that file held, since a pipe can be read only once.
    #[arg(skip)]
    secret: OnceLock<Secret>,

    /// Use TLS, and believe the authorities in this PEM file
    #[arg(long, env = "GANTRY_TLS_CA", help_heading = SECURITY, value_name = "FILE")]
    tls_ca: Option<PathBuf>,

    /// Use TLS, and believe any certificate, unless --tls-ca is given
    #[arg(long, env = "GANTRY_TLS_INSECURE", help_heading = SECURITY)]
    #[arg(value_parser = BoolishValueParser::new())]
    tls_insecure: bool,

    /// A certificate to show the broker, as PEM
    #[arg(long, env = "GANTRY_CLIENT_CERT", help_heading = SECURITY, value_name = "FILE")]
    client_cert: Option<PathBuf>,

    /// That certificate's private key, as PEM
    #[arg(long, env = "GANTRY_CLIENT_KEY", help_heading = SECURITY, value_name = "FILE")]
    client_key: Option<PathBuf>,
}

impl NameServers {
    /// Makes one request of the first name server that answers, and fails unless it succeeds.
    pub(crate) fn call(&self, code: i32, write: impl Fn(FrameWriter)) -> anyhow::Result<Reply> {
        self.call_any(&self.addresses, code, write)
    }

    /// The same, of the first broker name that answers.
    pub(crate) fn call_broker(
        &self,
        code: i32,
        write: impl Fn(FrameWriter),
    ) -> anyhow::Result<Reply> {
        let brokers = self.call(request::CLUSTER_INFO, |frame| frame.end())?.brokers()?;
        let masters = brokers.iter().filter_map(|broker| broker.master());
        self.call_any(&masters.map(Into::into).collect::<Vec<_>>(), code, write)
    }

    /// The same, of the first of these servers that answers.
    pub(crate) fn call_any(
        &self,
        addresses: &[Address],
        code: i32,
        write: impl Fn(FrameWriter),
    ) -> anyhow::Result<Reply> {
        let mut failure = Error::Invalid("no server is known".into());
        for address in addresses {
            let client = self.client()?;
            let call = client.call(address, CALL_TIMEOUT, (code, &write));
            let result = block_on(async { anyhow::Ok(call.await) })?;
            match result {
                Ok(reply) => return reply.success().map(|()| reply).map_err(|it| self.explain(it)),
                Err(error) => failure = error,
            }
        }
        Err(self.explain(failure))
    }

    /// A client that signs and encrypts as the options say.
    pub(crate) fn client(&self) -> anyhow::Result<Client> {
        Ok(Client::from_parts::<Tokio>(self.addresses.clone(), self.security()?))
    }

    pub(crate) fn security(&self) -> anyhow::Result<Security> {
        Ok(Security { credentials: self.credentials()?, tls: self.tls_config()? })
    }

    pub(crate) fn credentials(&self) -> anyhow::Result<Option<Credentials>> {
        let secret = match (&self.secret_file, env::var("GANTRY_SECRET_KEY")) {
            (Some(path), _) => match self.secret.get() {
                Some(secret) => secret.clone(),
                None => secret::read(path).inspect(|it| _ = self.secret.set(it.clone()))?,
            },
            (None, Ok(secret)) if !secret.trim().is_empty() => secret.trim().into(),
            _ if self.user().is_none() => return Ok(None),
            _ => bail!("--access-key needs a secret, in --secret-file or GANTRY_SECRET_KEY"),
        };
        Ok(Some(Credentials { user: self.user().unwrap_or(ADMINISTRATOR).into(), secret }))
    }

    pub(crate) fn tls_config(&self) -> anyhow::Result<Option<Arc<ClientConfig>>> {
        let identity = match (self.client_cert.clone(), self.client_key.clone()) {
            (Some(certificate), Some(key)) => Some(Identity { certificate, key }),
            (None, None) => None,
            _ => bail!("--client-cert and --client-key must be given together"),
        };
        let trust = match &self.tls_ca {
            Some(path) => Trust::Authorities(path),
            None if self.tls_insecure => Trust::Anyone,
            None if identity.is_none() => return Ok(None),
            None => bail!("--client-cert needs --tls-ca or --tls-insecure"),
        };
        Ok(Some(tls::client_config(trust, identity.as_ref())?))
    }

    fn user(&self) -> Option<&str> {
        self.access_key.as_deref().map(str::trim).filter(|user| !user.is_empty())
    }

    /// The error, with what to do about it where that is plain.
    pub(crate) fn explain(&self, error: Error) -> anyhow::Error {
        match &error {
            Error::Refused { code: reply::NO_PERMISSION, remark }
                if remark.contains("needs credentials") =>
            {
                anyhow!("{error}; give --access-key USER and --secret-file FILE")
            }
            Error::ConnectionLost { address, .. }
                if self.addresses.contains(address)
                    && self.tls_ca.is_none()
                    && !self.tls_insecure =>
            {
                anyhow!("{error}; if the server requires TLS, give --tls-ca FILE")
            }
            // The server is there.
            Error::Unreachable { cause, .. } if cause.contains("certificate") => error.into(),
            Error::Unreachable { address, .. } if self.addresses.contains(address) => {
                anyhow!("{error}; start `gantry serve`, or name another server with -n HOST:PORT")
            }
            _ => error.into(),
        }
    }
}
