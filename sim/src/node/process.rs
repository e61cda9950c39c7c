//! One life of the broker's process. This is the adapter: it carries out what the workers ask for.

use std::collections::{BTreeMap, VecDeque};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use gantry_core::disk::{DiskOp, DiskTicket};
use gantry_core::{
    Config, ConnectionId, Fatal, Input, Mail, Output, Service, StoreSummary, Worker, WorkerId,
};
use rand::RngExt;

use super::memory::{Allowance, Buffers};
use super::peers::Peers;
use super::{Machine, NodeEvent};
use crate::agenda::{Alarm, Event};
use crate::check::{Verdict, ensure};
use crate::disk::Progress;
use crate::net::{Ending, LinkId, Party, Side, Signal};
use crate::random::Draw;
use crate::world::Env;

/// A worker whose deadline brings nothing this often in a row would keep a real core busy.
const MAX_IDLE_TURNS: u32 = 1000;

const DIAL_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ProcessEvent {
    Turn(u16),
    Mail {
        from: u16,
        to: u16,
    },
    /// The disk operation with this key is due.
    Disk(u32),
    DialTimeout(LinkId),
}

struct Thread {
    worker: Worker,
    inbox: Vec<Input>,
    alarm: Alarm,
    /// How long it takes to wake. Some threads are much slower than others.
    lag: Duration,
    /// By receiver, the mail that is on its way.
    outboxes: Vec<VecDeque<Mail>>,
    idle_turns: u32,
    /// What its disk reads in flight will bring.
    reading_bytes: usize,
    /// What was unread when its connections closed. It may still carry that out.
    orphaned_bytes: usize,
    ready: bool,
    outcome: Option<Result<(), Fatal>>,
}

pub(super) struct Process {
    node: usize,
    number: u32,
    peers: Peers,
    config: Arc<Config>,
    threads: Vec<Thread>,
    /// The worker of each connection.
    links: BTreeMap<LinkId, (u16, Buffers)>,
    /// The worker of each disk operation, its ticket, and how much it reads.
    operations: BTreeMap<u32, (u16, DiskTicket, usize)>,
    shards: usize,
    newly_ready: Option<StoreSummary>,
    stopping: bool,
}

impl Process {
    pub(super) fn start(
        env: &mut Env,
        machine: &mut Machine,
        config: Arc<Config>,
        (node, number): (usize, u32),
    ) -> Self {
        let Machine { random, clock, .. } = machine;
        let now = clock.read(env.agenda.now());
        let thread = |id| Thread {
            worker: Worker::new(Arc::clone(&config), WorkerId(id), random.random(), now),
            inbox: Vec::new(),
            alarm: Alarm::default(),
            lag: Duration::from_micros(random.magnitude(5, 1000)),
            outboxes: (0..config.workers).map(|_| VecDeque::new()).collect(),
            idle_turns: 0,
            reading_bytes: 0,
            orphaned_bytes: 0,
            ready: false,
            outcome: None,
        };
        let mut process = Self {
            node,
            number,
            peers: Peers::default(),
            threads: (0..config.workers).map(thread).collect(),
            config,
            links: BTreeMap::new(),
            operations: BTreeMap::new(),
            shards: 0,
            newly_ready: None,
            stopping: false,
        };
        process.wake_all(env, machine);
        process
    }

    pub(super) fn was_ready(&self) -> bool {
        self.threads.iter().all(|thread| thread.ready)
    }

    pub(super) fn was_open(&self) -> bool {
        self.threads.iter().all(|thread| thread.ready && thread.worker.is_open())
    }

    pub(super) fn is_serving(&self) -> bool {
        self.was_ready() && !self.stopping
    }

    pub(super) fn survey(&self) -> gantry_core::survey::Survey {
        self.threads[0].worker.survey()
    }

    /// What the store is, once, when the last worker has become ready.
    pub(super) fn take_ready(&mut self) -> Option<StoreSummary> {
        self.newly_ready.take()
    }

