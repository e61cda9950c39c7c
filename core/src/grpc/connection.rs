//! One HTTP/2 connection: from its bytes to calls with their requests.

use std::net::SocketAddr;
use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use h2::RecvStream;
use h2::server::{Builder, Handshake, SendResponse};
use http::{HeaderName, HeaderValue};
use slab::Slab;

use super::authority::Mender;
use super::call::{Call, Chunk, Origin, Outcome, Responder, parse_language, parse_timeout};
use super::exchange::Exchange;
use super::pending::{Gathering, Timer};
use super::pipe::Pipe;
use super::receive::Receive;
use super::schema::{Rpc, Status, code};
use super::session::Sessions;
use super::tally::{Share, Tally};
use super::telemetry::Telemetry;
use super::upload::{STREAM_WINDOW_BYTES, Step, Upload};
use crate::access::Claim;
use crate::operation::{Quoted, Refusal};
use crate::{Map, Moment};

/// Clients queue further calls. A push consumer has one open for each message that it is
/// acknowledging, and one for each topic and broker name.
const MAX_STREAMS: u32 = 1024;

/// A client that resets a stream may open another, though the broker is still at work on the first.
const MAX_OPEN_CALLS: usize = 4 * MAX_STREAMS as usize;

/// Streams' windows bound what `h2` holds. This one only must not let those that wait stop the rest.
const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;

/// What `h2` may spend on keeping track of tiny frames.
const DATA_FRAME_BUDGET_BYTES: usize = 4 << 20;

const MAX_HEADER_BYTES: u32 = 16 * 1024;
const MAX_CLIENT_ID_BYTES: usize = 1024;

/// Room in a send for all but the body.
const SEND_OVERHEAD_BYTES: usize = 64 * 1024;

/// For any request, not counting the bodies of messages.
pub(super) const MAX_REQUEST_BYTES: usize = 1024 * 1024;

/// For an obstacle that is not the client's doing.
const POLL_INTERVAL: Duration = Duration::from_millis(5);

const CLIENT_ID: HeaderName = HeaderName::from_static("x-mq-client-id");
const LANGUAGE: HeaderName = HeaderName::from_static("x-mq-language");
const DATE_TIME: HeaderName = HeaderName::from_static("x-mq-date-time");
const TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");

pub(super) struct Connection {
    pub(super) local: SocketAddr,
    pub(super) peer: SocketAddr,
    pub(super) mender: Mender,
    pub(super) pipe: Pipe,
    http: Http,
    /// Streams on which more is to come.
    uploads: Vec<(Upload, Reader)>,
    open_calls: Tally,
    /// Replies that `h2` holds, for want of a flush or of the client's window.
    queued: Tally,
    /// What the adapter has been given and the socket has not taken.
    pub(super) unsent_bytes: usize,
    /// Its part of the worker's replies, as of the last flush or delivery.
    pub(super) counted: Option<Share>,
    pub(super) sessions: Sessions,
    /// By stream.
    pub(super) telemetry: Map<u32, Telemetry>,
    /// By stream.
    pub(super) receives: Map<u32, Receive>,
    pub(super) gatherings: Slab<Gathering>,
    /// It has sent while the worker was overloaded, and is not read until that has passed.
    pub(super) is_held_back: bool,
    pub(super) is_paused: bool,
    pub(super) is_changed: bool,
    pub(super) last_heard: Moment,
    /// A timer is set to read it again.
    pub(super) awaits_timer: bool,
}

enum Http {
    Greeting(Box<Handshake<Pipe, Chunk>>),
    Open(Box<h2::server::Connection<Pipe, Chunk>>),
}

/// Where an upload's messages go.
enum Reader {
    Unary(Call),
    Telemetry(u32),
}

/// The connection is over: with an error, or because the client said goodbye.
#[derive(Debug)]
pub(super) struct Ended(pub(super) Option<h2::Error>);

