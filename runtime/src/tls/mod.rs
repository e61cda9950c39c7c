//! TLS on the ports that also serve cleartext. The core sees cleartext either way.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, RwLock, Weak};
use std::thread;
use std::time::Duration;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};

pub use self::client::{Trust, client_config};
pub use self::layer::Layer;
use crate::unpoisoned;

mod client;
mod layer;

/// How often the files are read again, to see whether they have changed.
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

/// Several times all the public authorities' certificates together.
const MAX_FILE_BYTES: u64 = 4 * 1024 * 1024;

/// A certificate and its key, each as a PEM file.
#[derive(Debug, Clone)]
pub struct Identity {
    /// The certificate, followed by any intermediate ones.
    pub certificate: PathBuf,
    /// Its private key, unencrypted.
    pub key: PathBuf,
}

/// What a broker asks of TLS. By default it offers a self-signed certificate, and allows cleartext.
#[derive(Debug, Clone, Default)]
pub struct Settings {
    /// The broker's own certificate.
    pub identity: Option<Identity>,
    /// The authorities, one of which must have signed each client's certificate. Requires TLS.
    pub client_ca: Option<PathBuf>,
    /// Whether cleartext is refused.
    pub required: bool,
}

/// Certificates or keys that cannot be used. The message names the file and never quotes it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unusable(String);

/// A broker's certificates, which follow their files for as long as a clone of this lives.
#[derive(Debug, Clone)]
pub struct Tls(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    settings: Settings,
    configs: RwLock<Configs>,
}

#[derive(Debug)]
struct Configs {
    server: Arc<ServerConfig>,
    /// For dialling other nodes, unless that is done in cleartext.
    peer: Option<Arc<ClientConfig>>,
}

impl Tls {
    /// Reads the files, and starts watching them.
    pub fn new(settings: Settings) -> Result<Self, Unusable> {
        let contents = settings.contents();
        let configs = RwLock::new(settings.configs()?);
        let shared = Arc::new(Shared { settings, configs });
        if !contents.is_empty() {
            let watched = Arc::downgrade(&shared);
            let watcher = thread::Builder::new().name("gantry-tls".into());
            watcher
                .spawn(move || follow(&watched, contents))
                .map_err(|error| Unusable(format!("cannot watch the certificates: {error}")))?;
        }
        Ok(Self(shared))
    }

    /// What a handshake that starts now should use. It offers `h2` by ALPN.
    pub fn server_config(&self) -> Arc<ServerConfig> {
        unpoisoned(self.0.configs.read()).server.clone()
    }

    fn peer_config(&self) -> Option<Arc<ClientConfig>> {
        unpoisoned(self.0.configs.read()).peer.clone()
    }

    /// Whether cleartext is refused.
    pub fn is_required(&self) -> bool {
        self.0.settings.required || self.0.settings.client_ca.is_some()
    }

    /// What it was made from.
    pub fn settings(&self) -> &Settings {
        &self.0.settings
    }
}

/// Comparing contents also notices a swapped symbolic link, and a copy that kept its time.
fn follow(shared: &Weak<Shared>, mut known: Vec<Option<Vec<u8>>>) {
    loop {
        thread::sleep(RELOAD_INTERVAL);
        let Some(shared) = shared.upgrade() else { return };
        let contents = shared.settings.contents();
        if contents == known {
            continue;
        }
        known = contents;
        match shared.settings.configs() {
            Ok(configs) => {
                *unpoisoned(shared.configs.write()) = configs;
                tracing::info!("reloaded the certificates");
            }
            Err(error) => tracing::warn!("keeping the old certificates: {error}"),
        }
    }
}

impl Settings {
    fn contents(&self) -> Vec<Option<Vec<u8>>> {
        let own = self.identity.iter().flat_map(|it| [&it.certificate, &it.key]);
        own.chain(&self.client_ca).map(|path| read(path).ok()).collect()
    }

