//! Accepts HTTP connections, within limits that keep them from crowding out the broker's clients.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::DefaultBodyLimit;
use axum::{Router, middleware};
use gantry_runtime::Tls;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::broker::Broker;
use crate::{api, guard, pages};

/// Further ones wait in the kernel. A browser opens six.
const MAX_CONNECTIONS: usize = 64;

const MAX_HEAD_BYTES: usize = 64 * 1024;
const MAX_BODY_BYTES: usize = 64 * 1024;

/// For a request's head, and so for how long a connection may be idle.
const HEAD_TIMEOUT: Duration = Duration::from_secs(15);

/// A connection then takes no new request. One that is stalled in a body or a reply is closed after
/// as long again.
const CONNECTION_LIFE: Duration = Duration::from_secs(120);

/// An error such as `EMFILE` leaves the connection queued, so trying again at once would spin.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

const TLS_HANDSHAKE: u8 = 0x16;

/// The other end of a request's connection.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Peer {
    pub(crate) address: SocketAddr,
    pub(crate) is_encrypted: bool,
}

type Ended = Result<(), Box<dyn std::error::Error + Send + Sync>>;

pub(crate) async fn accept(listener: TcpListener, broker: Arc<Broker>) {
    let routes = api::routes()
        .merge(pages::routes())
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(middleware::from_fn_with_state(broker.clone(), guard::protect))
        .with_state(broker.clone());
    let seats = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(seat) = seats.clone().acquire_owned().await {
        let Ok((stream, peer)) = listener.accept().await else {
            tokio::time::sleep(PAUSE_AFTER_ERROR).await;
            continue;
        };
        let (routes, tls) = (routes.clone(), broker.options.tls.clone());
        tokio::spawn(async move {
            if let Err(error) = greet(stream, peer, routes, &tls).await {
                tracing::debug!(%peer, "an HTTP connection ended: {error}");
            }
            drop(seat);
        });
    }
}

/// Like the broker's other ports, this one has TLS and cleartext side by side.
async fn greet(stream: TcpStream, address: SocketAddr, routes: Router, tls: &Tls) -> Ended {
    let mut first = [0];
    stream.set_nodelay(true)?;
    timeout(HEAD_TIMEOUT, stream.peek(&mut first)).await??;
    if first != [TLS_HANDSHAKE] {
        return converse(stream, Peer { address, is_encrypted: false }, routes).await;
    }
    let mut config = Arc::unwrap_or_clone(tls.server_config());
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    let stream =
        timeout(HEAD_TIMEOUT, TlsAcceptor::from(Arc::new(config)).accept(stream)).await??;
    converse(stream, Peer { address, is_encrypted: true }, routes).await
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + 'static,
    peer: Peer,
    routes: Router,
) -> Ended {
    let routes = TowerToHyperService::new(routes);
    let service = service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(peer);
        routes.call(request)
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    let mut connection = std::pin::pin!(connection);
    if let Ok(ended) = timeout(CONNECTION_LIFE, &mut connection).await {
        return Ok(ended?);
    }
    connection.as_mut().graceful_shutdown();
    Ok(timeout(CONNECTION_LIFE, connection).await??)
}
