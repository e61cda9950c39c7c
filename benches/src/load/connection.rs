//! One connection of the load, and its requests in flight.

use std::io::{self, Read};
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, bail};
use bytes::{Bytes, BytesMut};
use gantry_core::access::Credentials;
use gantry_core::client::{Error, Frames, Receipt};
use gantry_core::wire::Frame;
use mio::{Poll, Token};

use crate::requests::{FIRST_OPAQUE, Requests};
use crate::stream::{self, Stream};
use crate::target::Target;

/// No request is added behind this much that the socket has not taken, or large bodies would fill
/// the memory.
const UNWRITTEN_BYTES: usize = 256 * 1024;

/// A send that awaits its reply.
#[derive(Debug, Clone, Copy)]
pub(super) struct InFlight {
    pub(super) sequence: u64,
    /// From the start of the run.
    pub(super) due: Duration,
}

pub(super) struct Connection {
    /// The indexes of the queues of its broker name.
    pub(super) queues: Range<usize>,
    stream: Box<dyn Stream>,
    is_encrypted: bool,
    credentials: Option<Credentials>,
    frames: Frames,
    out: Vec<u8>,
    written: usize,
    slots: Vec<Option<InFlight>>,
    free_slots: Vec<u32>,
}

impl Connection {
    pub(super) fn new(
        socket: std::net::TcpStream,
        (target, master): (&Target, usize),
        in_flight: u32,
        poll: &Poll,
        token: Token,
    ) -> anyhow::Result<Self> {
        let (address, security) = (&target.masters[master], &target.security);
        let queues = target.queues_per_master();
        let (slots, free_slots) = (vec![None; in_flight as usize], (0..in_flight).collect());
        Ok(Self {
            queues: master * queues..(master + 1) * queues,
            is_encrypted: security.tls.is_some(),
            stream: stream::open(socket, address, security, poll, token)?,
            credentials: security.credentials.clone(),
            frames: Frames::default(),
            out: Vec::new(),
            written: 0,
            slots,
            free_slots,
        })
    }

    pub(super) fn has_room(&self) -> bool {
        !self.free_slots.is_empty() && self.out.len() < UNWRITTEN_BYTES
    }

    /// Adds a request to the next write, and returns its length. There must be room.
    pub(super) fn add(&mut self, requests: &Requests, send: InFlight, wall_ms: i64) -> usize {
        let slot = self.free_slots.pop().expect("there is room");
        self.slots[slot as usize] = Some(send);
        let start = self.out.len();
        requests.append(send.sequence, self.queues.clone(), slot, wall_ms, &mut self.out);
        if let Some(credentials) = &self.credentials {
            let mut signed = BytesMut::new();
            credentials.sign(&self.out.split_off(start), &mut signed);
            self.out.extend_from_slice(&signed);
        }
        self.out.len() - start
    }

    /// Writes as much as the socket takes.
    pub(super) fn flush(&mut self) -> anyhow::Result<()> {
        self.written += self.stream.write_some(&self.out[self.written..])?;
        if self.written == self.out.len() {
            self.out.clear();
            self.written = 0;
        }
        Ok(())
    }

    /// Reads what has come, and passes on each send that it answers.
    pub(super) fn read(
        &mut self,
        scratch: &mut [u8],
        mut answered: impl FnMut(InFlight, Result<Receipt, Error>) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        loop {
            let len = match self.stream.read(scratch) {
                Ok(0) => bail!("the broker closed a connection"),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
                result => result.context("cannot read from the broker")?,
            };
            let mut read = Bytes::copy_from_slice(&scratch[..len]);
            while let Some(bytes) = self.frames.take(&mut read).map_err(Error::from)? {
                let frame = Frame::parse(&bytes).map_err(Error::from)?;
                if frame.head.is_reply() {
                    let slot = frame.head.opaque.wrapping_sub(FIRST_OPAQUE) as u32;
                    let send = self.slots.get_mut(slot as usize).and_then(Option::take);
                    let send =
                        send.context("the broker answered a request that is not in flight")?;
                    self.free_slots.push(slot);
                    answered(send, Receipt::read(&frame))?;
                }
            }
            // A short read has emptied the socket, so asking again would waste a system call.
            if len < scratch.len() && !self.is_encrypted {
                return Ok(());
            }
        }
    }

    pub(super) fn in_flight(&self) -> impl Iterator<Item = InFlight> {
        self.slots.iter().flatten().copied()
    }
}