    /// Nodes are each other's clients, so the clients' authorities have signed their certificates.
    fn configs(&self) -> Result<Configs, Unusable> {
        let trust = self.client_ca.as_deref().map_or(Trust::Anyone, Trust::Authorities);
        let encrypts = self.required || self.identity.is_some() || self.client_ca.is_some();
        let peer = encrypts.then(|| client_config(trust, self.identity.as_ref()));
        Ok(Configs { server: self.server_config()?, peer: peer.transpose()? })
    }

    fn server_config(&self) -> Result<Arc<ServerConfig>, Unusable> {
        let builder = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("ring has both versions");
        let builder = match &self.client_ca {
            Some(path) => {
                let verifier =
                    WebPkiClientVerifier::builder_with_provider(authorities(path)?, provider())
                        .build();
                builder.with_client_cert_verifier(verifier.map_err(|it| unusable(path, it))?)
            }
            None => builder.with_no_client_auth(),
        };
        let mut config = match &self.identity {
            Some(identity) => identity.use_in(|chain, key| builder.with_single_cert(chain, key))?,
            None => {
                let (chain, key) = self_signed()?;
                builder.with_single_cert(chain, key).map_err(unmade)?
            }
        };
        // Remoting clients name no protocol, and so are not affected.
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(Arc::new(config))
    }
}

#[expect(deprecated, reason = "it lacks post-quantum key exchange, and builds in seconds")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

type Chain = Vec<CertificateDer<'static>>;

impl Identity {
    fn use_in<T>(
        &self,
        build: impl FnOnce(Chain, PrivateKeyDer<'static>) -> Result<T, rustls::Error>,
    ) -> Result<T, Unusable> {
        let chain = certificates(&self.certificate)?;
        let key = PrivateKeyDer::from_pem_slice(&read(&self.key)?)
            .map_err(|_| unusable(&self.key, "it holds no unencrypted private key as PEM"))?;
        build(chain, key).map_err(|error| {
            unusable(&self.key, format!("with {}, {error}", self.certificate.display()))
        })
    }
}

fn self_signed() -> Result<(Chain, PrivateKeyDer<'static>), Unusable> {
    let key = rcgen::KeyPair::generate().map_err(unmade)?;
    let mut params = rcgen::CertificateParams::new(["localhost".into()]).map_err(unmade)?;
    params.distinguished_name.push(rcgen::DnType::CommonName, "Gantry, self-signed");
    let certificate = params.self_signed(&key).map_err(unmade)?;
    Ok((vec![certificate.into()], PrivateKeyDer::Pkcs8(key.serialize_der().into())))
}

fn authorities(path: &Path) -> Result<Arc<RootCertStore>, Unusable> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(path)? {
        roots.add(certificate).map_err(|error| unusable(path, error))?;
    }
    Ok(Arc::new(roots))
}

fn certificates(path: &Path) -> Result<Chain, Unusable> {
    let chain = CertificateDer::pem_slice_iter(&read(path)?).collect::<Result<Chain, _>>();
    let chain = chain.map_err(|_| unusable(path, "its PEM is malformed or cut short"))?;
    if chain.is_empty() { Err(unusable(path, "it holds no certificate as PEM")) } else { Ok(chain) }
}

/// The file without a byte-order mark, and without the indentation that pasting leaves.
fn read(path: &Path) -> Result<Vec<u8>, Unusable> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| unusable(path, error))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(unusable(path, "it is larger than 4 MiB"));
    }
    let text = String::from_utf8_lossy(&bytes).replace('\u{feff}', "");
    Ok(text.split(['\r', '\n']).flat_map(|line| [line.trim(), "\n"]).collect::<String>().into())
}

fn unusable(path: &Path, problem: impl std::fmt::Display) -> Unusable {
    Unusable(format!("cannot use {} for TLS: {problem}", path.display()))
}

fn unmade(problem: impl std::fmt::Display) -> Unusable {
    Unusable(format!("cannot make a certificate: {problem}"))
}
