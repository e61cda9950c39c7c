//! One call: what its headers say, and the sending half of its stream.

use std::time::Duration;

use bytes::{Buf, Bytes};
use h2::SendStream;
use h2::server::SendResponse;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Response};

use super::pipe::{Pipe, framed};
use super::schema::{ChangeInvisibleReply, Rpc, Status, StatusReply, code};
use super::tally::{Share, Tally};
use crate::Moment;
use crate::access::Principal;
use crate::wire::Language;

const GRPC_STATUS: HeaderName = HeaderName::from_static("grpc-status");
const GRPC_MESSAGE: HeaderName = HeaderName::from_static("grpc-message");

/// gRPC's own statuses. Most refusals are in the reply instead, with [`Self::Ok`] here.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Outcome {
    Ok = 0,
    InvalidArgument = 3,
    ResourceExhausted = 8,
    Unimplemented = 12,
    Unavailable = 14,
    Unauthenticated = 16,
}

/// Who makes a call.
#[derive(Debug, Clone)]
pub(super) struct Origin {
    /// It is text.
    pub(super) client: HeaderValue,
    pub(super) language: Language,
    pub(super) is_node: bool,
    pub(super) principal: Principal,
}

impl Origin {
    pub(super) fn client_id(&self) -> &str {
        str::from_utf8(self.client.as_bytes()).expect("it was checked")
    }
}

#[derive(Debug)]
pub(super) struct Call {
    pub(super) rpc: Rpc,
    pub(super) origin: Origin,
    /// When the client gives up.
    pub(super) deadline: Option<Moment>,
    pub(super) responder: Responder,
    /// The catalog has been brought up to date since it came.
    pub(super) has_synced: bool,
}

impl Call {
    pub(super) fn reply(self, message: &impl prost::Message) {
        self.responder.reply(framed(message));
    }

    pub(super) fn reply_status(self, status: Status) {
        self.responder.reply_status(self.rpc, status);
    }

    /// Java and Go consumers replace their handle with this one even after an error.
    pub(super) fn reply_handle(self, status: Status, receipt_handle: String) {
        self.reply(&ChangeInvisibleReply { status, receipt_handle });
    }
}

/// Writing to a stream fails only if the client has gone from it, and then nothing is left to do.
#[derive(Debug)]
pub(super) struct Responder {
    respond: SendResponse<Chunk>,
    /// The connection's replies that `h2` holds.
    queued: Tally,
    _open: Share,
}

impl Responder {
    pub(super) fn new(respond: SendResponse<Chunk>, queued: &Tally, open_calls: &Tally) -> Self {
        Self { respond, queued: queued.clone(), _open: open_calls.share(1) }
    }

    pub(super) fn stream_id(&self) -> u32 {
        self.respond.stream_id().as_u32()
    }

    pub(super) fn is_cancelled(&mut self) -> bool {
        self.respond.poll_reset(&mut Pipe::context()).is_ready()
    }

    /// Sends the headers of a reply that has any number of messages.
    pub(super) fn open(mut self) -> Option<Stream> {
        let out = self.respond.send_response(response(HeaderMap::with_capacity(1)), false).ok()?;
        Some(Stream { out, queued: self.queued })
    }

    /// Ends the call with messages that have their prefixes.
    pub(super) fn reply(self, messages: Vec<u8>) {
        if let Some(mut stream) = self.open() {
            stream.send(messages);
            stream.end(Outcome::Ok, "");
        }
    }

    pub(super) fn reply_status(self, rpc: Rpc, status: Status) {
        match self.open() {
            Some(stream) if rpc == Rpc::Telemetry => stream.refuse(status),
            Some(mut stream) => {
                stream.send(framed(&StatusReply { status }));
                stream.end(Outcome::Ok, "");
            }
            None => {}
        }
    }

