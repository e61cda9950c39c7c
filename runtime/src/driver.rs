//! The loop that every worker runs, on every runtime.
//!
//! A round gathers all that has happened, gives the core one turn, and carries out what it wants:
//! disk work first, because it takes longest, then mail, then one write per connection.

use std::future::poll_fn;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll};
use std::time::Instant;

use gantry_core::operator::Request;
use gantry_core::{Config, Fatal, Input, Mail, Output, StoreSummary, Worker, WorkerId};

use self::clock::{Alarm, Clock};
use self::connections::Connections;
use crate::acceptor::Accepted;
use crate::control::{Control, Order};
use crate::dialer::Dialer;
use crate::disk::{Backend, Directory, Disk};
use crate::door::Reply;
use crate::doorbell::Doorbell;
use crate::mailbox::{Inbox, Outbox};
use crate::{Error, Runtime, Tls};

mod clock;
mod connections;
mod handshakes;

/// With this many sockets to serve, a worker is busy for longer than it takes to switch threads.
const BUSY_SOCKETS: usize = 4;

/// What arrives in a worker's mailbox.
pub(crate) enum Letter {
    Mail(Mail),
    Connection(Accepted),
    Operator(Box<Request>, Reply),
}

/// What ties a worker to the rest of its broker.
pub(crate) struct Wiring {
    pub(crate) id: WorkerId,
    pub(crate) config: Arc<Config>,
    /// Where the monotonic clock starts, the same for all workers.
    pub(crate) origin: Instant,
    pub(crate) backend: Backend,
    pub(crate) tls: Tls,
    pub(crate) directory: Arc<Directory>,
    pub(crate) control: Arc<Control>,
    pub(crate) bell: Arc<Doorbell>,
    pub(crate) inbox: Inbox<Letter>,
    pub(crate) outbox: Outbox<Letter>,
    pub(crate) ready: Option<mpsc::Sender<StoreSummary>>,
}

/// Runs one worker from recovery to its end.
pub(crate) async fn run<R: Runtime>(wiring: Wiring) -> Result<(), Error> {
    let (bell, control) = (wiring.bell.clone(), wiring.control.clone());
    let mut driver = Driver::<R>::new(wiring).map_err(Error::Start)?;
    let mut alarm = Alarm::new(R::sleep_until);
    let waker = bell.waker(None);
    driver.turn();
    // An abort is no error of this worker: the thread that caused it has the reason.
    while control.order() != Order::Abort {
        let idle = driver.round();
        if let Some(outcome) = driver.outcome() {
            return Ok(outcome?);
        }
        let alarm_set = driver.deadline().is_none_or(|deadline| {
            alarm.poll_by(deadline, &mut Context::from_waker(&waker)).is_pending()
        });
        // Even a bell that has already rung must not keep the executor from looking at sockets.
        let mut slept = false;
        if idle && alarm_set && control.order() != Order::Abort {
            poll_fn(|cx| {
                let rung = bell.poll_rung(cx.waker());
                slept |= rung == Poll::Pending;
                rung
            })
            .await;
        }
        if !slept {
            R::yield_to_io().await;
        }
    }
    Ok(())
}

struct Driver<R: Runtime> {
    core: Worker,
    clock: Clock,
    connections: Connections<R::Socket>,
    dialer: Dialer,
    disk: Box<dyn Disk>,
    disk_in_flight: usize,
    control: Arc<Control>,
    bell: Arc<Doorbell>,
    /// Closed when the core stops, so that nobody waits for room in it.
    inbox: Option<Inbox<Letter>>,
    outbox: Outbox<Letter>,
    mail_delivered: bool,
    ready: Option<mpsc::Sender<StoreSummary>>,
    /// Who waits for the answer to an operator's request, by its ticket.
    replies: slab::Slab<Reply>,
    told_to_stop: bool,
    stopped: Option<Result<(), Fatal>>,
    /// Inputs that the core has yet to see. Like the next two, kept for its capacity.
    inputs: Vec<Input>,
    letters: Vec<Letter>,
    tokens: Vec<u64>,
}

impl<R: Runtime> Driver<R> {
    fn new(wiring: Wiring) -> std::io::Result<Self> {
        let Wiring {
            id,
            config,
            origin,
            backend,
            tls,
            directory,
            control,
            bell,
            inbox,
            outbox,
            ready,
        } = wiring;
        let clock = Clock::new(origin);
        let seed = getrandom::u64().map_err(std::io::Error::other)?;
        Ok(Self {
            core: Worker::new(config, id, seed, clock.now()),
            clock,
            connections: Connections::new(bell.clone(), tls),
            dialer: Dialer::new(bell.waker(None)),
            disk: R::disk(backend, directory, bell.waker(None))?,
            disk_in_flight: 0,
            control,
            bell,
            inbox: Some(inbox),
            outbox,
            mail_delivered: true,
            ready,
            replies: slab::Slab::new(),
            told_to_stop: false,
            stopped: None,
            inputs: Vec::new(),
            letters: Vec::new(),
            tokens: Vec::new(),
        })
    }