    /// How the process ended, once every worker has stopped.
    pub(super) fn outcome(&self) -> Option<Result<(), Fatal>> {
        let outcomes = self.threads.iter().map(|thread| thread.outcome.as_ref());
        outcomes.clone().all(|it| it.is_some()).then(|| outcomes.flatten().cloned().collect())
    }

    pub(super) fn stop(&mut self, env: &mut Env, machine: &mut Machine) {
        if !std::mem::replace(&mut self.stopping, true) {
            (0..self.config.workers).for_each(|id| self.give(env, machine, id, Input::Stop));
        }
    }

    /// The kernel closes what the process had open.
    pub(super) fn end(mut self, env: &mut Env, how: Ending) {
        while let Some((&link, _)) = self.links.first_key_value() {
            self.close(env, link, how);
        }
        self.peers.close_all(env, how);
        env.tap.process_ended(&mut env.model, env.agenda.now());
        env.workloads.process_ended(self.node);
    }

    pub(super) fn wake_all(&mut self, env: &mut Env, machine: &mut Machine) {
        (0..self.config.workers).for_each(|id| self.wake(env, machine, id));
    }

    pub(super) fn signal(
        &mut self,
        env: &mut Env,
        machine: &mut Machine,
        (link, side): (LinkId, Side),
        signal: Signal,
    ) {
        if self.peers.side(link).is_some() {
            let (id, input) = self.peers.signal(env, link, signal);
            return self.give(env, machine, id, input);
        }
        // A node of a cluster takes connections while it passes its work on.
        let is_listening = self.was_ready() && (!self.stopping || self.config.cluster.is_some());
        let (now, connection) = (env.agenda.now(), ConnectionId(link.0 as u64));
        let Some(&mut (id, ref mut buffers)) = self.links.get_mut(&link) else {
            return match signal {
                Signal::Opened if side == Side::Broker && is_listening => {
                    self.accept(env, machine, link)
                }
                _ => env.net.close(&mut env.agenda, link, side, Ending::Reset),
            };
        };
        let input = match signal {
            Signal::Data(bytes) => {
                buffers.unread_bytes += bytes.len();
                env.tap.received(&mut env.model, now, link, bytes.clone());
                env.workloads.received(&env.model, now, link, bytes.clone());
                Input::Received { connection, bytes }
            }
            Signal::Taken(len) => {
                buffers.unsent_bytes -= len;
                env.tap.taken(now, link, len);
                env.workloads.taken(link, len);
                Input::Sent { connection, len }
            }
            Signal::Closed => {
                self.close(env, link, Ending::Orderly);
                Input::Disconnected(connection)
            }
            Signal::Opened => unreachable!("a connection opens once"),
        };
        self.give(env, machine, id, input);
    }

    pub(super) fn handle(
        &mut self,
        env: &mut Env,
        machine: &mut Machine,
        event: ProcessEvent,
    ) -> Verdict {
        match event {
            ProcessEvent::Turn(id) => return self.turn(env, machine, id),
            ProcessEvent::Mail { from, to } => {
                let outbox = &mut self.threads[usize::from(from)].outboxes[usize::from(to)];
                let mail = outbox.pop_front().expect("each event stands for one mail");
                self.give(env, machine, to, Input::Mail(mail));
            }
            ProcessEvent::DialTimeout(link) if self.peers.is_dialling(link) => {
                self.signal(env, machine, (link, Side::Client), Signal::Closed)
            }
            ProcessEvent::DialTimeout(_) => {}
            ProcessEvent::Disk(key) => match machine.disk.advance(key as usize) {
                Progress::Later(delay) => self.await_disk(env, machine, key, delay),
                Progress::Finished(result) => {
                    let (id, ticket, len) = self.operations.remove(&key).expect("it was started");
                    self.threads[usize::from(id)].reading_bytes -= len;
                    tracing::trace!(worker = id, ?ticket, error = ?result.as_ref().err(), "disk: done");
                    self.give(env, machine, id, Input::Disk { ticket, result });
                }
            },
        }
        Ok(())
    }

