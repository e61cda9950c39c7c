//! A message of 1 KiB to and from each of its forms on the wire.

use std::hint::black_box;

use bytes::BytesMut;
use criterion::Criterion;
use gantry_core::Config;
use gantry_core::client::calls::{self, Call};
use gantry_core::wire::batch::Item;
use gantry_core::wire::{Encoding, Frame, FrameWriter, Head, Record, body_crc, properties};

use crate::rig::{Rig, queue, send};

const PROPERTIES: &str = "UNIQ_KEY\x017F0000010F2C18B4AAC25B1E6D3A0001\x02WAIT\x01true\x02\
                          TAGS\x01paid\x02KEYS\x01order-1042\x02";

pub(crate) fn bench(criterion: &mut Criterion) {
    let (orders, body) = (queue("orders", 0), "x".repeat(1024));
    let mut time = |name: &str, work: &mut dyn FnMut()| {
        criterion.bench_function(&format!("codecs/{name}"), |bencher| bencher.iter(&mut *work));
    };
    let mut out = BytesMut::new();

    for encoding in [Encoding::Json, Encoding::Binary] {
        let write = |out: &mut BytesMut| {
            let call = black_box(send(&orders, PROPERTIES, &body));
            let head = Head { encoding, ..Head::request(call.code(), 1) };
            out.clear();
            call.write(FrameWriter::new(out, head));
        };
        time(&format!("write a send, {encoding:?}"), &mut || write(black_box(&mut out)));
        write(&mut out);
        time(&format!("parse a send, {encoding:?}"), &mut || {
            let frame = Frame::parse(black_box(&out)).unwrap();
            black_box((frame.text("b").unwrap(), frame.text("i").unwrap()));
            black_box(frame.number::<u16>("e").unwrap());
        });
    }

    let mut rig = Rig::new(Config::default());
    let (locator, _) = rig.store(send(&orders, PROPERTIES, &body));
    let reply = rig.call(calls::view_message(locator)).unwrap();
    let stored = reply.body().unwrap();
    let parse = || Record::parse(&mut black_box(stored)).unwrap();
    let record = parse();
    time("parse a record", &mut || {
        black_box(parse());
    });
    time("write a record", &mut || {
        out.clear();
        black_box(&record).encode(black_box(&mut out));
    });

    let item = Item { flag: 0, body: body.as_bytes(), properties: PROPERTIES.as_bytes() };
    time("write and parse a batch item", &mut || {
        out.clear();
        black_box(&item).encode(&mut out);
        black_box(Item::parse(&mut black_box(&out[..])).unwrap());
    });
    time("find a property", &mut || {
        black_box(properties::get(black_box(PROPERTIES.as_bytes()), properties::TAGS).unwrap());
    });
    time("checksum a body", &mut || {
        black_box(body_crc(black_box(body.as_bytes())));
    });
}
