//! A workload's gRPC client: takes requests as remoting frames, and gives replies as such.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use gantry_core::client::Frames;
use gantry_core::grpc::schema::*;
use gantry_core::grpc::{Client, PREFIX_BYTES, framed};
use gantry_core::wire::code::{reply, request};
use gantry_core::wire::{BadField, Frame, Head, properties, sys_flag};
use gantry_core::{Map, Moment};

use super::{Enclosure, replies};

/// The least for which a receive may hide its messages.
pub(crate) const MIN_INVISIBLE: Duration = Duration::from_secs(10);

/// The least for which the broker hides those of a push consumer.
pub(crate) const LEASE: Duration = Duration::from_secs(30);

const SETTINGS_EVERY: Duration = Duration::from_secs(10);

/// One connection.
#[derive(Debug)]
pub(crate) struct Relay {
    client: Client,
    /// The workload's topic and group.
    name: String,
    /// The broker renews the invisibility of what it receives.
    is_push: bool,
    telemetry: u32,
    settings_at: Moment,
    /// By stream.
    calls: Map<u32, Head>,
    /// By queue, offset and token.
    handles: Map<(i32, i64, i64), String>,
    /// Polls that are to be cancelled.
    doomed: Vec<u32>,
    heard: BytesMut,
    /// A stock client would repeat a refused acknowledgement. This one hangs up, which ends renewals.
    pub(crate) is_broken: bool,
}

impl Relay {
    pub(crate) fn new(id: &str, name: &str, is_push: bool) -> Self {
        let mut client = Client::new(id, 1 << 24);
        client.set_header("x-mq-language", "JAVA");
        Self {
            telemetry: client.open("Telemetry").expect("the connection is new"),
            client,
            name: name.into(),
            is_push,
            settings_at: Moment::ZERO,
            calls: Map::default(),
            handles: Map::default(),
            doomed: Vec::new(),
            heard: BytesMut::new(),
            is_broken: false,
        }
    }

    /// Does what a client does unasked.
    pub(crate) fn tend(&mut self, now: Moment) {
        if self.settings_at <= now {
            self.settings_at = now + SETTINGS_EVERY;
            let topics = vec![self.name.as_str().into()];
            let settings = Some(Settings {
                client_type: Some(ClientType::Producer as i32),
                publishing: Some(Publishing { topics, ..Publishing::default() }),
                ..Settings::default()
            });
            let command = framed(&TelemetryCommand { settings, ..TelemetryCommand::default() });
            self.client.write(self.telemetry, command, false);
        }
        for stream in std::mem::take(&mut self.doomed) {
            self.client.cancel(stream);
            self.ended(stream, &[]);
        }
    }

    /// Makes a call of each frame, and returns the bytes for the socket.
    pub(crate) fn write(&mut self, mut frames: Bytes) -> Option<Bytes> {
        let mut cutter = Frames::default();
        while let Some(frame) = cutter.take(&mut frames).expect("the workload wrote it") {
            let parsed = Frame::parse(&frame).expect("the workload wrote it");
            let (rpc, mut request) = self.translate(&parsed).expect("it has every field");
            request.extend(prost::Message::encode_to_vec(&Enclosure { frame: frame.clone() }));
            let len = (request.len() - PREFIX_BYTES) as u32;
            request[1..PREFIX_BYTES].copy_from_slice(&len.to_be_bytes());
            let Ok(stream) = self.client.open(&rpc.to_string()) else {
                self.is_broken = true;
                break;
            };
            self.client.write(stream, request, true);
            self.calls.insert(stream, parsed.head);
            if rpc == Rpc::ReceiveMessage && !self.is_push && parsed.head.opaque % 8 == 0 {
                self.doomed.push(stream);
            }
        }
        self.client.take_output()
    }

    /// Takes bytes from the socket, and returns the frames of all that has been heard.
    pub(crate) fn read(&mut self, bytes: Bytes) -> Bytes {
        self.client.feed(bytes);
        for reply in self.client.poll() {
            self.is_broken |= reply.stream == self.telemetry;
            self.ended(reply.stream, &reply.messages);
        }
        while let Some(command) = self.client.take_message(self.telemetry) {
            self.heard.extend_from_slice(&replies::check_to_frame(&command).unwrap_or_default());
        }
        self.heard.split().freeze()
    }

