//! The connections of the gRPC load, and the calls in flight on each.

use std::collections::HashMap;
use std::io::{ErrorKind, Read};
use std::net::{SocketAddr, TcpStream};

use anyhow::{Context, bail};
use bytes::{Buf, Bytes, BytesMut};
use gantry_client::{Security, random_seed};
use gantry_core::grpc::schema::Rpc;
use gantry_core::grpc::{Client, Reply};
use mio::{Events, Poll, Token};

use crate::stream::{self, Stream};
use crate::{PROGRESS_EVERY, Shape};

const DATE_TIME: &str = "20270101T000000Z";

pub(crate) struct Connections {
    poll: Poll,
    pub(super) lines: Vec<Line>,
    pub(super) in_flight: usize,
    buffer: Vec<u8>,
}

pub(super) struct Line {
    socket: Box<dyn Stream>,
    pub(super) client: Client,
    unsent: BytesMut,
    /// By stream, each with its message's sequence number if it has one.
    pub(super) calls: HashMap<u32, (Rpc, usize)>,
    pub(super) receives: usize,
}

impl Connections {
    pub(super) fn open(
        address: SocketAddr,
        security: &Security,
        shape: Shape,
    ) -> anyhow::Result<Self> {
        let (poll, mut lines) = (Poll::new()?, Vec::new());
        for index in 0..shape.connections as usize {
            let socket = TcpStream::connect(address)?;
            let socket = stream::open(socket, &address.to_string(), security, &poll, Token(index))?;
            let mut client = Client::new(&format!("bench@{index}@{:x}", random_seed()), 1 << 20);
            for (name, value) in [
                ("user-agent", "grpc-java-netty/1.50.0"),
                ("grpc-accept-encoding", "gzip"),
                ("grpc-timeout", "30S"),
                ("x-mq-language", "JAVA"),
                ("x-mq-protocol", "v2"),
                ("x-mq-client-version", "5.2.2"),
                ("x-mq-date-time", DATE_TIME),
            ] {
                client.set_header(name, value);
            }
            if let Some(credentials) = &security.credentials {
                client.set_header("authorization", &credentials.authorization(DATE_TIME));
            }
            lines.push(Line {
                socket,
                client,
                unsent: BytesMut::new(),
                calls: HashMap::new(),
                receives: 0,
            });
        }
        Ok(Self { poll, lines, in_flight: shape.in_flight as usize, buffer: vec![0; 256 * 1024] })
    }

    /// Writes what there is, waits a little for replies, and hands on each with its connection.
    pub(super) fn step(
        &mut self,
        mut take: impl FnMut(usize, (Rpc, usize), &Reply) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        self.lines.iter_mut().try_for_each(Line::write)?;
        let mut events = Events::with_capacity(self.lines.len());
        self.poll.poll(&mut events, Some(PROGRESS_EVERY))?;
        for Token(index) in events.iter().filter(|it| it.is_readable()).map(|it| it.token()) {
            let line = &mut self.lines[index];
            loop {
                match line.socket.read(&mut self.buffer) {
                    Ok(0) => bail!("the broker closed a connection"),
                    Ok(len) => line.client.feed(Bytes::copy_from_slice(&self.buffer[..len])),
                    Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                    Err(error) => return Err(error.into()),
                }
            }
            for reply in line.client.poll() {
                let call =
                    line.calls.remove(&reply.stream).context("the broker refused the settings")?;
                line.receives -= usize::from(call.0 == Rpc::ReceiveMessage);
                take(index, call, &reply)?;
            }
        }
        Ok(())
    }
}

impl Line {
    pub(super) fn call(
        &mut self,
        rpc: Rpc,
        sequence: usize,
        request: &impl prost::Message,
    ) -> anyhow::Result<()> {
        // As with a stock client, no two calls have the same headers.
        let id = random_seed();
        self.client.set_header("x-mq-request-id", &format!("{id:016x}-{:019x}", !id));
        self.calls.insert(self.client.call(rpc, request)?, (rpc, sequence));
        Ok(())
    }

    fn write(&mut self) -> anyhow::Result<()> {
        self.unsent.extend_from_slice(&self.client.take_output().unwrap_or_default());
        let written = self.socket.write_some(&self.unsent)?;
        self.unsent.advance(written);
        Ok(())
    }
}
