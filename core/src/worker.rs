//! One thread's share of a broker: some connections and some shards, and what ties them together
//! from the start of the process to its stop.

mod coordinating;
mod opening;
mod phase;
mod routing;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use rand::{Rng, SeedableRng};

use self::phase::Phase;
use crate::catalog::{CATALOG_SHARD, Change, Shape};
use crate::cluster::{Cluster, Request, View, is_forwarded};
use crate::config::CLUSTER_BROKERS;
use crate::context::Context;
use crate::coordinator::Coordinator;
use crate::disk::DiskError;
use crate::fronts::Front;
use crate::mail::{FIRST_WORKER, Letter, Mail, Post};
use crate::operation::Life;
use crate::operator;
use crate::probe::{Bug, Mark};
use crate::shard::{Opening, Reopening, Shard};
use crate::store::{Boot, Disk, Finished, Identity, NodeId, Task, Written};
use crate::{Config, Fatal, Input, Moment, Now, Output, StoreSummary, WorkerId};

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
    /// `None` on a single node.
    cluster: Option<Cluster>,
    boot: Option<Boot>,
    /// The store has been waiting to found or join its cluster.
    is_unformed: bool,
    identity: Option<Identity>,
    summary: Option<StoreSummary>,
    /// Replicas that start over once their disk work has ended.
    closed: BTreeMap<u8, Reopening>,
    opening: BTreeMap<u8, Opening>,
    shards: BTreeMap<u8, Shard>,
    /// Each shard's term and leader, as last told to the first worker.
    reported: BTreeMap<u8, (u64, Option<NodeId>)>,
    coordinator: Option<Coordinator>,
    has_catalog: bool,
    /// The version that each worker has reached, as far as the first one knows.
    catalog_versions: Vec<u64>,
    /// Mail whose sender had a newer catalog than ours, or that came after such mail.
    early_mail: VecDeque<Mail>,
    idle_workers: u16,
    drained_workers: u16,
    outputs: VecDeque<Output>,
}