    /// Does a bounded amount of work, and tells whether that was all there is.
    fn round(&mut self) -> bool {
        self.gather();
        if !self.inputs.is_empty() || self.deadline().is_some_and(|due| due <= Instant::now()) {
            self.turn();
        }
        // The turn's writes have made reports, which would otherwise cost a round of their own.
        if !self.inputs.is_empty() {
            self.turn();
        }
        self.inputs.is_empty() && !(self.may_read() && self.connections.has_readable())
    }

    fn gather(&mut self) {
        self.bell.answer(&mut self.tokens);
        while let Some((ticket, result)) = self.disk.finished() {
            self.disk_in_flight -= 1;
            self.inputs.push(Input::Disk { ticket, result });
        }
        self.mail_delivered = self.outbox.flush();
        if let Some(inbox) = &self.inbox {
            inbox.take(&mut self.letters);
        }
        for letter in self.letters.drain(..) {
            match letter {
                Letter::Mail(mail) => self.inputs.push(Input::Mail(mail)),
                Letter::Operator(request, reply) => {
                    let ticket = self.replies.insert(reply) as u32;
                    self.inputs.push(Input::Operator { ticket, request });
                }
                Letter::Connection(_) if self.control.order() >= Order::Stop => {}
                Letter::Connection(accepted) => {
                    self.inputs.extend(self.connections.open(accepted, R::adopt));
                }
            }
        }
        while let Some((ticket, result)) = self.dialer.finished() {
            let opened = result.ok().and_then(|dialled| self.connections.open(dialled, R::adopt));
            let connection = match opened {
                Some(Input::Connected { connection, .. }) => Some(connection),
                _ => None,
            };
            self.inputs.push(Input::Dialled { ticket, connection });
        }
        self.tokens.drain(..).for_each(|token| self.connections.wake(token));
        self.connections.write(&mut self.inputs);
        if self.may_read() {
            self.connections.read(&mut self.inputs);
        }
        self.connections.close_stalled_handshakes(&mut self.inputs);
        if !self.told_to_stop && matches!(self.control.order(), Order::Leave | Order::Stop) {
            self.told_to_stop = true;
            self.inputs.push(Input::Stop);
        }
    }

    /// Requests make mail, so none are read while earlier mail is stuck. That bounds what is kept.
    fn may_read(&self) -> bool {
        self.mail_delivered && self.stopped.is_none()
    }

    fn turn(&mut self) {
        if self.stopped.is_some() {
            return self.inputs.clear();
        }
        let now = self.clock.now();
        self.inputs.drain(..).for_each(|input| self.core.handle(now, input));
        self.core.turn(now);
        while let Some(output) = self.core.poll_output() {
            self.queue(output);
        }
        self.disk.submit();
        self.mail_delivered = self.outbox.flush();
        if self.connections.waiting() >= BUSY_SOCKETS {
            self.disk.give_way();
        }
        self.connections.write(&mut self.inputs);
    }

    fn queue(&mut self, output: Output) {
        match output {
            Output::Send { connection, chunks } => self.connections.send(connection, chunks),
            Output::Pause(connection) => self.connections.pause(connection),
            Output::Resume(connection) => self.connections.resume(connection),
            Output::Close(connection) => self.connections.close(connection),
            Output::Dial { ticket, address } => self.dialer.dial(ticket, address),
            Output::Disk { ticket, op } => {
                self.disk_in_flight += 1;
                self.disk.start(ticket, op);
            }
            Output::Mail { to, mail } => self.outbox.post(to.0.into(), Letter::Mail(mail)),
            Output::Operator { ticket, result } => {
                self.replies.remove(ticket as usize)(result.map(|report| *report))
            }
            Output::Ready(summary) => {
                if let Some(ready) = self.ready.take() {
                    // Nobody listens if the broker failed to start its last thread.
                    let _ = ready.send(summary);
                }
            }
            Output::Stopped(outcome) => {
                self.inbox = None;
                self.stopped = Some(outcome);
            }
        }
    }

    fn deadline(&self) -> Option<Instant> {
        let deadline = self.stopped.is_none().then(|| self.core.deadline())?;
        let of_core = deadline.map(|deadline| self.clock.instant(deadline));
        of_core.into_iter().chain(self.connections.deadline()).min()
    }

    /// How the core ended, once its last mail is delivered and the disk has let go of its files.
    fn outcome(&mut self) -> Option<Result<(), Fatal>> {
        self.stopped.take_if(|_| self.mail_delivered && self.disk_in_flight == 0)
    }
}