    fn event(&self, event: ProcessEvent) -> Event {
        Event::Node(self.node, NodeEvent::Process(self.number, event))
    }

    fn accept(&mut self, env: &mut Env, machine: &mut Machine, link: LinkId) {
        let id = machine.random.random_range(0..self.config.workers);
        let ends = env.net.ends(link);
        let service = ends.service();
        let (Party::Client(dialler) | Party::Node(dialler)) = ends.dialler;
        if self.config.cluster.is_none() && (service == Service::Peer || ends.broker() > 0) {
            return env.net.close(&mut env.agenda, link, Side::Broker, Ending::Reset);
        }
        let peer = (Ipv4Addr::new(10, 0, 1, dialler as u8), 32768 | link.0 as u16).into();
        let (connection, local) =
            (ConnectionId(link.0 as u64), SocketAddr::from((machine.ip, ends.port)));
        if service == Service::Peer {
            self.peers.insert(link, id, None);
        } else {
            self.links.insert(link, (id, Buffers::default()));
            // Only workloads speak it, and they have a tap of their own.
            if service != Service::Grpc {
                env.tap.opened(env.agenda.now(), link, ends.broker());
            }
        }
        env.net.accept(&mut env.agenda, link);
        self.give(env, machine, id, Input::Connected { connection, service, local, peer });
    }

    fn close(&mut self, env: &mut Env, link: LinkId, how: Ending) {
        self.peers.close(env, link, how);
        if let Some((id, buffers)) = self.links.remove(&link) {
            self.threads[usize::from(id)].orphaned_bytes += buffers.unread_bytes;
            env.tap.closed(env.agenda.now(), link);
            env.workloads.closed(env.agenda.now(), link);
            env.net.close(&mut env.agenda, link, Side::Broker, how);
        }
    }

    fn give(&mut self, env: &mut Env, machine: &mut Machine, id: u16, input: Input) {
        let inbox = &mut self.threads[usize::from(id)].inbox;
        inbox.push(input);
        if inbox.len() == 1 {
            self.wake(env, machine, id);
        }
    }

    fn wake(&mut self, env: &mut Env, machine: &mut Machine, id: u16) {
        let event = self.event(ProcessEvent::Turn(id));
        let thread = &mut self.threads[usize::from(id)];
        let due = env.agenda.now() + machine.random.latency(thread.lag);
        thread.alarm.set(&mut env.agenda, due, event);
    }

    fn turn(&mut self, env: &mut Env, machine: &mut Machine, id: u16) -> Verdict {
        let event = self.event(ProcessEvent::Turn(id));
        let (index, now) = (usize::from(id), machine.clock.read(env.agenda.now()));
        let thread = &mut self.threads[index];
        thread.alarm.rang();
        if machine.freezes > 0 || thread.outcome.is_some() {
            return Ok(());
        }
        let is_due = thread.worker.deadline().is_some_and(|deadline| deadline <= now.monotonic);
        thread.idle_turns =
            if thread.inbox.is_empty() && is_due { thread.idle_turns + 1 } else { 0 };
        thread.inbox.drain(..).for_each(|input| thread.worker.handle(now, input));
        thread.worker.turn(now);
        while let Some(output) = self.threads[index].worker.poll_output() {
            self.carry_out(env, machine, id, output)?;
        }

        self.check_memory(env, id)?;
        let thread = &mut self.threads[index];
        if let Some(deadline) = thread.worker.deadline() {
            if deadline > now.monotonic + Duration::from_millis(1) {
                thread.idle_turns = 0;
            }
            ensure!(thread.idle_turns < MAX_IDLE_TURNS, Progress, "worker {id} spins");
            let due = machine.clock.when(deadline).max(env.agenda.now());
            thread.alarm.set(&mut env.agenda, due + thread.lag, event);
        }
        Ok(())
    }

