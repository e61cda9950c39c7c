//! The clients' machines, and the applications that run on them.

mod consumer;
mod grower;
pub(crate) mod intruder;
mod operator;
mod producer;
mod requests;
mod tool;
mod workloads;

use gantry_core::client::{Address, Input, Machine, Output, Queue};
use gantry_core::{Config, ConnectionId, Map, Moment, Now};

use crate::agenda::{Alarm, Event};
use crate::check::{Verdict, ensure};
use crate::clock::Clock;
use crate::journal::Subject;
use crate::net::{BROKER_IP, Ending, LinkId, NAME_SERVER_PORT, Party, Side, Signal};
use crate::random::{self, Random};
use crate::scenario::{GroupSpec, ProducerSpec, Spec, ToolKind, ToolSpec};
use crate::world::Env;

/// A client that takes this many turns while no time passes would never take its last.
const MAX_TURNS_AT_ONCE: u32 = 10_000;

/// What runs on a client's machine.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Role<'a> {
    /// Creates the topics at the start.
    Setup,
    /// Changes the roster when it is told to.
    Steward,
    /// Reads everything back at the end.
    Audit,
    Producer(&'a ProducerSpec),
    Consumer(&'a GroupSpec),
    Tool(&'a ToolSpec),
    /// The numbers of a workload, and of one of its clients.
    Worker(usize, usize),
}

/// An application with its client library, for one life of its process.
trait Actor {
    fn socket(&mut self) -> &mut dyn Socket;

    /// Does what is due, and says when it next wants to by its own clock.
    fn act(&mut self, context: &mut Context) -> Verdict<Option<Moment>>;

    /// Whether it has nothing more to wait for, so that the run may go on without it.
    fn is_done(&self) -> bool {
        true
    }

    /// Asks it to exit in good order, which it does as soon as it [`is_done`](Self::is_done).
    fn stop(&mut self, _now: Now) {}

    fn is_reading(&self) -> bool {
        true
    }
}

/// The side of a [`Machine`] that faces the network.
trait Socket {
    fn handle(&mut self, now: Now, input: Input);
    fn poll_output(&mut self) -> Option<Output>;
    fn deadline(&self) -> Option<Moment>;
}

impl<M: Machine> Socket for M {
    fn handle(&mut self, now: Now, input: Input) {
        Machine::handle(self, now, input);
    }

    fn poll_output(&mut self) -> Option<Output> {
        Machine::poll_output(self)
    }

    fn deadline(&self) -> Option<Moment> {
        Machine::deadline(self)
    }
}

/// What an application has of its machine and of the run.
struct Context<'a> {
    /// By the machine's own clocks.
    now: Now,
    machine: &'a mut Workstation,
    env: &'a mut Env,
}

/// What outlives a client's process.
#[derive(Debug)]
struct Workstation {
    index: usize,
    name: String,
    random: Random,
    /// Where a broadcasting consumer keeps its place.
    saved_offsets: Map<Queue, u64>,
}

/// A client's machine, with a supervisor that keeps its process running.
pub(crate) struct Host<'a> {
    spec: &'a Spec,
    /// `None` while it has no part in the run.
    role: Option<Role<'a>>,
    machine: Workstation,
    pub(crate) clock: Clock,
    actor: Option<Box<dyn Actor + 'a>>,
    links: Map<LinkId, ConnectionId>,
    inbox: Vec<Input>,
    alarm: Alarm,
    /// When it last had a turn, and how many it had then.
    turns: (Moment, u32),
    reading: bool,
    stopping: bool,
    outages: u32,
    freezes: u32,
}

