//! The task that drives one state machine, and the lock through which the application reaches it.
//!
//! The application calls the machine directly, which only queues bytes. The task does all I/O, outside
//! the lock. So whatever is asked while the task is busy or waits for its turn shares one write.

use std::fmt;
use std::future::poll_fn;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use futures_util::future::{BoxFuture, join};
use gantry_core::client::{Error, Input, Machine, Output};
use gantry_core::{Moment, Now};

use crate::Security;
use crate::wires::Wires;

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

/// The time, as every client of this process tells it to its state machine.
pub fn now() -> Now {
    let wall = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    Now { monotonic: Moment::ZERO + ORIGIN.elapsed(), wall_ms: wall.as_millis() as i64 }
}

/// A state machine with the futures that wait for it.
pub(crate) trait Service: Send + 'static {
    type Machine: Machine + ?Sized;

    fn machine(&mut self) -> &mut Self::Machine;

    /// Passes the machine's events on to those who wait.
    fn attend(&mut self);

    /// The application has dropped its last handle.
    fn let_go(&mut self, _now: Now) {}

    /// Whether the task may end.
    fn is_finished(&self, is_wanted: bool) -> bool;

    /// The task has ended, and whoever still waits must not do so for ever.
    fn abandon(&mut self);
}

pub(crate) struct Shared<S>(Mutex<State<S>>);

pub(crate) struct State<S> {
    pub(crate) service: S,
    pub(crate) has_ended: bool,
    is_wanted: bool,
    /// Taken by whoever wakes the task.
    task: Option<Waker>,
}

impl<S: Service> Shared<S> {
    /// Calls the machine, and has the task carry out what that asks for.
    pub(crate) fn call<T>(&self, call: impl FnOnce(&mut S, Now) -> T) -> Result<T, Error> {
        let mut state = self.lock();
        if state.has_ended {
            return Err(Error::Closed);
        }
        // Read under the lock, so that the machine never sees time go back.
        let result = call(&mut state.service, now());
        Self::wake_task(state);
        Ok(result)
    }

    /// For looking and for waiting, which give the task nothing to do.
    pub(crate) fn lock(&self) -> MutexGuard<'_, State<S>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn wake_task(mut state: MutexGuard<'_, State<S>>) {
        let task = state.task.take();
        drop(state);
        task.into_iter().for_each(Waker::wake);
    }
}

/// The application's hold on a task.
pub(crate) struct Handle<S: Service>(pub(crate) Arc<Shared<S>>);

impl<S: Service> Handle<S> {
    /// `companion` runs the application's callbacks beside the task, and so outside the lock.
    pub(crate) fn start(
        spawn: fn(Task),
        security: &Security,
        service: S,
        companion: impl FnOnce(Arc<Shared<S>>) -> BoxFuture<'static, ()>,
    ) -> Self {
        let state = State { service, has_ended: false, is_wanted: true, task: None };
        let shared = Arc::new(Shared(Mutex::new(state)));
        let (driven, companion) = (Ending(shared.clone()), companion(shared.clone()));
        spawn(Task { driven, security: security.clone(), companion });
        Self(shared)
    }
}

impl<S: Service> Drop for Handle<S> {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        state.is_wanted = false;
        state.service.let_go(now());
        Shared::wake_task(state);
    }
}

impl<S: Service> fmt::Debug for Handle<S> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("..")
    }
}

/// What a task needs of any [`Shared`].
trait Driven: Send + Sync {
    /// Gives the machine its inputs, and takes its outputs. Returns its deadline, or `None` at the end.
    fn turn(
        &self,
        waker: &Waker,
        inputs: &mut Vec<Input>,
        outputs: &mut Vec<Output>,
    ) -> Option<Option<Moment>>;

    fn end(&self);
}

impl<S: Service> Driven for Shared<S> {
    fn turn(
        &self,
        waker: &Waker,
        inputs: &mut Vec<Input>,
        outputs: &mut Vec<Output>,
    ) -> Option<Option<Moment>> {
        let mut state = self.lock();
        let (now, machine) = (now(), state.service.machine());
        inputs.drain(..).for_each(|input| machine.handle(now, input));
        if machine.deadline().is_some_and(|deadline| deadline <= now.monotonic) {
            machine.handle(now, Input::Timer);
        }
        outputs.extend(std::iter::from_fn(|| machine.poll_output()));
        let deadline = machine.deadline();
        state.service.attend();
        state.task.get_or_insert_with(|| waker.clone());
        (!state.service.is_finished(state.is_wanted)).then_some(deadline)
    }

    fn end(&self) {
        let mut state = self.lock();
        (state.has_ended, state.task) = (true, None);
        state.service.abandon();
    }
}

/// Tells the application also when the runtime drops the task.
struct Ending(Arc<dyn Driven>);

impl Drop for Ending {
    fn drop(&mut self) {
        self.0.end();
    }
}

/// The background work of a producer, a consumer or a client's own calls.
pub struct Task {
    driven: Ending,
    security: Security,
    companion: BoxFuture<'static, ()>,
}

impl Task {
    /// Ends once its owner has been dropped and has nothing left to do. The future is `Send` if the
    /// runtime's sockets and timers are.
    pub async fn run<R: gantry_runtime::Runtime>(self) {
        join(drive::<R>(self.driven, self.security), self.companion).await;
    }
}

impl fmt::Debug for Task {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Task").finish_non_exhaustive()
    }
}

async fn drive<R: gantry_runtime::Runtime>(driven: Ending, security: Security) {
    let (mut wires, mut inputs, mut outputs) = (Wires::<R>::new(security), Vec::new(), Vec::new());
    let mut timer = None;
    poll_fn(|cx| {
        wires.read(cx, &mut inputs);
        let Some(deadline) = driven.0.turn(cx.waker(), &mut inputs, &mut outputs) else {
            return Poll::Ready(());
        };
        outputs.drain(..).for_each(|output| wires.carry_out(cx, output));
        wires.write(cx, &mut inputs);
        // A timer that is too early costs one idle turn, which is less than setting it each time.
        if let Some(due) = deadline.filter(|due| timer.as_ref().is_none_or(|(set, _)| due < set)) {
            timer = Some((due, Box::pin(R::sleep_until(*ORIGIN + due.elapsed()))));
        }
        let has_rung = timer.take_if(|(_, sleep)| sleep.as_mut().poll(cx).is_ready()).is_some();
        if has_rung || !inputs.is_empty() {
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    })
    .await
}