impl Connection {
    pub(super) fn new(local: SocketAddr, peer: SocketAddr, now: Moment) -> Self {
        let pipe = Pipe::default();
        let handshake = Builder::new()
            .max_concurrent_streams(MAX_STREAMS)
            .max_pending_accept_reset_streams(MAX_STREAMS as usize)
            .max_header_list_size(MAX_HEADER_BYTES)
            .initial_window_size(STREAM_WINDOW_BYTES as u32)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .data_frame_budget(DATA_FRAME_BUDGET_BYTES)
            // Otherwise `h2` forgets streams by the system's clock.
            .reset_stream_duration(Duration::MAX)
            .max_concurrent_reset_streams(MAX_STREAMS as usize)
            .handshake(pipe.clone());
        Self {
            local,
            peer,
            mender: Mender::default(),
            pipe,
            http: Http::Greeting(Box::new(handshake)),
            uploads: Vec::new(),
            open_calls: Tally::default(),
            queued: Tally::default(),
            unsent_bytes: 0,
            counted: None,
            sessions: Sessions::default(),
            telemetry: Map::default(),
            receives: Map::default(),
            gatherings: Slab::new(),
            is_held_back: false,
            is_paused: false,
            is_changed: false,
            last_heard: now,
            awaits_timer: false,
        }
    }

    pub(super) fn is_greeting(&self) -> bool {
        matches!(self.http, Http::Greeting(_))
    }

    /// All the replies that the client has not taken.
    pub(super) fn backlog_bytes(&self) -> usize {
        self.queued.sum() + self.pipe.written_len() + self.unsent_bytes
    }

    /// Has `h2` write what it may to the pipe. If the connection has ended, the next read finds out.
    pub(super) fn write_frames(&mut self) {
        if let Http::Open(http) = &mut self.http {
            _ = http.poll_closed(&mut Pipe::context());
        }
    }

    /// Tells the client to make further calls on a new connection, which may be to another node.
    pub(super) fn say_goodbye(&mut self) {
        if let Http::Open(http) = &mut self.http {
            http.graceful_shutdown();
        }
    }

    fn accept(&mut self) -> Result<Option<Accepted>, Ended> {
        let (context, failed) = (&mut Pipe::context(), |error| Ended(Some(error)));
        loop {
            match &mut self.http {
                Http::Greeting(handshake) => match Pin::new(&mut **handshake).poll(context) {
                    Poll::Ready(http) => self.http = Http::Open(Box::new(http.map_err(failed)?)),
                    Poll::Pending => return Ok(None),
                },
                Http::Open(http) => {
                    return match http.poll_accept(context) {
                        Poll::Ready(Some(accepted)) => accepted.map(Some).map_err(failed),
                        Poll::Ready(None) => Err(Ended(None)),
                        Poll::Pending => Ok(None),
                    };
                }
            }
        }
    }
}

type Accepted = (http::Request<RecvStream>, SendResponse<Chunk>);

