//! The one owner of the catalog and of group membership. It lives beside shard 0.
//!
//! It answers only once every worker has seen the catalog that it decided against. So a client that
//! hears "done" may ask any worker next.

mod edits;
mod members;

use std::collections::VecDeque;

use self::edits::Editor;
use self::members::{Joining, Members};
use crate::Moment;
use crate::catalog::{Catalog, Topic};
use crate::context::Context;
use crate::operation::{Answer, Caller, CoordinatorOp, Refusal};
use crate::probe::Mark;
use crate::shard::Shard;

pub(crate) struct Coordinator {
    /// The catalog with every change that has been logged, committed or not.
    decided: Catalog,
    /// The version that each worker has reached.
    seen: Vec<u64>,
    /// In order of version.
    waiting: VecDeque<Waiting>,
    members: Members,
}

#[derive(Debug)]
struct Waiting {
    version: u64,
    caller: Caller,
    result: Result<(), Refusal>,
    /// A heartbeat takes effect only now, so that a member never hears of a rebalance, or finds
    /// itself listed, before its subscriptions are known everywhere.
    joining: Option<Joining>,
}

impl Coordinator {
    pub(crate) fn new(catalog: &Catalog, cx: &Context) -> Self {
        Self {
            decided: catalog.clone(),
            seen: vec![catalog.version(); cx.config.workers.into()],
            waiting: VecDeque::new(),
            members: Members::new(cx.now.monotonic),
        }
    }

    pub(crate) fn handle(&mut self, op: CoordinatorOp, shard: &mut Shard, cx: &mut Context) {
        let mut editor = Editor { catalog: &mut self.decided, shard, cx };
        match op {
            CoordinatorOp::Edit(caller, edit) => {
                let result = editor.edit(edit);
                self.wait(caller, result, None);
            }
            CoordinatorOp::Heartbeat(caller, heartbeat) => {
                let (joining, result) = editor.heartbeat(heartbeat);
                self.wait(caller, result, Some(joining));
            }
            CoordinatorOp::Leave(peer, group) => {
                let late = self.waiting.iter_mut().filter(|waiting| waiting.caller.peer == peer);
                late.filter_map(|waiting| waiting.joining.as_mut())
                    .for_each(|joining| joining.cancel(group));
                self.members.leave(peer, group, cx);
            }
            CoordinatorOp::Members { caller, group, wait } => {
                self.members.list(caller, group, wait, cx)
            }
            CoordinatorOp::Seen(worker, version) => self.seen[usize::from(worker.0)] = version,
        }
        self.release(cx);
    }

    /// Wakes the consumers that were started before their topic was made.
    pub(crate) fn topic_appeared(&mut self, topic: &Topic, cx: &Context) {
        for group in cx.catalog.subscribers(&topic.name) {
            self.members.topic_appeared(group, cx.now.monotonic);
        }
    }

    /// Goes back to the committed catalog, after the log has dropped all that was not.
    pub(crate) fn drop_uncommitted(&mut self, committed: &Catalog, cx: &mut Context) {
        if self.decided.version() == committed.version() {
            return;
        }
        Mark::CatalogChangeAbandoned.hit();
        self.decided = committed.clone();
        for waiting in
            self.waiting.iter_mut().filter(|waiting| waiting.version > committed.version())
        {
            (waiting.version, waiting.result) = (committed.version(), Err(Refusal::disk_full()));
        }
        self.release(cx);
    }

    pub(crate) fn turn(&mut self, cx: &mut Context) {
        self.members.turn(cx);
    }

    pub(crate) fn deadline(&self) -> Option<Moment> {
        self.members.deadline()
    }

    fn wait(&mut self, caller: Caller, result: Result<(), Refusal>, joining: Option<Joining>) {
        self.waiting.push_back(Waiting {
            version: self.decided.version(),
            caller,
            result,
            joining,
        });
    }

    fn release(&mut self, cx: &mut Context) {
        let everywhere = self.seen.iter().copied().min().unwrap_or(0);
        while let Some(waiting) = self.waiting.pop_front_if(|waiting| waiting.version <= everywhere)
        {
            if let Some(joining) = waiting.joining {
                self.members.join(waiting.caller.peer, joining, cx);
            }
            cx.post.answer(waiting.caller, waiting.result.map(|()| Answer::Done));
        }
    }
}
