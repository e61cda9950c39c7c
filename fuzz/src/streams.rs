//! Raw bytes on each port of a worker, cut into reads anywhere.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use gantry_core::client::calls::{self, Call};
use gantry_core::grpc::Client;
use gantry_core::grpc::schema::{Message, Rpc, SendRequest, SystemProperties};
use gantry_core::wire::{FrameWriter, Head};
use gantry_core::{Input, Service};

use crate::rig::{Rig, queue, send, tiny};

/// The first byte chooses the port, and the second the length of a read.
pub(crate) fn run(input: &[u8]) -> bool {
    let Some((&[port, cut], stream)) = input.split_first_chunk() else { return false };
    let mut rig = Rig::new(tiny());
    let connection =
        rig.admit([Service::Broker, Service::NameServer, Service::Grpc][usize::from(port) % 3]);
    for bytes in stream.chunks(1 + usize::from(cut).pow(2)).map(Bytes::copy_from_slice) {
        rig.handle(Input::Received { connection, bytes });
        rig.run();
    }
    let is_answered = rig.guests.get(&connection).is_some_and(|bytes| !bytes.is_empty());
    rig.wait(Duration::from_secs(20));
    rig.succeed(calls::put_group("bystander"));
    is_answered
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let mut client = Client::new("client", 1 << 16);
    let system_properties = SystemProperties { message_id: "id".into(), ..Default::default() };
    let message =
        Message { topic: "T".into(), system_properties, body: "x".into(), ..Default::default() };
    client.set_header("grpc-timeout", "3S");
    client.call(Rpc::SendMessage, &SendRequest { messages: vec![message] }).unwrap();
    let http2 = client.take_output().unwrap();
    // Headers as gRPC's C core writes them when it has several addresses.
    let listed = b"\0\0\x17\x01\x04\0\0\0\x03\x83\x86\x84\x40\x0a:authority\x07a:1,b:2";
    vec![
        [&[0, 9][..], &frame(send(&queue("T", 0), "TAGS\u{1}a", "x")).repeat(2)].concat(),
        [&[1, 0][..], &frame(calls::route("TBW102"))].concat(),
        [&[2, 5][..], &http2].concat(),
        [&[2, 5][..], &http2[..24], b"\0\0\0\x04\0\0\0\0\0", listed].concat(),
    ]
}

fn frame(call: impl Call) -> BytesMut {
    let mut bytes = BytesMut::new();
    let head = Head::request(call.code(), 1);
    call.write(FrameWriter::new(&mut bytes, head));
    bytes
}