impl Exchange<'_> {
    /// Takes all that the pipe has, and all that uploads were waiting to take.
    pub(super) fn read(&mut self) -> Result<(), Ended> {
        // The first poll reads everything, and the older streams then go before the new.
        let mut accepted = self.connection.accept()?;
        for (upload, reader) in std::mem::take(&mut self.connection.uploads) {
            self.read_upload(upload, reader);
        }
        while let Some((request, respond)) = accepted {
            self.open_call(request, respond);
            accepted = self.connection.accept()?;
        }
        Ok(())
    }

    pub(super) fn read_again_soon(&mut self) {
        if !std::mem::replace(&mut self.connection.awaits_timer, true) {
            self.set_timer(POLL_INTERVAL, Timer::Read);
        }
    }

    fn open_call(&mut self, request: http::Request<RecvStream>, respond: SendResponse<Chunk>) {
        let Connection { queued, open_calls, .. } = &*self.connection;
        let (responder, (mut head, body)) =
            (Responder::new(respond, queued, open_calls), request.into_parts());
        let path = head.uri.path();
        let Some(rpc) = path.strip_prefix(Rpc::SERVICE).and_then(|name| name.parse().ok()) else {
            let problem = format!("the broker does not serve {}", Quoted(path));
            return responder.fail(Outcome::Unimplemented, &problem);
        };
        if self.desk.is_stopping {
            return responder.fail(Outcome::Unavailable, &Refusal::stopping().to_string());
        }
        if open_calls.sum() > MAX_OPEN_CALLS {
            let problem = format!("the connection has {MAX_OPEN_CALLS} calls under way");
            return responder.fail(Outcome::ResourceExhausted, &problem);
        }
        if self.is_far_behind() {
            let problem = "the client is not taking its replies";
            return responder.fail(Outcome::ResourceExhausted, problem);
        }
        let origin = match self.origin(&mut head.headers) {
            Ok(origin) => origin,
            Err(status) => return responder.reply_status(rpc, status),
        };
        let (now, timeout) = (self.cx.now.monotonic, head.headers.get(TIMEOUT));
        let deadline = timeout.and_then(|it| parse_timeout(it.as_bytes())).map(|span| now + span);
        let call = Call { rpc, origin, deadline, responder, has_synced: false };
        let (max_len, reader) = match rpc {
            Rpc::Telemetry => (MAX_REQUEST_BYTES, Reader::Telemetry(self.open_telemetry(call))),
            Rpc::SendMessage => {
                (self.cx.config.limits.message_bytes + SEND_OVERHEAD_BYTES, Reader::Unary(call))
            }
            _ => (MAX_REQUEST_BYTES, Reader::Unary(call)),
        };
        self.read_upload(Upload::new(body, max_len, rpc != Rpc::Telemetry, now), reader);
    }

    /// From the headers alone, so that a stranger's request is never buffered.
    fn origin(&self, headers: &mut http::HeaderMap) -> Result<Origin, Status> {
        let header = |name| headers.get(name).map(HeaderValue::as_bytes);
        let claim = Claim::grpc(header(http::header::AUTHORIZATION), header(DATE_TIME));
        let principal = self.cx.authenticate(claim, self.connection.peer.ip());
        let principal = principal.map_err(|why| Status::new(code::UNAUTHORIZED, why))?;
        let language = parse_language(header(LANGUAGE).unwrap_or_default());
        // Node.js has no language of its own in the protocol.
        let is_node = header(LANGUAGE) == Some(b"HTTP");
        let client = headers.remove(CLIENT_ID).filter(|id| {
            (1..=MAX_CLIENT_ID_BYTES).contains(&id.len()) && str::from_utf8(id.as_bytes()).is_ok()
        });
        let client = client.ok_or_else(|| {
            let rule = format!("x-mq-client-id must be 1 to {MAX_CLIENT_ID_BYTES} bytes of text");
            Status::new(code::CLIENT_ID_REQUIRED, rule)
        })?;
        Ok(Origin { client, language, is_node, principal })
    }

    fn read_upload(&mut self, mut upload: Upload, mut reader: Reader) {
        loop {
            reader = match (upload.poll(&self.desk.uploads, self.cx), reader) {
                (Ok(Step::Message(request)), Reader::Unary(call)) => {
                    return self.dispatch(call, request);
                }
                (Ok(Step::End), Reader::Unary(_)) => return,
                (Err(status), Reader::Unary(call)) => return call.reply_status(status),
                (_, Reader::Telemetry(id)) if !self.connection.telemetry.contains_key(&id) => {
                    return;
                }
                (Ok(Step::Message(command)), Reader::Telemetry(id)) => {
                    self.take_command(id, command);
                    Reader::Telemetry(id)
                }
                (Ok(Step::End), Reader::Telemetry(id)) => return self.end_telemetry(id, Ok(())),
                (Err(status), Reader::Telemetry(id)) => return self.end_telemetry(id, Err(status)),
                (Ok(step @ (Step::Pending | Step::AwaitsMemory)), reader) => {
                    if matches!(step, Step::AwaitsMemory) {
                        self.read_again_soon();
                    }
                    return self.connection.uploads.push((upload, reader));
                }
            };
        }
    }
}
