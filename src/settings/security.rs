//! The settings that say who may come in, and over what.

use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{bail, ensure};
use clap::ArgAction;
use clap::builder::BoolishValueParser;
use gantry_core::access::Access;
use gantry_runtime::tls::{self, Identity, Tls};

use crate::secret;

const SECURITY: &str = "Security";

#[derive(Debug, clap::Args)]
pub(crate) struct Security {
    /// Holds the secret of the user admin, and turns access control on. Made if it is missing
    #[arg(long, help_heading = SECURITY, value_name = "FILE")]
    pub(crate) admin_secret_file: Option<PathBuf>,

    /// Let whoever can reach the ports send, consume and administer
    #[arg(long, help_heading = SECURITY)]
    #[arg(value_name = "BOOL", default_value = "false", default_missing_value = "true")]
    #[arg(action = ArgAction::Set, num_args = 0..=1, value_parser = BoolishValueParser::new())]
    allow_anonymous: bool,

    /// The certificate chain as PEM, reloaded when it changes. By default, a self-signed one
    #[arg(long, help_heading = SECURITY, value_name = "FILE")]
    tls_cert: Option<PathBuf>,

    /// The certificate's private key as PEM
    #[arg(long, help_heading = SECURITY, value_name = "FILE")]
    tls_key: Option<PathBuf>,

    /// Refuse cleartext connections
    #[arg(long, help_heading = SECURITY)]
    #[arg(value_name = "BOOL", default_value = "false", default_missing_value = "true")]
    #[arg(action = ArgAction::Set, num_args = 0..=1, value_parser = BoolishValueParser::new())]
    require_tls: bool,

    /// Require TLS with a client certificate from one of the authorities in this PEM file
    #[arg(long, help_heading = SECURITY, value_name = "FILE")]
    tls_client_ca: Option<PathBuf>,
}

impl Security {
    pub(super) fn access(&self, listen: IpAddr) -> anyhow::Result<Access> {
        ensure!(
            self.admin_secret_file.is_some()
                || self.allow_anonymous
                || listen.to_canonical().is_loopback(),
            "listening on {listen} would let whoever can reach it read and delete every message; \
             add --admin-secret-file FILE to ask clients for credentials (a missing file is made), \
             or --allow-anonymous if that network is trusted"
        );
        let admin_secret =
            self.admin_secret_file.as_deref().map(secret::read_or_make).transpose()?;
        Ok(Access { admin_secret, allow_anonymous: self.allow_anonymous })
    }

    pub(crate) fn tls(&self) -> anyhow::Result<Tls> {
        let identity = match (self.tls_cert.clone(), self.tls_key.clone()) {
            (Some(certificate), Some(key)) => Some(Identity { certificate, key }),
            (None, None) => None,
            _ => bail!("--tls-cert and --tls-key must be given together"),
        };
        identity.iter().for_each(|identity| secret::warn_unless_private(&identity.key));
        let (client_ca, required) = (self.tls_client_ca.clone(), self.require_tls);
        Ok(Tls::new(tls::Settings { identity, client_ca, required })?)
    }
}
