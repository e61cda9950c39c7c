//! One thread's share of a broker: some connections and some shards, and what ties them together
//! from the start of the process to its stop.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use rand::{RngCore, SeedableRng};

use crate::catalog::Change;
use crate::context::Context;
use crate::coordinator::Coordinator;
use crate::disk::DiskError;
use crate::mail::{FIRST_WORKER, Letter, Mail, Post};
use crate::operation::CoordinatorOp;
use crate::probe::{Bug, Mark};
use crate::remoting::Front;
use crate::shard::{Opening, Shard};
use crate::store::{Boot, Budget, Disk, Finished, Identity, Listing, Task, Written};
use crate::{Config, Fatal, Input, Moment, Now, Output, StoreSummary, WorkerId};

/// How long a stop waits for accepted requests to be answered, and the answers to be taken.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

/// The state machine that an adapter drives, one per thread.
///
/// Call [`handle`](Self::handle) with everything that has happened, then [`turn`](Self::turn) once,
/// then [`poll_output`](Self::poll_output) until it gives `None`. Do the same after
/// [`new`](Self::new) and at the [`deadline`](Self::deadline), with or without inputs. The more
/// inputs a turn has, the more requests share a disk write and a socket write.
pub struct Worker {
    cx: Context,
    phase: Phase,
    front: Front,
    boot: Option<Boot>,
    summary: Option<StoreSummary>,
    opening: BTreeMap<u8, Opening>,
    shards: BTreeMap<u8, Shard>,
    coordinator: Option<Coordinator>,
    has_catalog: bool,
    /// Mail whose sender had a newer catalog than ours, or that came after such mail.
    early_mail: VecDeque<Mail>,
    drained_workers: u16,
    outputs: VecDeque<Output>,
}

#[derive(Debug, PartialEq)]
enum Phase {
    Starting,
    Serving,
    /// Answering what was accepted, until this moment at the latest.
    Draining(Moment),
    /// Waiting for the other workers to drain, and then for the logs.
    Settling,
    /// The result is yet to be put out.
    Stopping(Result<(), Fatal>),
    Stopped,
}

impl Worker {
    /// Starts worker `id` of a broker with valid settings. The `seed` must be unpredictable, since it
    /// salts a new store's checksums.
    pub fn new(config: Arc<Config>, id: WorkerId, seed: u64, now: Now) -> Self {
        let mut cx = Context {
            worker: id,
            now,
            random: SeedableRng::seed_from_u64(seed),
            catalog: Default::default(),
            disputes: Default::default(),
            usage: BTreeMap::new(),
            life: Default::default(),
            shape: Default::default(),
            broker_names: config.broker_names().collect(),
            unsent_bytes: 0,
            filters: Default::default(),
            post: Post::new(id, config.workers),
            disk: Disk::default(),
            started_config: config.clone(),
            started_ms: now.wall_ms,
            config,
        };
        let boot = (id == FIRST_WORKER)
            .then(|| Boot::start(&cx.config, cx.random.next_u64(), &mut cx.disk));
        Self {
            cx,
            phase: Phase::Starting,
            front: Front::default(),
            boot,
            summary: None,
            opening: BTreeMap::new(),
            shards: BTreeMap::new(),
            coordinator: None,
            has_catalog: false,
            early_mail: VecDeque::new(),
            drained_workers: 0,
            outputs: VecDeque::new(),
        }
    }

    /// Takes one input.
    pub fn handle(&mut self, now: Now, input: Input) {
        if self.has_stopped() {
            return;
        }
        self.cx.now = now;
        let cx = &mut self.cx;
        match input {
            Input::Connected { connection, service, local, peer } => {
                self.front.connected(connection, service, local, peer, cx);
            }
            Input::Received { connection, bytes } => self.front.received(connection, bytes, cx),
            Input::Sent { connection, len } => self.front.sent(connection, len, cx),
            Input::Disconnected(connection) => self.front.disconnected(connection, cx),
            Input::Disk { ticket, result } => {
                let ignored = Bug::IgnoreSyncFailure.is_planted()
                    && matches!(result, Err(DiskError::Sync(_)));
                let result = if ignored { Ok(crate::disk::DiskReply::Done) } else { result };
                if let Some(finished) = cx.disk.complete(ticket, result)
                    && let Err(fatal) = self.finish(finished)
                {
                    self.fail(fatal);
                }
            }
            Input::Mail(mail) => self.receive(mail),
            Input::Stop => self.begin_stop(),
        }
        // While what they point to is still in the processor's cache.
        self.read_local_letters();
    }