    /// Ends the call with no message.
    pub(super) fn fail(mut self, outcome: Outcome, why: &str) {
        _ = self.respond.send_response(response(trailers(outcome, why)), true);
    }
}

#[derive(Debug)]
pub(super) struct Stream {
    out: SendStream<Chunk>,
    queued: Tally,
}

impl Stream {
    /// Tells whether the stream was still open.
    pub(super) fn send(&mut self, messages: Vec<u8>) -> bool {
        let _queued = self.queued.share(messages.len());
        self.out.send_data(Chunk { bytes: messages.into(), _queued }, false).is_ok()
    }

    pub(super) fn end(mut self, outcome: Outcome, why: &str) {
        _ = self.out.send_trailers(trailers(outcome, why));
    }

    /// Ends a telemetry stream. Some clients heed only the message, and others only the trailers.
    pub(super) fn refuse(mut self, status: Status) {
        self.send(framed(&StatusReply { status: status.clone() }));
        let outcome = match status.code {
            code::UNAUTHORIZED => Outcome::Unauthenticated,
            code::TOO_MANY_REQUESTS => Outcome::ResourceExhausted,
            _ => Outcome::InvalidArgument,
        };
        self.end(outcome, &status.message);
    }
}

/// Part of a reply. `h2` takes any amount of these, so they are counted until it lets go of them.
#[derive(Debug)]
pub(super) struct Chunk {
    bytes: Bytes,
    _queued: Share,
}

impl Buf for Chunk {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, len: usize) {
        self.bytes.advance(len);
    }
}

fn response(mut headers: HeaderMap) -> Response<()> {
    headers.insert(CONTENT_TYPE, const { HeaderValue::from_static("application/grpc") });
    let mut response = Response::new(());
    *response.headers_mut() = headers;
    response
}

fn trailers(outcome: Outcome, why: &str) -> HeaderMap {
    let mut trailers = HeaderMap::with_capacity(1);
    if outcome == Outcome::Ok {
        trailers.insert(GRPC_STATUS, const { HeaderValue::from_static("0") });
        return trailers;
    }
    let escaped = |byte: u8| match byte {
        b' '..=b'~' if byte != b'%' => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    let text: String = why.bytes().map(escaped).collect();
    trailers.insert(GRPC_STATUS, (outcome as u16).into());
    trailers.insert(GRPC_MESSAGE, text.try_into().expect("it is escaped"));
    trailers
}

/// Reads a `grpc-timeout`: up to eight digits and a unit.
pub(super) fn parse_timeout(value: &[u8]) -> Option<Duration> {
    let (unit, digits) = value.split_last()?;
    let unit = match unit {
        b'H' => Duration::from_hours(1),
        b'M' => Duration::from_mins(1),
        b'S' => Duration::from_secs(1),
        b'm' => Duration::from_millis(1),
        b'u' => Duration::from_micros(1),
        b'n' => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(str::from_utf8(digits).ok()?.parse().ok()?)
}

/// Reads an `x-mq-language`.
pub(super) fn parse_language(value: &[u8]) -> Language {
    match value {
        b"JAVA" => Language::Java,
        b"GO" => Language::Go,
        b"PYTHON" => Language::Python,
        b"RUST" => Language::Rust,
        b"CPP" => Language::Cpp,
        _ => Language::Other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_has_a_unit() {
        let ms = |text: &str| parse_timeout(text.as_bytes()).map(|span| span.as_millis());
        assert_eq!(
            [ms("2999871u"), ms("40S"), ms("2M")],
            [Some(2999), Some(40_000), Some(120_000)]
        );
        assert_eq!([ms(""), ms("S"), ms("40"), ms("-1S"), ms("99999999999H")], [None; 5]);
    }

    #[test]
    fn any_text_can_be_a_trailer() {
        let trailers = trailers(Outcome::InvalidArgument, "100% é\r\n");
        assert_eq!(trailers["grpc-message"], "100%25 %C3%A9%0D%0A");
    }
}
