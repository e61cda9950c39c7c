//! A process's connections with other nodes. No checker listens on them.

use std::collections::BTreeMap;

use gantry_core::{ConnectionId, DialTicket, Input};

use crate::net::{Ending, LinkId, Side, Signal};
use crate::world::Env;

#[derive(Debug, Default)]
pub(super) struct Peers(BTreeMap<LinkId, End>);

#[derive(Debug, Clone, Copy)]
struct End {
    worker: u16,
    side: Side,
    /// Set until the connection is made.
    dialling: Option<DialTicket>,
}

impl Peers {
    pub(super) fn insert(&mut self, link: LinkId, worker: u16, dialling: Option<DialTicket>) {
        let side = if dialling.is_some() { Side::Client } else { Side::Broker };
        self.0.insert(link, End { worker, side, dialling });
    }

    pub(super) fn side(&self, link: LinkId) -> Option<Side> {
        Some(self.0.get(&link)?.side)
    }

    /// What a signal means, and for which worker.
    pub(super) fn signal(&mut self, env: &mut Env, link: LinkId, signal: Signal) -> (u16, Input) {
        let (end, connection) =
            (self.0.get_mut(&link).expect("it is ours"), ConnectionId(link.0 as u64));
        let (worker, dialling) = (end.worker, end.dialling.take());
        let input = match (signal, dialling) {
            (Signal::Opened, Some(ticket)) => {
                Input::Dialled { ticket, connection: Some(connection) }
            }
            (Signal::Closed, _) => {
                self.close(env, link, Ending::Orderly);
                dialling.map_or(Input::Disconnected(connection), |ticket| Input::Dialled {
                    ticket,
                    connection: None,
                })
            }
            (Signal::Data(bytes), _) => Input::Received { connection, bytes },
            (Signal::Taken(len), _) => Input::Sent { connection, len },
            (Signal::Opened, None) => unreachable!("a connection opens once"),
        };
        (worker, input)
    }

    pub(super) fn is_dialling(&self, link: LinkId) -> bool {
        self.0.get(&link).is_some_and(|end| end.dialling.is_some())
    }

    pub(super) fn close(&mut self, env: &mut Env, link: LinkId, how: Ending) {
        if let Some(end) = self.0.remove(&link) {
            env.net.close(&mut env.agenda, link, end.side, how);
        }
    }

    pub(super) fn close_all(&mut self, env: &mut Env, how: Ending) {
        while let Some((&link, _)) = self.0.first_key_value() {
            self.close(env, link, how);
        }
    }
}