    /// Ends a batch of inputs: does what is due, starts the group commit and queues the outputs.
    pub fn turn(&mut self, now: Now) {
        self.cx.now = now;
        while !self.has_stopped() {
            self.front.turn(&mut self.cx);
            self.read_local_letters();
            self.advance_phase();
            if self.has_catalog && !self.has_stopped() {
                self.shards.values_mut().for_each(|shard| shard.turn(&mut self.cx));
                self.coordinator.iter_mut().for_each(|coordinator| coordinator.turn(&mut self.cx));
            }
            if !self.cx.post.has_local() && !self.front.can_resume() {
                break;
            }
        }
        // The first worker's own letters bring the catalog, so they never wait for it.
        let version =
            (self.has_catalog && self.cx.worker != FIRST_WORKER).then(|| self.cx.catalog.version());
        self.outputs
            .extend(self.cx.post.collect(version).map(|(to, mail)| Output::Mail { to, mail }));
        self.front.flush(&mut self.outputs);
        if let Phase::Stopping(result) = &self.phase {
            self.outputs.push_back(Output::Stopped(result.clone()));
            self.phase = Phase::Stopped;
        }
    }

    /// The next thing to do. Disk operations come first, so that the disk works while replies are
    /// written.
    pub fn poll_output(&mut self) -> Option<Output> {
        let disk = if self.has_stopped() { None } else { self.cx.disk.poll() };
        disk.map(|(ticket, op)| Output::Disk { ticket, op }).or_else(|| self.outputs.pop_front())
    }

    /// When to call [`turn`](Self::turn) if nothing happens before.
    pub fn deadline(&self) -> Option<Moment> {
        let drained_by = match self.phase {
            Phase::Stopping(_) | Phase::Stopped => return None,
            Phase::Draining(until) => Some(until),
            _ => None,
        };
        let shards = self.shards.values().filter(|_| self.has_catalog).map(Shard::deadline);
        let coordinator = self.coordinator.as_ref().and_then(Coordinator::deadline);
        Moment::earliest(shards.chain([coordinator, self.front.deadline(), drained_by]))
    }

    /// The bytes in this worker's buffers and caches, all of which [`Sizes`](crate::config::Sizes)
    /// bounds.
    pub fn buffered_bytes(&self) -> usize {
        self.front.buffered_bytes()
            + self.cx.unsent_bytes
            + self.shards.values().map(Shard::buffered_bytes).sum::<usize>()
    }

    fn has_stopped(&self) -> bool {
        matches!(self.phase, Phase::Stopping(_) | Phase::Stopped)
    }

    fn finish(&mut self, Finished { shard: number, task, outcome }: Finished) -> Result<(), Fatal> {
        let cx = &mut self.cx;
        // The kernel may have dropped any of the file's pages, and reports that only once.
        if let Err(failure) = &outcome
            && matches!(failure.error, DiskError::Sync(_))
        {
            Mark::SyncFailureStops.hit();
            return Err(failure.clone().into());
        }
        if let (Task::Boot, Some(boot)) = (task, &mut self.boot) {
            if let Some((identity, files)) = boot.complete(outcome, &cx.config, &mut cx.disk)? {
                let files = Arc::new(files);
                cx.post.broadcast(|| Letter::Open(identity, files.clone()));
            }
        } else if let Some(shard) = self.shards.get_mut(&number) {
            if shard.complete(task, outcome, cx)? == Written::Abandoned
                && let (0, Some(coordinator)) = (number, &mut self.coordinator)
            {
                coordinator.drop_uncommitted(shard.catalog(), cx);
            }
        } else if let Some(opening) = self.opening.get_mut(&number)
            && let Some(mut shard) = opening.complete(task, outcome, cx)?
        {
            if number == 0 {
                self.coordinator = Some(Coordinator::new(shard.catalog(), cx));
                cx.post.broadcast(|| Letter::Catalog(Box::new(shard.catalog().clone())));
            }
            if self.has_catalog {
                shard.reconcile(cx);
            }
            self.opening.remove(&number);
            self.shards.insert(number, shard);
        }
        Ok(())
    }

    fn receive(&mut self, mail: Mail) {
        self.early_mail.push_back(mail);
        let version = |worker: &Self| worker.has_catalog.then(|| worker.cx.catalog.version());
        // A sender's versions only rise, so its mail is never taken out of order.
        while let Some(at) =
            self.early_mail.iter().position(|mail| mail.catalog_version <= version(self))
        {
            let letters = self.early_mail.remove(at).into_iter().flat_map(|mail| mail.letters);
            letters.for_each(|letter| self.read(letter));
        }
        if !self.early_mail.is_empty() {
            Mark::MailAheadOfCatalog.hit();
        }
    }

