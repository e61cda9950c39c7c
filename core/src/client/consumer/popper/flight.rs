//! One popped message, until its broker has heard what became of it.

use std::time::Duration;

use crate::Moment;
use crate::client::calls::{PopHandle, Popped};
use crate::client::consumer::context::{Context, Tag};
use crate::client::consumer::source::SHORT_PAUSE;
use crate::client::routes::TopicIndex;
use crate::client::{ConsumerEvent, Delivery, Error, Loss, Outcome, REQUEST_TIMEOUT, Reply};

/// The soonest that a message can be asked to come again.
const AT_ONCE: Duration = Duration::from_millis(1);

#[derive(Debug)]
pub(super) struct Flight {
    topic: TopicIndex,
    delivery: Delivery,
    handle: PopHandle,
    state: State,
    /// The state in which the request that is out was made. There is one at a time, since a renewal
    /// changes the handle.
    asking: Option<State>,
    /// When the state's request is due.
    ask_at: Moment,
    /// When the broker gives the message to another, or a stop waits for it no longer.
    ends_at: Moment,
    is_released: bool,
    failures: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    Waiting,
    Taken,
    Burying,
    Acknowledging,
    Returning { after: Duration, forgive: bool },
    Gone,
}

impl Flight {
    pub(super) fn new(
        context: &Context,
        topic: TopicIndex,
        delivery: Delivery,
        handle: PopHandle,
    ) -> Self {
        let invisible = context.options.invisible;
        Self {
            topic,
            delivery,
            handle,
            state: State::Waiting,
            asking: None,
            ask_at: context.after(invisible / 2),
            ends_at: context.after(invisible),
            is_released: false,
            failures: 0,
        }
    }

    pub(super) fn is_waiting(&self) -> bool {
        self.state == State::Waiting
    }

    pub(super) fn is_gone(&self) -> bool {
        self.state == State::Gone
    }

    pub(super) fn take(&mut self) -> Delivery {
        self.state = State::Taken;
        self.delivery.clone()
    }

    pub(super) fn settle(&mut self, context: &Context, outcome: Outcome) {
        self.ask_at = Moment::ZERO;
        self.state = match outcome {
            Outcome::Done => State::Acknowledging,
            Outcome::DeadLetter => State::Burying,
            Outcome::Untried => State::Returning { after: SHORT_PAUSE, forgive: true },
            Outcome::Retry(wish) => {
                match context.options.pause_before_retry(&self.delivery, wish) {
                    Some(after) => State::Returning { after: after.max(AT_ONCE), forgive: false },
                    None => State::Burying,
                }
            }
        };
    }

    /// The member is stopping.
    pub(super) fn release(&mut self, context: &Context) {
        self.is_released = true;
        let patience = context.options.habits.handover.max(REQUEST_TIMEOUT);
        self.ends_at = self.ends_at.min(context.after(patience));
    }

    /// Does whatever is due.
    pub(super) fn advance(&mut self, context: &mut Context) {
        // What the application has no time for goes to a member that has.
        if self.is_waiting() && (self.is_released || context.reached(self.ask_at)) {
            self.state = State::Returning { after: AT_ONCE, forgive: true };
            self.ask_at = Moment::ZERO;
        }
        if self.is_gone() || self.asking.is_some() {
            return;
        }
        if context.reached(self.ends_at) {
            return self.give_up(context);
        }
        if !context.reached(self.ask_at) {
            return;
        }
        self.asking = Some(self.state);
        let to = &match context.master(self.topic, &self.delivery.queue) {
            Ok(address) => address,
            Err(error) => {
                self.answered(context, Err(error));
                return context.alarm.set(self.ask_at);
            }
        };
        let tag = Tag::Flight(self.delivery.ticket.holding);
        if self.state == State::Burying {
            return context.send_back(to, &self.delivery, -1, tag);
        }
        let Context { now, options, caller, .. } = context;
        let popped =
            Popped { group: &options.group, queue: &self.delivery.queue, handle: self.handle };
        let request = match self.state {
            State::Acknowledging => caller.write(*now, to, popped.ack()),
            State::Returning { after, forgive } => {
                caller.write(*now, to, popped.hide(after, forgive))
            }
            _ => caller.write(*now, to, popped.hide(options.invisible, false)),
        };
        caller.await_reply(request, now.monotonic + REQUEST_TIMEOUT, tag);
    }

    pub(super) fn answered(&mut self, context: &mut Context, result: Result<Reply, Error>) {
        let asked = self.asking.take().expect("it has asked");
        let Err(error) = result.and_then(|reply| self.read_answer(context, asked, &reply)) else {
            return;
        };
        if asked == self.state {
            self.ask_at = context.back_off(&mut self.failures);
            if !error.is_transient() && asked != State::Taken {
                self.give_up(context);
            }
        }
        context.failed(self.topic, error);
    }

    fn read_answer(&mut self, context: &Context, asked: State, reply: &Reply) -> Result<(), Error> {
        reply.success()?;
        match asked {
            State::Taken => {
                self.handle = reply.hidden(self.handle)?;
                if self.state == State::Taken {
                    self.ask_at = context.after(context.options.invisible / 2);
                }
                if !self.is_released {
                    self.ends_at = context.after(context.options.invisible);
                }
            }
            State::Burying => self.state = State::Acknowledging,
            _ => self.state = State::Gone,
        }
        Ok(())
    }

    fn give_up(&mut self, context: &mut Context) {
        self.state = State::Gone;
        let queue = self.delivery.queue.clone();
        context.events.push_back(ConsumerEvent::Lost { queue, reason: Loss::Dropped });
    }
}
