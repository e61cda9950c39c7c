//! The load generator against a broker whose faults are known, to see that it reports them.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use gantry_bench::{Report, Workload, measure};
use gantry_core::client::Frames;
use gantry_core::wire::code::{reply, request};
use gantry_core::wire::{Frame, FrameWriter, Record};

const STALL: Duration = Duration::from_millis(300);

/// What goes wrong with the third send.
#[derive(Clone, Copy, PartialEq)]
enum Fault {
    None,
    RefusedButStored,
    Lost,
    Changed,
    Swapped,
    Stalled,
}

/// A name server, and a broker with one queue.
struct Broker {
    address: SocketAddr,
    fault: Fault,
    sends: usize,
    bodies: Vec<Vec<u8>>,
}

impl Broker {
    fn answer(&mut self, request: &Frame<'_>, out: &mut BytesMut) {
        let success = request.head.reply(reply::SUCCESS);
        match request.head.code {
            request::CLUSTER_INFO => {
                let listing =
                    r#"{"brokerAddrTable":{"a":{"brokerName":"a","brokerAddrs":{0:"@"}}}}"#;
                let listing = listing.replace('@', &self.address.to_string());
                FrameWriter::new(out, success).end_with(listing.as_bytes());
            }
            request::SEND_SHORT => {
                let offset = self.bodies.len();
                self.bodies.push(request.body.into());
                self.sends += 1;
                let mut head = success;
                match if self.sends == 3 { self.fault } else { Fault::None } {
                    Fault::None => {}
                    Fault::RefusedButStored => head.code = reply::SYSTEM_BUSY,
                    Fault::Lost => self.bodies.truncate(offset),
                    Fault::Changed => self.bodies[offset][20] ^= 1,
                    Fault::Swapped => self.bodies.swap(0, offset),
                    Fault::Stalled => thread::sleep(STALL),
                }
                FrameWriter::new(out, head)
                    .number("queueId", 0)
                    .number("queueOffset", offset)
                    .end();
            }
            request::PULL => {
                let from: usize = request.number("queueOffset").unwrap();
                let to = self.bodies.len().min(from + 32);
                let mut records = Vec::new();
                (from..to).for_each(|offset| self.record(offset).encode(&mut records));
                FrameWriter::new(out, success)
                    .number("nextBeginOffset", to)
                    .number("minOffset", 0)
                    .number("maxOffset", self.bodies.len())
                    .end_with(&records);
            }
            _ => FrameWriter::new(out, success).end(),
        }
    }

    fn record(&self, offset: usize) -> Record<'_> {
        Record {
            queue_offset: offset as u64,
            body: &self.bodies[offset],
            born_host: self.address,
            store_host: self.address,
            topic: b"",
            properties: b"",
            body_crc: 0,
            queue_id: 0,
            flag: 0,
            locator: 0,
            sys_flag: 0,
            born_ms: 0,
            store_ms: 0,
            reconsume_times: 0,
            prepared_locator: 0,
        }
    }
}

fn serve(mut stream: TcpStream, broker: &Mutex<Broker>) {
    let (mut frames, mut buffer) = (Frames::default(), vec![0; 65536]);
    while let Ok(len @ 1..) = stream.read(&mut buffer) {
        let (mut read, mut out) = (Bytes::copy_from_slice(&buffer[..len]), BytesMut::new());
        while let Some(bytes) = frames.take(&mut read).unwrap() {
            broker.lock().unwrap().answer(&Frame::parse(&bytes).unwrap(), &mut out);
        }
        stream.write_all(&out).ok();
    }
}

fn run(fault: Fault, workload: &Workload) -> anyhow::Result<Report> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    let broker = Arc::new(Mutex::new(Broker { address, fault, sends: 0, bodies: Vec::new() }));
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let broker = broker.clone();
            thread::spawn(move || serve(stream, &broker));
        }
    });
    measure(&[address.to_string().into()], &Default::default(), workload, &[], &|_| Ok(()))
}

/// Ends after 100 sends.
fn workload() -> Workload {
    Workload {
        shape: "3x4".parse().unwrap(),
        body_bytes: 300_000,
        queues: 1,
        pace: None,
        warm_up: Duration::ZERO,
        duration: Duration::from_secs(60),
        max_bytes: 100 * 300_000,
    }
}

#[test]
fn a_sound_broker_gives_everything_back() {
    let report = run(Fault::None, &workload()).unwrap();
    assert!(report.cut_short && report.refusals.is_empty());
    assert_eq!((report.read_back.messages, report.unanswered), (100, 0));
}

#[test]
fn a_refusal_is_counted_apart() {
    let report = run(Fault::RefusedButStored, &workload()).unwrap();
    let refusals: Vec<_> = report.refusals.iter().map(|it| (it.code, it.count)).collect();
    assert_eq!((refusals, report.read_back.messages), (vec![(reply::SYSTEM_BUSY, 1)], 99));
}

#[test]
fn a_broken_promise_fails_the_run() {
    for (fault, words) in [
        (Fault::Lost, "acknowledged 100 messages in queue 0, and gave back 99"),
        (Fault::Changed, "the body at offset 2 of queue 0 has changed"),
        (Fault::Swapped, "not at their acknowledged offsets"),
    ] {
        let error = run(fault, &workload()).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn a_stall_counts_against_every_paced_send_that_it_holds_up() {
    // Ten sends, all due within a tenth of the stall, and one in flight at a time.
    let (shape, pace, max_bytes) = ("1x1".parse().unwrap(), Some(300), 10 * 300_000);
    let report = run(Fault::Stalled, &Workload { shape, pace, max_bytes, ..workload() }).unwrap();
    assert!(report.latency_micros.p50 > 0.8 * STALL.as_micros() as f64, "{report:?}");
    assert!(report.unsent > 0);
}