impl Worker {
    /// Starts worker `id` of a broker with valid settings. The `seed` must be unpredictable, since it
    /// salts a new store's checksums.
    pub fn new(config: Arc<Config>, id: WorkerId, seed: u64, now: Now) -> Self {
        let is_cluster = config.cluster.is_some();
        let mut cx = Context {
            worker: id,
            now,
            random: SeedableRng::seed_from_u64(seed),
            catalog: Default::default(),
            disputes: Default::default(),
            usage: BTreeMap::new(),
            life: Default::default(),
            shape: Shape {
                shards_per_broker: 0,
                cluster_brokers: if is_cluster { CLUSTER_BROKERS } else { 0 },
            },
            cluster: Arc::new(View::new(is_cluster)),
            broker_names: config.broker_names().collect(),
            unsent_bytes: 0,
            filters: Default::default(),
            meters: Default::default(),
            post: Post::new(id, config.workers),
            disk: Disk::default(),
            started_config: config.clone(),
            started_ms: now.wall_ms,
            config,
        };
        let boot = (id == FIRST_WORKER)
            .then(|| Boot::start(&cx.config, cx.random.next_u64(), &mut cx.disk));
        if is_cluster {
            // Only the first worker's counts. The others get it with the store.
            cx.life = Life(cx.random.next_u32());
        }
        Self {
            cluster: is_cluster.then(|| Cluster::new(&cx)),
            catalog_versions: vec![0; cx.config.workers.into()],
            cx,
            phase: Phase::Starting,
            front: Front::default(),
            boot,
            is_unformed: false,
            identity: None,
            summary: None,
            closed: BTreeMap::new(),
            reported: BTreeMap::new(),
            idle_workers: 0,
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
        let input = match &mut self.cluster {
            Some(cluster) => cluster.handle(input, cx),
            None => Some(input),
        };
        let Some(input) = input else { return self.read_local_letters() };
        match input {
            Input::Dialled { .. } => unreachable!("only a cluster dials"),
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
            Input::Operator { ticket, request } => {
                let is_serving = matches!(self.phase, Phase::Serving | Phase::Leaving(_));
                self.outputs.extend(operator::take(ticket, *request, is_serving, cx));
            }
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
            let has_ticked = self.cluster.as_mut().is_some_and(|it| it.turn(&mut self.cx));
            self.read_local_letters();
            self.advance_phase();
            if let Err(fatal) = self.form() {
                self.fail(fatal);
            }
            if !self.has_stopped() {
                self.turn_shards(has_ticked);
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
        self.cluster.iter_mut().for_each(|cluster| cluster.flush(&mut self.outputs));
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
        let cluster = self.cluster.as_ref().and_then(Cluster::deadline);
        Moment::earliest(shards.chain([cluster, coordinator, self.front.deadline(), drained_by]))
    }

    /// The bytes in this worker's buffers and caches, all of which [`Sizes`](crate::config::Sizes)
    /// bounds.
    pub fn buffered_bytes(&self) -> usize {
        self.front.buffered_bytes()
            + self.cx.unsent_bytes
            + self.shards.values().map(Shard::buffered_bytes).sum::<usize>()
    }

    /// The cluster as this worker sees it.
    pub fn survey(&self) -> crate::survey::Survey {
        crate::cluster::survey(&self.cx)
    }

    fn turn_shards(&mut self, has_ticked: bool) {
        self.pump();
        if self.has_catalog {
            self.tend_coordinator();
            self.shards.values_mut().for_each(|shard| shard.turn(&mut self.cx));
            self.speak(has_ticked);
        }
        // Also without a catalog, since that may be the replica that is to start over.
        self.reopen();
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
        match (task, self.shards.get_mut(&number)) {
            (Task::Boot, _) => self.continue_boot(outcome),
            (_, None) => self.continue_opening(number, task, outcome),
            (_, Some(shard)) => {
                if shard.complete(task, outcome, cx)? == Written::Abandoned
                    && let (CATALOG_SHARD, Some(coordinator), None) =
                        (number, &mut self.coordinator, &self.cluster)
                {
                    coordinator.drop_uncommitted(shard.catalog(), cx);
                }
                Ok(())
            }
        }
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
            Letter::Shard(number, op) => self.route_to_shard(number, op),
            Letter::Answer { slot, result } => match &mut self.cluster {
                Some(cluster) if is_forwarded(slot) => cluster.answer(slot, Some(result), cx),
                _ if operator::owns(slot) => self.outputs.push_back(operator::output(slot, result)),
                _ => self.front.answered(slot, result, cx),
            },
            Letter::Coordinator(op) => self.route(Request::Coordinator(op), None),
            Letter::Push(connection, push) => self.front.push(connection, push, cx),
            Letter::Forwarded(request, expects) => self.route(*request, Some(expects)),
            Letter::PushAway(peer, push) => self.route(Request::Push(peer, *push), None),
            Letter::Bounce(slot) => {
                self.cluster.iter_mut().for_each(|it| it.answer(slot, None, cx))
            }
            Letter::ReleaseGuest(number, peer) => {
                self.shards.get_mut(&number).into_iter().for_each(|it| it.release_held(peer, cx))
            }
            Letter::Heard(number, heard) => {
                // A log that goes on growing would never settle.
                let is_listening = self.has_catalog && self.phase != Phase::Settling;
                if let Some(shard) = self.shards.get_mut(&number).filter(|_| is_listening) {
                    shard.hear(heard.from, heard.gossip, heard.body, cx);
                }
            }
            Letter::Report(report) => {
                let now = cx.now.monotonic;
                self.cluster_mut().report(*report, now)
            }
            Letter::View(view) => cx.cluster = view,
            Letter::Disputes(news) => news.apply(&mut cx.disputes),
            Letter::Spread(news) => self.cluster_mut().spread(news),
            Letter::Open(identity, life, files) => {
                (cx.life, cx.post.life) = (life, life);
                self.open(*identity, files)
            }
            // A replica of the catalog that has started over goes through older versions again.
            Letter::Catalog(catalog)
                if self.has_catalog && catalog.version() <= cx.catalog.version() => {}
            Letter::Changed(version, _) if version <= cx.catalog.version() => {}
            Letter::Catalog(catalog) => {
                (cx.catalog, self.has_catalog) = (*catalog, true);
                cx.retune();
                self.shards.values_mut().for_each(|shard| shard.reconcile(cx));
                cx.post.send(FIRST_WORKER, Letter::Seen(cx.worker, cx.catalog.version()));
            }
            Letter::Changed(_, change) => self.follow(&change),
            Letter::Seen(worker, version) => self.catalog_versions[usize::from(worker.0)] = version,
            Letter::Idle => self.idle_workers += 1,
            Letter::Usage(shard, usage) => _ = cx.usage.insert(shard, usage),
            Letter::Drained => self.drained_workers += 1,
            Letter::Failed(fatal) => self.phase = Phase::Stopping(Err(fatal)),
        }
    }

    fn cluster_mut(&mut self) -> &mut Cluster {
        self.cluster.as_mut().expect("only a node of a cluster writes such letters")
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
        cx.post.send(FIRST_WORKER, Letter::Seen(cx.worker, cx.catalog.version()));
    }
}
