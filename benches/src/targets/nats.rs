//! The load on NATS JetStream: one message a request, to eight streams in turn.
//!
//! Message number n goes to stream n % 8, where it must get the place n / 8 + 1.

use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};

use super::Figures;
use super::node::Node;
use super::table::figures;
use super::work::{PEER_LEAD_IN, QUEUES, Work, micros};
use crate::Progress;
use crate::host::CpuMeter;
use crate::requests::{filler, sequence_of};
use crate::target::BROKER_TIMEOUT;

const STREAMS: u64 = QUEUES as u64;
const IN_FLIGHT: u64 = 1024;
const BUFFER_BYTES: usize = 256 * 1024;

impl Work<'_> {
    pub(super) fn nats(self, node: &Node) -> anyhow::Result<Figures> {
        let mut link = Link::connect(&node.broker.name_server)?;
        let max_bytes = self.plan.recycle_bytes.map_or(-1, |bytes| (bytes / STREAMS) as i64);
        for stream in 0..STREAMS {
            let name = format!("s{stream}");
            let settings = json!({ "name": name, "storage": "file", "max_bytes": max_bytes });
            link.ask(&format!("STREAM.CREATE.{name}"), &settings)?;
        }
        let before = self.publish(&mut link, 0, PEER_LEAD_IN)?;
        let (cpu, own, start) = (node.cpu()?, CpuMeter::start(std::process::id())?, Instant::now());
        let sent = self.publish(&mut link, before, self.plan.duration)?;
        let (messages, took) = ((sent - before) as f64, start.elapsed());
        let (spent, own) = (cpu.spent()?, own.spent()?);
        let read = (0..STREAMS).map(|stream| self.read_stream(&mut link, stream, sent / STREAMS));
        Ok(figures([
            ("rate", messages / took.as_secs_f64()),
            ("cpu_us", micros(spent) / messages),
            ("load_cpu", own.div_duration_f64(took)),
            ("acknowledged", sent as f64),
            ("read_back", read.sum::<anyhow::Result<u64>>()? as f64),
        ]))
    }

    /// Sends from the number `first` on. Returns the next number, once all are acknowledged.
    fn publish(self, link: &mut Link, first: u64, duration: Duration) -> anyhow::Result<u64> {
        #[derive(serde::Deserialize)]
        struct Acknowledgement {
            seq: u64,
        }
        let (filler, start) = (filler(self.plan.body_bytes), Instant::now());
        let (mut sent, mut acknowledged) = (first, first);
        loop {
            while sent - acknowledged < IN_FLIGHT
                && (!sent.is_multiple_of(STREAMS) || start.elapsed() < duration)
            {
                let subjects = format_args!("s{} in.{sent}", sent % STREAMS);
                link.publish(subjects, &[&sent.to_be_bytes(), &filler])?;
                sent += 1;
            }
            if acknowledged == sent {
                return Ok(sent);
            }
            let (subject, body) = link.receive()?;
            let number: u64 = subject.trim_start_matches("in.").parse()?;
            let place = serde_json::from_slice(body).map(|it: Acknowledgement| it.seq);
            ensure!(place.ok() == Some(number / STREAMS + 1), "a send got {}", body.escape_ascii());
            acknowledged += 1;
            if acknowledged.is_multiple_of(IN_FLIGHT) {
                (self.observer)(Progress { stage: "sending", done: 0.0 })?;
            }
        }
    }

    fn read_stream(self, link: &mut Link, stream: u64, end: u64) -> anyhow::Result<u64> {
        let mut first = end.saturating_sub(self.plan.read_back.div_ceil(STREAMS));
        if self.plan.recycle_bytes.is_some() {
            let info = link.ask(&format!("STREAM.INFO.s{stream}"), &json!({}))?;
            let oldest = info["state"]["first_seq"].as_u64().context("a stream has no state")?;
            first = first.max(oldest.saturating_sub(1));
        }
        let config = json!({
            "name": "c", "ack_policy": "none", "mem_storage": true,
            "deliver_policy": "by_start_sequence", "opt_start_seq": first + 1,
        });
        let request = json!({ "stream_name": format!("s{stream}"), "config": config });
        link.ask(&format!("CONSUMER.CREATE.s{stream}.c"), &request)?;
        let filler = filler(self.plan.body_bytes);
        for place in first..end {
            if (place - first).is_multiple_of(IN_FLIGHT) {
                (self.observer)(Progress { stage: "reading", done: 1.0 })?;
                let batch = json!({ "batch": IN_FLIGHT.min(end - place) }).to_string();
                let subjects = format_args!("$JS.API.CONSUMER.MSG.NEXT.s{stream}.c in.next");
                link.publish(subjects, &[batch.as_bytes()])?;
            }
            ensure!(
                sequence_of(link.receive()?.1, &filler) == Some(place * STREAMS + stream),
                "message {place} of stream {stream} is not as it was acknowledged"
            );
        }
        Ok(end - first)
    }
}

/// A connection that hears all subjects under `in`.
struct Link {
    reader: BufReader<TcpStream>,
    writer: BufWriter<TcpStream>,
    line: String,
    body: Vec<u8>,
}

impl Link {
    fn connect(address: &str) -> anyhow::Result<Self> {
        let socket = TcpStream::connect(address)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(BROKER_TIMEOUT))?;
        socket.set_write_timeout(Some(BROKER_TIMEOUT))?;
        let mut writer = BufWriter::with_capacity(BUFFER_BYTES, socket.try_clone()?);
        writer.write_all(b"CONNECT {\"verbose\":false}\r\nSUB in.* 1\r\n")?;
        let reader = BufReader::with_capacity(BUFFER_BYTES, socket);
        Ok(Self { reader, writer, line: String::new(), body: Vec::new() })
    }

    /// Makes a request of JetStream's API.
    fn ask(&mut self, subject: &str, request: &Value) -> anyhow::Result<Value> {
        self.publish(format_args!("$JS.API.{subject} in.api"), &[request.to_string().as_bytes()])?;
        let reply: Value = serde_json::from_slice(self.receive()?.1)?;
        ensure!(reply["error"].is_null(), "{subject} failed: {}", reply["error"]);
        Ok(reply)
    }

    /// `subjects` are that of the message and that of its reply.
    fn publish(&mut self, subjects: impl std::fmt::Display, parts: &[&[u8]]) -> anyhow::Result<()> {
        let len: usize = parts.iter().map(|part| part.len()).sum();
        write!(self.writer, "PUB {subjects} {len}\r\n")?;
        parts.iter().try_for_each(|part| self.writer.write_all(part))?;
        Ok(self.writer.write_all(b"\r\n")?)
    }

    /// The next message's subject and body.
    fn receive(&mut self) -> anyhow::Result<(&str, &[u8])> {
        loop {
            if self.reader.buffer().is_empty() {
                self.writer.flush()?;
            }
            self.line.clear();
            self.reader.read_line(&mut self.line).context("cannot read from NATS")?;
            match self.line.split_whitespace().next() {
                Some("MSG") => break,
                Some("PING") => self.writer.write_all(b"PONG\r\n")?,
                Some("INFO") => {}
                _ => bail!("NATS ended the connection: {:?}", self.line),
            }
        }
        let mut words = self.line.split_whitespace();
        let (subject, len) = words.nth(1).zip(words.next_back()).context("a MSG line is short")?;
        let len: usize = len.parse()?;
        self.body.resize(len + "\r\n".len(), 0);
        self.reader.read_exact(&mut self.body)?;
        Ok((subject, &self.body[..len]))
    }
}