impl<'a> Host<'a> {
    pub(crate) fn new(spec: &'a Spec, seed: u64, index: usize, name: String) -> Self {
        let mut random = random::stream(seed, &format!("client {name}"));
        Self {
            spec,
            role: None,
            clock: Clock::new(&mut random),
            machine: Workstation { index, name, random, saved_offsets: Map::default() },
            actor: None,
            links: Map::default(),
            inbox: Vec::new(),
            alarm: Alarm::default(),
            turns: Default::default(),
            reading: true,
            stopping: false,
            outages: 0,
            freezes: 0,
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.machine.name
    }

    /// Ends what runs here, and starts something else or nothing.
    pub(crate) fn assign(&mut self, env: &mut Env, role: Option<Role<'a>>) {
        self.end_process(env, Ending::Orderly);
        self.role = role;
        self.wake(env);
    }

    pub(crate) fn is_done(&self) -> bool {
        self.role.is_none() || !self.stopping && self.actor.as_ref().is_some_and(|it| it.is_done())
    }

    /// Ends the process in the given way, or else lets it exit in good order.
    pub(crate) fn begin_outage(&mut self, env: &mut Env, abruptly: Option<Ending>) {
        self.outages += 1;
        match (abruptly, &mut self.actor) {
            (Some(how), _) => self.end_process(env, how),
            (None, Some(actor)) => {
                actor.stop(self.clock.read(env.agenda.now()));
                self.stopping = true;
                self.wake(env);
            }
            (None, None) => {}
        }
    }

    pub(crate) fn end_outage(&mut self, env: &mut Env) {
        self.outages -= 1;
        self.wake(env);
    }

    pub(crate) fn freeze(&mut self) {
        self.freezes += 1;
    }

    pub(crate) fn thaw(&mut self, env: &mut Env) {
        self.freezes -= 1;
        self.wake(env);
    }

    pub(crate) fn signal(&mut self, env: &mut Env, link: LinkId, signal: Signal) {
        let Some(&connection) = self.links.get(&link) else { return };
        let input = match signal {
            Signal::Opened => Input::Connected(connection),
            Signal::Data(bytes) => Input::Received { connection, bytes },
            Signal::Taken(_) => return,
            Signal::Closed => {
                self.close(env, link, Ending::Orderly);
                Input::Disconnected { connection, cause: "closed by the peer".into() }
            }
        };
        self.inbox.push(input);
        self.wake(env);
    }

    pub(crate) fn turn(&mut self, env: &mut Env) -> Verdict {
        self.alarm.rang();
        let Some(role) = self.role.filter(|_| self.freezes == 0) else { return Ok(()) };
        if self.actor.is_none() && self.outages > 0 {
            return Ok(());
        }
        let (index, true_now) = (self.machine.index, env.agenda.now());
        self.turns = (true_now, if self.turns.0 == true_now { self.turns.1 + 1 } else { 0 });
        ensure!(self.turns.1 < MAX_TURNS_AT_ONCE, Progress, "{} spins", self.machine.name);
        let now = self.clock.read(true_now);
        let context = &mut Context { now, machine: &mut self.machine, env };
        let mut actor = self.actor.take().unwrap_or_else(|| launch(self.spec, role, context));
        self.inbox.drain(..).for_each(|input| actor.socket().handle(now, input));
        if actor.socket().deadline().is_some_and(|deadline| deadline <= now.monotonic) {
            actor.socket().handle(now, Input::Timer);
        }
        let next_act = actor.act(context)?;
        while let Some(output) = actor.socket().poll_output() {
            self.carry_out(env, output);
        }
        if let Some(deadline) = Moment::earliest([next_act, actor.socket().deadline()]) {
            self.alarm.set(&mut env.agenda, self.clock.when(deadline), Event::Client(index));
        }
        if self.reading != actor.is_reading() {
            self.reading = actor.is_reading();
            for &link in self.links.keys() {
                env.net.set_paused(&mut env.agenda, link, Side::Client, !self.reading);
            }
        }
        let has_exited = self.stopping && actor.is_done();
        self.actor = Some(actor);
        if has_exited {
            self.end_process(env, Ending::Orderly);
            self.wake(env);
        }
        Ok(())
    }

    fn carry_out(&mut self, env: &mut Env, output: Output) {
        let link_of = |id| self.links.iter().find(|&(_, &it)| it == id).map(|(&link, _)| link);
        match output {
            Output::Connect { connection, address } => {
                let link =
                    env.net.dial(&mut env.agenda, Party::Client(self.machine.index), &address);
                self.links.insert(link, connection);
                if let Some(Role::Worker(workload, client)) = self.role {
                    env.workloads.dialed(link, workload, client);
                }
            }
            Output::Send { connection, bytes } => {
                env.trace.bytes(&bytes);
                if let Some(link) = link_of(connection) {
                    env.net.write(&mut env.agenda, link, Side::Client, bytes);
                }
            }
            Output::Close(connection) => {
                if let Some(link) = link_of(connection) {
                    self.close(env, link, Ending::Orderly);
                }
            }
        }
    }

    pub(crate) fn wake(&mut self, env: &mut Env) {
        let due = env.agenda.now();
        self.alarm.set(&mut env.agenda, due, Event::Client(self.machine.index));
    }

    fn close(&mut self, env: &mut Env, link: LinkId, how: Ending) {
        self.links.swap_remove(&link);
        env.tap.abandoned(link);
        env.net.close(&mut env.agenda, link, Side::Client, how);
    }

    fn end_process(&mut self, env: &mut Env, how: Ending) {
        while let Some((&link, _)) = self.links.last() {
            self.close(env, link, how);
        }
        (self.actor, self.stopping, self.reading) = (None, false, true);
        self.inbox.clear();
        env.deliveries.died(&self.machine.name);
        let lane = Some(self.machine.index);
        env.journal.end(env.agenda.now(), lane, |subject| matches!(subject, Subject::Reads(_)));
    }
}

fn launch<'a>(spec: &'a Spec, role: Role<'a>, context: &mut Context) -> Box<dyn Actor + 'a> {
    match role {
        Role::Setup => Box::new(operator::Operator::setting_up(spec)),
        Role::Steward => Box::new(operator::Operator::with(std::iter::empty())),
        Role::Audit => Box::new(operator::Operator::auditing(&context.env.model)),
        Role::Producer(producer) => Box::new(producer::Sender::new(producer, context)),
        Role::Consumer(group) => Box::new(consumer::Receiver::new(group, context)),
        Role::Tool(ToolSpec { kind: ToolKind::Grower, every, .. }) => {
            Box::new(grower::Grower::new(every.0, context))
        }
        Role::Tool(tool) => Box::new(tool::Tool::new(spec, tool)),
        Role::Worker(workload, client) => Box::new(workloads::Worker::new(workload, client)),
    }
}

fn name_server() -> Address {
    format!("{BROKER_IP}:{NAME_SERVER_PORT}").into()
}

fn broker() -> Address {
    broker_numbered(0)
}

fn broker_numbered(number: usize) -> Address {
    let port =
        Config::default().broker_port + gantry_core::config::BROKER_PORT_STEP * number as u16;
    format!("{BROKER_IP}:{port}").into()
}
