//! A whole worker under sessions of requests in both protocols. Each request must be answered once,
//! and the store must open again.
//!
//! An input is a script such as those in `sessions/`. A line is `WHO WHAT & KEY=VALUE & ...`:
//!
//! | Who | What | Keys |
//! |---|---|---|
//! | `a`, `b`: the broker's port. `n`: the name server's | A request code | Header fields, `body` and `item` of a batch |
//! | `g`, `h`: gRPC | A call | Paths of field numbers |
//! | `wait` | Milliseconds | |
//! | `close` | One of the above | |
//! | `power`, `full`, `stall`, `resume`: the disk | | |
//!
//! In a value, `^` and `~` are the separators of properties, and `$NAME` is from an earlier reply.

mod grpc;
mod remoting;

use std::collections::BTreeMap;
use std::time::Duration;

use gantry_core::access::Access;
use gantry_core::client::calls;
use gantry_core::{Config, ConnectionId, Input, Service};

use crate::rig::{HOUR, Rig, queue, send, tiny};

/// Longer than any request is held.
const LONGEST_HOLD: Duration = Duration::from_secs(320);

/// What replies have said, by name.
type Heard = BTreeMap<String, String>;

type Fields<'a> = Vec<(&'a str, String)>;

enum Guest {
    Remoting(remoting::Guest),
    Grpc(Box<grpc::Guest>),
}

struct Session {
    rig: Rig,
    guests: BTreeMap<String, (ConnectionId, Guest)>,
    heard: Heard,
}

pub(crate) fn run(input: &[u8]) -> bool {
    let access = Access { allow_anonymous: true, ..Access::default() };
    let (mut rig, canary) = (Rig::new(Config { access, ..tiny() }), queue("canary-5f3a9c", 0));
    rig.succeed(send(&canary, "", "alive"));
    let mut session = Session { rig, guests: BTreeMap::new(), heard: Heard::new() };
    for line in String::from_utf8_lossy(input).lines().take(100) {
        session.play(line);
        session.listen();
    }
    session.play("resume");
    session.rig.wait(LONGEST_HOLD);
    session.listen();
    for (_, guest) in session.guests.values() {
        if let Guest::Remoting(guest) = guest {
            assert!(guest.awaited.is_empty(), "never answered: {:?}", guest.awaited);
        }
    }
    session.play("power");
    assert!(session.rig.call(calls::max_offset(&canary)).unwrap().offset().unwrap() >= 1);
    !session.heard.is_empty()
}

impl Session {
    fn play(&mut self, line: &str) {
        let mut parts = line.split('&').map(str::trim);
        let first = parts.next().unwrap_or_default();
        let (who, what) = first.split_once(' ').unwrap_or((first, ""));
        let fields = parts.filter_map(|part| part.split_once('='));
        let fields = fields.map(|(key, value)| (key, self.spelled(value))).collect();
        let rig = &mut self.rig;
        match who {
            "a" | "b" => self.ask(who, Service::Broker, what, fields),
            "n" => self.ask(who, Service::NameServer, what, fields),
            "g" | "h" => self.ask(who, Service::Grpc, what, fields),
            "wait" => rig.wait(Duration::from_millis(what.parse().unwrap_or(1)).min(HOUR / 4)),
            "close" => {
                let Some((connection, _)) = self.guests.remove(what) else { return };
                rig.handle(Input::Disconnected(connection));
            }
            "power" => {
                rig.disk.refuses_a_write = false;
                rig.cut_power(Duration::from_secs(1), usize::MAX);
            }
            "full" => rig.disk.refuses_a_write = true,
            "stall" => rig.disk_steps = 0,
            "resume" => rig.disk_steps = usize::MAX,
            _ => {}
        }
        self.rig.run();
    }

    fn spelled(&self, value: &str) -> String {
        let value = value.replace('^', "\u{1}").replace('~', "\u{2}");
        let heard = self.heard.iter().filter(|_| value.contains('$'));
        heard.fold(value.clone(), |text, (name, said)| text.replace(&format!("${name}"), said))
    }

    fn ask(&mut self, who: &str, service: Service, what: &str, fields: Fields) {
        let (connection, guest) = self.guests.entry(who.into()).or_insert_with(|| {
            let guest = match service {
                Service::Grpc => Guest::Grpc(Box::new(grpc::Guest::new(who))),
                _ => Guest::Remoting(remoting::Guest::default()),
            };
            (self.rig.admit(service), guest)
        });
        let bytes = match guest {
            Guest::Remoting(guest) => guest.request(what, fields),
            Guest::Grpc(guest) => guest.request(what, &fields),
        };
        self.rig.handle(Input::Received { connection: *connection, bytes });
    }

    fn listen(&mut self) {
        self.guests.retain(|_, (connection, guest)| {
            let Some(received) = self.rig.guests.get_mut(connection) else { return false };
            match guest {
                Guest::Remoting(guest) => guest.hear(received, &mut self.heard),
                Guest::Grpc(guest) => guest.hear(received.split().freeze(), &mut self.heard),
            }
            true
        });
    }
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let files =
        [include_str!("../../sessions/remoting.txt"), include_str!("../../sessions/grpc.txt")];
    files.iter().flat_map(|file| file.split("\n\n")).map(Vec::from).collect()
}