    fn check_memory(&mut self, env: &Env, id: u16) -> Verdict {
        let own = self.links.values_mut().filter(|(owner, _)| *owner == id);
        let connections = own.map(|(_, buffers)| {
            buffers.unread_bytes *= usize::from(buffers.paused);
            *buffers
        });
        let thread = &self.threads[usize::from(id)];
        let largest_send_bytes = env.model.largest_send_bytes();
        Allowance { config: &self.config, shards: self.shards, largest_send_bytes }.check(
            thread.worker.buffered_bytes(),
            connections,
            thread.reading_bytes,
            thread.orphaned_bytes,
        )
    }

    fn carry_out(
        &mut self,
        env: &mut Env,
        machine: &mut Machine,
        id: u16,
        output: Output,
    ) -> Verdict {
        let link_of = |connection: ConnectionId| LinkId(connection.0 as usize);
        let thread = &mut self.threads[usize::from(id)];
        match output {
            Output::Send { connection, chunks } => {
                let (link, bytes) = (link_of(connection), Bytes::from(chunks.concat()));
                env.trace.bytes(&bytes);
                if let Some(side) = self.peers.side(link) {
                    env.net.write(&mut env.agenda, link, side, bytes);
                    return Ok(());
                }
                env.tap.sent(&mut env.model, env.agenda.now(), link, bytes.clone())?;
                env.workloads.sent(&env.model, env.agenda.now(), link, bytes.clone())?;
                if let Some((_, buffers)) = self.links.get_mut(&link) {
                    buffers.unsent_bytes += bytes.len();
                    env.net.write(&mut env.agenda, link, Side::Broker, bytes);
                }
            }
            Output::Pause(connection) | Output::Resume(connection) => {
                let (link, paused) = (link_of(connection), matches!(output, Output::Pause(_)));
                if let Some((_, buffers)) = self.links.get_mut(&link) {
                    buffers.paused = paused;
                    env.net.set_paused(&mut env.agenda, link, Side::Broker, paused);
                }
            }
            Output::Close(connection) => self.close(env, link_of(connection), Ending::Orderly),
            Output::Disk { ticket, op } => {
                tracing::trace!(worker = id, ?ticket, "disk: {op}");
                if let DiskOp::Write { chunks, .. } = &op {
                    chunks.iter().for_each(|chunk| env.trace.bytes(chunk));
                }
                let len = if let DiskOp::Read { len, .. } = op { len } else { 0 };
                thread.reading_bytes += len;
                machine.trip(env, &op);
                let (key, delay) = machine.disk.start(op);
                self.operations.insert(key as u32, (id, ticket, len));
                self.await_disk(env, machine, key as u32, delay);
            }
            Output::Mail { to: WorkerId(to), mail } => {
                assert_ne!(to, id, "a worker mails itself");
                thread.outboxes[usize::from(to)].push_back(mail);
                let delay = machine.random.latency(thread.lag);
                env.agenda.after(delay, self.event(ProcessEvent::Mail { from: id, to }));
            }
            Output::Dial { ticket, address } => {
                let link = env.net.dial(&mut env.agenda, Party::Node(self.node), &address);
                self.peers.insert(link, id, Some(ticket));
                env.agenda.after(DIAL_TIMEOUT, self.event(ProcessEvent::DialTimeout(link)));
            }
            Output::Operator { .. } => unreachable!("no operator asks"),
            Output::Ready(store) => {
                thread.ready = true;
                self.shards = super::shards_of(&self.config, store).into();
                self.newly_ready = self.was_ready().then_some(store);
            }
            Output::Stopped(outcome) => {
                ensure!(outcome.is_err() || self.stopping, StaysUp, "worker {id} stopped unasked");
                thread.outcome = Some(outcome);
            }
        }
        Ok(())
    }

    fn await_disk(&self, env: &mut Env, machine: &mut Machine, key: u32, delay: Duration) {
        if delay > machine.usual_disk_delay {
            machine.hinder_until(env, env.agenda.now() + delay);
        }
        env.agenda.after(delay, self.event(ProcessEvent::Disk(key)));
    }
}