    fn read_local_letters(&mut self) {
        while let Some(letter) = self.cx.post.next_local() {
            self.read(letter);
        }
    }

    #[inline]
    fn read(&mut self, letter: Letter) {
        if self.has_stopped() {
            return;
        }
        let cx = &mut self.cx;
        match letter {
            Letter::Shard(number, op) => {
                self.shards.get_mut(&number).expect("it has recovered").handle(op, cx)
            }
            Letter::Answer { slot, result } => self.front.answered(slot, result, cx),
            Letter::Coordinator(op) => {
                let (coordinator, shard) =
                    self.coordinator.as_mut().zip(self.shards.get_mut(&0)).expect("it is here");
                coordinator.handle(op, shard, cx);
            }
            Letter::Push(connection, push) => self.front.push(connection, push, cx),
            Letter::Disputes(group, disputes) if disputes.is_empty() => {
                drop(cx.disputes.swap_remove(&group))
            }
            Letter::Disputes(group, disputes) => drop(cx.disputes.insert(group, disputes)),
            Letter::Open(identity, files) => self.open(identity, &files),
            Letter::Catalog(catalog) => {
                (cx.catalog, self.has_catalog) = (*catalog, true);
                cx.retune();
                self.shards.values_mut().for_each(|shard| shard.reconcile(cx));
            }
            Letter::Changed(change) => self.follow(&change),
            Letter::Usage(shard, usage) => _ = cx.usage.insert(shard, usage),
            Letter::Drained => self.drained_workers += 1,
            Letter::Failed(fatal) => self.phase = Phase::Stopping(Err(fatal)),
        }
    }

    fn open(&mut self, identity: Identity, files: &Listing) {
        let cx = &mut self.cx;
        let disk_budget_bytes = Budget::new(&cx.config, identity).total_bytes;
        self.summary = Some(StoreSummary { shards: identity.shards, disk_budget_bytes });
        cx.shape = identity.shape();
        for shard in cx.shape.shards() {
            if cx.post.host_of(shard) == cx.worker {
                self.opening.insert(shard, Opening::start(shard, identity, files, cx));
            }
        }
    }

    fn follow(&mut self, change: &Change) {
        let cx = &mut self.cx;
        let topics_before = cx.catalog.topics().len();
        let home = cx.catalog.shard_touched_by(change);
        cx.catalog.apply(change);
        if let Change::Tune(_) = change {
            cx.retune();
        }
        let touched =
            self.shards.iter_mut().filter(|(number, _)| home.is_none_or(|home| home == **number));
        touched.for_each(|(_, shard)| shard.follow(change, cx));
        if let (Some(coordinator), Change::PutTopic(topic)) = (&mut self.coordinator, change)
            && cx.catalog.topics().len() > topics_before
        {
            coordinator.topic_appeared(topic, cx);
        }
        cx.post.ask_coordinator(CoordinatorOp::Seen(cx.worker, cx.catalog.version()));
    }

    fn begin_stop(&mut self) {
        if matches!(self.phase, Phase::Starting | Phase::Serving) {
            self.phase = Phase::Draining(self.cx.now.monotonic + DRAIN_TIMEOUT);
            self.front.begin_stop(&mut self.cx);
        }
    }

    fn advance_phase(&mut self) {
        let cx = &mut self.cx;
        match (&self.phase, self.summary) {
            (Phase::Starting, Some(summary)) if self.has_catalog && cx.has_every_shard_opened() => {
                self.outputs.push_back(Output::Ready(summary));
                self.phase = Phase::Serving;
            }
            (Phase::Draining(until), _)
                if self.front.is_drained() || *until <= cx.now.monotonic =>
            {
                self.front.close_all(cx);
                cx.post.broadcast(|| Letter::Drained);
                self.phase = Phase::Settling;
            }
            (Phase::Settling, _) if self.drained_workers == cx.config.workers => {
                // Without the catalog no request was served, so there is nothing to finish.
                let open = self.shards.values_mut().filter(|_| self.has_catalog);
                if open.map(|shard| shard.settle(cx)).filter(|settled| !settled).count() == 0 {
                    self.phase = Phase::Stopping(Ok(()));
                }
            }
            _ => {}
        }
    }

    fn fail(&mut self, fatal: Fatal) {
        self.cx.post.broadcast(|| Letter::Failed(fatal.clone()));
        self.phase = Phase::Stopping(Err(fatal));
    }
}
