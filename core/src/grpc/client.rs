//! The client's side of one connection, with no opinions: it sends what it is told to. The simulator,
//! the tests and the load generator share it.

use std::pin::{Pin, pin};
use std::task::Poll;

use bytes::{Bytes, BytesMut};
use h2::client::{Builder, Connection, ResponseFuture, SendRequest};
use h2::{RecvStream, SendStream};
use http::{HeaderMap, HeaderName, Method, Request};

use super::pipe::{PREFIX_BYTES, Pipe, framed, framed_len};
use super::schema::Rpc;
use crate::Map;

/// A connection as a state machine: [`feed`](Self::feed) it what was read, then
/// [`poll`](Self::poll) it, then write what [`take_output`](Self::take_output) gives.
#[derive(Debug)]
pub struct Client {
    /// Sent with every call.
    pub headers: HeaderMap,
    pipe: Pipe,
    sender: SendRequest<Bytes>,
    connection: Connection<Pipe, Bytes>,
    /// By stream.
    calls: Map<u32, Open>,
}

#[derive(Debug)]
struct Open {
    request: SendStream<Bytes>,
    response: ResponseFuture,
    body: Option<RecvStream>,
    reply: Reply,
    unparsed: BytesMut,
}

/// What a call was answered.
#[derive(Debug, Default)]
pub struct Reply {
    /// The call's stream.
    pub stream: u32,
    /// Without their prefixes.
    pub messages: Vec<Bytes>,
    /// gRPC's own status. `None` if the stream or the connection was reset.
    pub grpc_status: Option<u8>,
}

impl Reply {
    /// Each of the messages.
    pub fn decode<T: prost::Message + Default>(&self) -> Result<Vec<T>, prost::DecodeError> {
        self.messages.iter().cloned().map(T::decode).collect()
    }
}

impl Client {
    /// One that calls itself `id`, and accepts `window_bytes` of a reply ahead of its polls.
    pub fn new(id: &str, window_bytes: u32) -> Self {
        let pipe = Pipe::default();
        let handshake = Builder::new()
            .initial_window_size(window_bytes)
            .initial_connection_window_size(1 << 30)
            .reset_stream_duration(std::time::Duration::MAX)
            .handshake(pipe.clone());
        let Poll::Ready(Ok((sender, connection))) = pin!(handshake).poll(&mut Pipe::context())
        else {
            unreachable!("it only writes, and a pipe takes every write")
        };
        let (headers, calls) = (HeaderMap::new(), Map::default());
        let mut client = Self { headers, pipe, sender, connection, calls };
        client.set_header("content-type", "application/grpc");
        client.set_header("te", "trailers");
        client.set_header("x-mq-client-id", id);
        client
    }

    /// Sets one for all further calls.
    pub fn set_header(&mut self, name: &'static str, value: &str) {
        self.headers.insert(HeaderName::from_static(name), value.parse().expect("a header's text"));
    }

    /// Starts a call that has one request, and returns its stream.
    pub fn call(&mut self, rpc: Rpc, request: &impl prost::Message) -> Result<u32, h2::Error> {
        let stream = self.open(&rpc.to_string())?;
        self.write(stream, framed(request), true);
        Ok(stream)
    }

    /// Starts a call by its name, and returns its stream.
    pub fn open(&mut self, name: &str) -> Result<u32, h2::Error> {
        let uri = format!("http://broker{}{name}", Rpc::SERVICE);
        let mut head = Request::builder().method(Method::POST).uri(uri).body(()).expect("a path");
        *head.headers_mut() = self.headers.clone();
        // A clone may queue a call while the broker allows no further streams.
        let (response, request) = self.sender.clone().send_request(head, false)?;
        let stream = response.stream_id().as_u32();
        let (reply, unparsed) = (Reply { stream, ..Reply::default() }, BytesMut::new());
        self.calls.insert(stream, Open { request, response, body: None, reply, unparsed });
        Ok(stream)
    }

    /// Sends bytes on a stream, unless it has ended.
    pub fn write(&mut self, stream: u32, bytes: Vec<u8>, is_last: bool) {
        if let Some(call) = self.calls.get_mut(&stream) {
            _ = call.request.send_data(bytes.into(), is_last);
        }
    }

    /// Resets a call's stream. It gets no reply.
    pub fn cancel(&mut self, stream: u32) {
        self.calls.shift_remove(&stream);
    }

    /// The oldest message of a call that is still open.
    pub fn take_message(&mut self, stream: u32) -> Option<Bytes> {
        let messages = &mut self.calls.get_mut(&stream)?.reply.messages;
        (!messages.is_empty()).then(|| messages.remove(0))
    }

    /// Takes bytes from the socket.
    pub fn feed(&mut self, bytes: Bytes) {
        self.pipe.feed(bytes);
    }

    /// The calls that have ended, oldest first.
    pub fn poll(&mut self) -> Vec<Reply> {
        self.drive();
        let mut ended = Vec::new();
        self.calls.retain(|_, call| {
            let is_open = call.poll().is_pending();
            ended.extend((!is_open).then(|| std::mem::take(&mut call.reply)));
            is_open
        });
        ended
    }

    /// Bytes for the socket.
    pub fn take_output(&mut self) -> Option<Bytes> {
        self.drive();
        self.pipe.take()
    }

    /// If the connection fails, so does every call.
    fn drive(&mut self) {
        _ = Pin::new(&mut self.connection).poll(&mut Pipe::context());
    }
}

impl Open {
    fn poll(&mut self) -> Poll<Result<(), h2::Error>> {
        let status = |headers: &HeaderMap| headers.get("grpc-status")?.to_str().ok()?.parse().ok();
        let context = &mut Pipe::context();
        let body = match &mut self.body {
            Some(body) => body,
            None => {
                let response = std::task::ready!(Pin::new(&mut self.response).poll(context))?;
                self.reply.grpc_status = status(response.headers());
                self.body.insert(response.into_body())
            }
        };
        while let Some(data) = std::task::ready!(body.poll_data(context)).transpose()? {
            body.flow_control().release_capacity(data.len())?;
            self.unparsed.extend_from_slice(&data);
            while let Some(len) = framed_len(&self.unparsed).filter(|it| *it <= self.unparsed.len())
            {
                self.reply
                    .messages
                    .push(self.unparsed.split_to(len).freeze().slice(PREFIX_BYTES..));
            }
        }
        if let Some(trailers) = std::task::ready!(body.poll_trailers(context))? {
            self.reply.grpc_status = status(&trailers);
        }
        Poll::Ready(Ok(()))
    }
}
