//! A blocking client of the HTTP API.

use std::error::Error;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use gantry_client::{Security, server_name};
use gantry_core::operator::ProblemKind;
use http_body_util::{BodyExt, Limited};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::{Request, header};
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(120);

/// Far less than the server lets a connection idle, so that no request races its close.
const REUSE_FOR: Duration = Duration::from_secs(5);

/// The largest body, decompressed and with every byte escaped.
const MAX_REPLY_BYTES: usize = 400 << 20;

type Fallible<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// Why a call gave nothing. A server that cannot be reached is [`ProblemKind::Unavailable`].
#[derive(Debug, Clone, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    /// What kind of reason it is.
    #[serde(rename = "error")]
    pub kind: ProblemKind,
    /// The reason, for people.
    pub message: String,
}

/// Calls one server.
#[derive(Debug)]
pub struct Client {
    address: String,
    security: Security,
    link: Option<Link>,
    runtime: tokio::runtime::Runtime,
}

#[derive(Debug)]
struct Link {
    sender: SendRequest<String>,
    /// The server answers to its address, whatever it is called.
    host: String,
    opened: Instant,
}

impl Client {
    /// A client of the server at `HOST:PORT`. It connects when it is first used.
    pub fn new(address: String, security: Security) -> std::io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { address, security, link: None, runtime })
    }

    /// Calls a route, given as what follows `/api/v1`. A `body` of `null` is none.
    pub fn call(&mut self, method: &str, route: &str, body: &Value) -> Result<Value, Failure> {
        let Self { address, security, link, runtime } = self;
        let failed = |doing: &str, cause: Box<dyn Error + Send + Sync>| Failure {
            kind: ProblemKind::Unavailable,
            message: format!("{doing} the HTTP API at {address}: {cause}"),
        };
        runtime.block_on(async {
            let mut open = match link.take().filter(|link| link.opened.elapsed() < REUSE_FOR) {
                Some(open) => open,
                None => {
                    let connected = timeout(CONNECT_TIMEOUT, connect(address, security)).await;
                    connected
                        .unwrap_or_else(|late| Err(late.into()))
                        .map_err(|it| failed("cannot reach", it))?
                }
            };
            let answer =
                timeout(ANSWER_TIMEOUT, open.exchange(method, route, body, security)).await;
            let answer = answer.unwrap_or_else(|late| Err(late.into()));
            *link = matches!(answer, Ok(Ok(_))).then_some(open);
            answer.map_err(|cause| failed("no usable answer came from", cause))?
        })
    }
}

async fn connect(address: &str, security: &Security) -> Fallible<Link> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    let host = stream.peer_addr()?.to_string();
    let sender = match &security.tls {
        Some(tls) => {
            speak(TlsConnector::from(tls.clone()).connect(server_name(address)?, stream).await?)
                .await
        }
        None => speak(stream).await,
    };
    Ok(Link { sender: sender?, host, opened: Instant::now() })
}

async fn speak(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) -> Fallible<SendRequest<String>> {
    let (sender, connection) = handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(sender)
}

impl Link {
    async fn exchange(
        &mut self,
        method: &str,
        route: &str,
        body: &Value,
        security: &Security,
    ) -> Fallible<Result<Value, Failure>> {
        let mut request = Request::builder().method(method).uri(format!("/api/v1{route}"));
        request = request
            .header(header::HOST, &self.host)
            .header(header::CONTENT_TYPE, "application/json");
        if let Some(credentials) = &security.credentials {
            let pair = BASE64_STANDARD.encode(format!(
                "{}:{}",
                credentials.user,
                credentials.secret.expose()
            ));
            request = request.header(header::AUTHORIZATION, format!("Basic {pair}"));
        }
        let request =
            request.body(if body.is_null() { String::new() } else { body.to_string() })?;
        self.sender.ready().await?;
        let (head, body) = self.sender.send_request(request).await?.into_parts();
        let body = Limited::new(body, MAX_REPLY_BYTES).collect().await?.to_bytes();
        let answer = match head.status.is_success() {
            true => serde_json::from_slice(&body).map(Ok),
            false => serde_json::from_slice(&body).map(Err),
        };
        Ok(answer
            .map_err(|_| format!("it has the status {}, and is not Gantry's JSON", head.status))?)
    }
}