    fn ended(&mut self, stream: u32, messages: &[Bytes]) {
        let Some(head) = self.calls.swap_remove(&stream).filter(|it| !it.is_oneway()) else {
            return;
        };
        let frame = replies::to_frame(head, messages).expect("the tap has checked it");
        let code = Frame::parse(&frame).expect("it was just written").head.code;
        self.is_broken |= self.is_push
            && matches!(head.code, request::ACK | request::CHANGE_INVISIBLE_TIME)
            && !matches!(code, reply::SUCCESS | reply::NO_MESSAGE);
        let received = (head.code == request::POP).then(|| replies::received(messages));
        for Message { system_properties: it, .. } in received.flatten().unwrap_or_default() {
            let handle = it.receipt_handle.unwrap_or_default();
            let token = replies::token_of(&handle).unwrap_or_default();
            self.handles.insert((it.queue_id, it.queue_offset.unwrap_or_default(), token), handle);
        }
        self.heard.extend_from_slice(&frame);
    }

    fn translate(&mut self, frame: &Frame) -> Result<(Rpc, Vec<u8>), BadField> {
        let (topic, group) = (Resource::from(&*self.name), Resource::from(&*self.name));
        let span = |field| frame.number(field).map(Time::from_ms);
        let mut handle = || {
            let token = frame.text("extraInfo")?.split(' ').nth(1).and_then(|it| it.parse().ok());
            let key: (i32, i64, i64) =
                (frame.number("queueId")?, frame.number("offset")?, token.unwrap_or(0));
            Ok::<_, BadField>(self.handles.swap_remove(&key).expect("it settles what it was given"))
        };
        Ok(match frame.head.code {
            request::SEND_SHORT => {
                let messages = vec![message(topic, frame.text("i")?.as_bytes(), frame.body)];
                (Rpc::SendMessage, framed(&SendRequest { messages }))
            }
            request::POP => {
                let expression = frame.text("exp")?.into();
                let request = ReceiveRequest {
                    group,
                    message_queue: MessageQueue { topic, ..MessageQueue::default() },
                    filter_expression: FilterExpression { kind: FILTER_SQL, expression },
                    batch_size: frame.number("maxMsgNums")?,
                    invisible_duration: Some(span("invisibleTime")?),
                    auto_renew: self.is_push,
                    long_polling_timeout: Some(span("pollTime")?),
                    ..ReceiveRequest::default()
                };
                (Rpc::ReceiveMessage, framed(&request))
            }
            request::ACK => {
                let entries = vec![AckEntry { receipt_handle: handle()?, ..AckEntry::default() }];
                (Rpc::AckMessage, framed(&AckRequest { group, topic, entries }))
            }
            request::CHANGE_INVISIBLE_TIME => {
                let (receipt_handle, invisible_duration) = (handle()?, span("invisibleTime")?);
                let suspend = frame.text("suspend")? == "true";
                let request = ChangeInvisibleRequest {
                    group,
                    topic,
                    receipt_handle,
                    invisible_duration,
                    suspend,
                };
                (Rpc::ChangeInvisibleDuration, framed(&request))
            }
            request::END_TRANSACTION => {
                let (locator, token): (u64, u64) =
                    (frame.number("commitLogOffset")?, frame.number("tranStateTableOffset")?);
                let transaction_id = format!("{locator:016X}{token:08X}");
                let commits = frame.number("commitOrRollback") == Ok(sys_flag::COMMITTED);
                let resolution = if commits { COMMIT } else { ROLLBACK };
                (
                    Rpc::EndTransaction,
                    framed(&EndTransactionRequest { topic, transaction_id, resolution }),
                )
            }
            request::RECALL => {
                let recall_handle = frame.text("recallHandle")?.into();
                (Rpc::RecallMessage, framed(&RecallRequest { topic, recall_handle }))
            }
            code => unreachable!("no workload on gRPC asks for {code}"),
        })
    }
}

fn message(topic: Resource, sent: &[u8], body: &[u8]) -> Message {
    let mut message = Message { topic, body: Bytes::copy_from_slice(body), ..Message::default() };
    let system = &mut message.system_properties;
    for (key, value) in properties::iter(sent) {
        let value = String::from_utf8_lossy(value).into_owned();
        match &*String::from_utf8_lossy(key) {
            properties::TAGS => system.tag = Some(value),
            properties::KEYS => system.keys = value.split(' ').map(Into::into).collect(),
            properties::UNIQUE_KEY => system.message_id = value,
            properties::MESSAGE_GROUP => system.message_group = Some(value),
            "TIMER_DELIVER_MS" => system.delivery_timestamp = value.parse().ok().map(Time::from_ms),
            "TRAN_MSG" => system.message_type = MessageType::Transaction as i32,
            "PGROUP" => {}
            key => message.user_properties.push(Property { key: key.into(), value }),
        }
    }
    message
}
