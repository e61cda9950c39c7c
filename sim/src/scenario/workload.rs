//! The workloads for what goes beyond sending and pulling, and the settings that they depend on.

use gantry_core::config::Delivery;
use rand::RngExt;
use serde::{Deserialize, Serialize};
use strum::VariantArray;

use super::{Size, Span};
use crate::random::{Draw, Random};

/// Some clients that use one feature, on a topic of their own.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct WorkloadSpec {
    pub(crate) kind: WorkloadKind,
    /// How often each client does something.
    pub(crate) every: Span,
    #[serde(default = "WorkloadSpec::usual_clients")]
    pub(crate) clients: u32,
    /// The longest delay of a timer, or invisibility of a popped message.
    #[serde(default = "WorkloadSpec::usual_longest")]
    pub(crate) longest: Span,
    /// The topic's `retention.time`.
    pub(crate) retention: Option<Span>,
    /// The topic's `retention.size`.
    pub(crate) retention_size: Option<Size>,
    /// All clients but the first speak gRPC.
    #[serde(default)]
    pub(crate) grpc: bool,
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum WorkloadKind {
    /// Fails messages until they succeed or become dead letters.
    Retries,
    /// Sends for later, and recalls some.
    Timers,
    /// Commits and rolls back: at once, twice, both ways, when asked, or never.
    Transactions,
    /// Pops, acknowledges, puts off and neglects messages.
    Pop,
    /// The same, one batch of a queue at a time.
    OrderedPop,
    /// Repeats sends.
    Deduplication,
    /// Pulls with SQL92 expressions.
    Filters,
    /// Looks messages up by key and by locator, also by forged ones.
    Lookup,
    /// Leaves one queue unread, while the others expire around it.
    Retention,
    /// Sends requests, and replies to them.
    RequestReply,
    /// Consumes as one group, each client with another subscription.
    MixedGroup,
    /// Receives messages that have message groups, over gRPC.
    MessageGroups,
}

impl WorkloadKind {
    /// Whether gRPC has calls for all that it does.
    pub(crate) fn suits_grpc(self) -> bool {
        use WorkloadKind::*;
        matches!(self, Timers | Transactions | Pop | Deduplication | MessageGroups)
    }
}

impl WorkloadSpec {
    pub(crate) const MAX_CLIENTS: u32 = 4;

    pub(crate) fn client_name(&self, number: usize) -> String {
        format!("{}-{}", self.kind, number + 1)
    }

    pub(crate) fn client_names(&self) -> impl Iterator<Item = String> {
        (0..self.clients as usize).map(|number| self.client_name(number))
    }

    pub(crate) fn speaks_grpc(&self, number: usize) -> bool {
        self.grpc && number > 0
    }

    /// Whether the client is a gRPC push consumer.
    pub(crate) fn is_pushed(&self, number: usize) -> bool {
        self.grpc && number == 2
    }

    fn usual_clients() -> u32 {
        2
    }

    fn usual_longest() -> Span {
        Span::secs(10)
    }

    /// The swarm's choice for a run of this length.
    pub(super) fn draw_some(random: &mut Random, duration: Span) -> Vec<Self> {
        let chances = random.pick(&[2, 4, 4, 8, 8]);
        let draw = |&kind| random.one_in(chances).then(|| Self::draw(random, kind, duration));
        let mut some: Vec<_> = WorkloadKind::VARIANTS.iter().filter_map(draw).collect();
        some.iter_mut().for_each(|it| it.grpc |= it.kind.suits_grpc() && random.one_in(2));
        some
    }

    fn draw(random: &mut Random, kind: WorkloadKind, duration: Span) -> Self {
        use WorkloadKind::*;
        let end_ms = duration.0.as_millis() as u64;
        let clients = random.random_range(if matches!(kind, MixedGroup | MessageGroups) {
            2..=4
        } else {
            1..=3
        });
        let longest_ms = match kind {
            Timers | Lookup if random.one_in(3) => 24 * 3600 * 1000,
            Pop | OrderedPop | MessageGroups => random.magnitude(100, 4000),
            _ => end_ms,
        };
        let expires = kind == Retention || random.one_in(2);
        let by_size = expires && random.one_in(4);
        Self {
            kind,
            every: Span::millis(end_ms * u64::from(clients) / random.magnitude(20, 120)),
            clients,
            longest: Span::millis(longest_ms),
            retention: (expires && !by_size).then(|| Span(random.millis(1000, end_ms / 2))),
            retention_size: by_size.then(|| Size::kib(random.magnitude(1, 64))),
            grpc: kind == MessageGroups,
        }
    }
}

/// The broker's [`Delivery`] settings.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct DeliverySpec {
    delay_levels: Vec<Span>,
    transaction_timeout: Span,
    transaction_check_interval: Span,
    transaction_checks: u32,
    dead_letter_retention: Span,
}

impl Default for DeliverySpec {
    fn default() -> Self {
        let usual = Delivery::default();
        Self {
            delay_levels: usual.delay_levels.into_iter().map(Span).collect(),
            transaction_timeout: Span(usual.transaction_timeout),
            transaction_check_interval: Span(usual.transaction_check_interval),
            transaction_checks: usual.transaction_checks,
            dead_letter_retention: Span(usual.dead_letter_retention),
        }
    }
}

impl DeliverySpec {
    pub(super) fn settings(&self) -> Delivery {
        Delivery {
            delay_levels: self.delay_levels.iter().map(|level| level.0).collect(),
            transaction_timeout: self.transaction_timeout.0,
            transaction_check_interval: self.transaction_check_interval.0,
            transaction_checks: self.transaction_checks,
            dead_letter_retention: self.dead_letter_retention.0,
        }
    }

    /// Times so short that a run sees retries and check-backs run out.
    pub(super) fn draw(random: &mut Random) -> Self {
        let step = random.millis(10, 1000);
        Self {
            delay_levels: (1..=random.random_range(1..=5)).map(|it| Span(step * it)).collect(),
            transaction_timeout: Span(random.millis(10, 3000)),
            transaction_check_interval: Span(random.millis(500, 4000)),
            transaction_checks: random.random_range(1..=5),
            dead_letter_retention: Span::secs(random.magnitude(1, 3600)),
        }
    }
}
