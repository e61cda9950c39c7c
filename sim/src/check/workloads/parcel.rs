//! A workload's message: what it says, and how many copies of it are due where.

use std::time::Duration;

use gantry_core::wire::{Record, body_crc, properties};
use gantry_core::{Map, Moment};

use super::Station;
use super::pops::Flight;
use super::transactions::Half;
use super::weather::Wait;

/// It looks like the start of a stored record, for a forged locator to land on.
const FILLER: [u8; 9] = [1, 2, 3, 4, 0, 0, 0, 20, 1];

/// No ordinary message's body has it after its serial number.
const MARK: [u8; 4] = [0xFF; 4];

/// Whether a message is wanted.
type Selector = fn(&Terms) -> bool;

/// Filters that the workloads use, each with what it means. Those with spaces are SQL92.
pub(crate) const SELECTORS: [(&str, Selector); 12] = [
    ("*", |_| true),
    ("red", |it| it.tag == "red"),
    ("red||green", |it| it.tag != "blue"),
    ("blue", |it| it.tag == "blue"),
    ("amount IS NULL OR amount < 90", |it| it.amount.is_none_or(|amount| amount < 90)),
    ("amount BETWEEN 10 AND 40", |it| it.amount.is_some_and(|amount| (10..=40).contains(&amount))),
    ("NOT (amount >= 50.5)", |it| it.amount.is_some_and(|amount| amount <= 50)),
    ("amount = 7", |it| it.amount == Some(7)),
    ("TAGS = 'red' AND amount > 60", |it| it.tag == "red" && it.amount > Some(60)),
    ("TAGS IN ('green', 'blue') OR amount <> 3", |it| {
        it.tag != "red" || it.amount.is_some_and(|amount| amount != 3)
    }),
    ("TAGS STARTSWITH 'gr' AND amount IS NOT NULL", |it| it.tag == "green" && it.amount.is_some()),
    ("TAGS NOT IN ('red') AND missing IS NULL", |it| it.tag != "red"),
];

/// `None` for an expression that is none of [`SELECTORS`], and so is malformed.
pub(super) fn selector(text: &str) -> Option<Selector> {
    SELECTORS.iter().find(|(known, _)| *known == text).map(|&(_, selector)| selector)
}

/// What a client chooses of a message.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Terms {
    pub(crate) len: usize,
    pub(crate) tag: &'static str,
    pub(crate) amount: Option<u8>,
    /// Several messages have the same.
    pub(crate) key: usize,
    /// Two messages may have the same, as when an application changes one and sends it again.
    pub(crate) id: usize,
    pub(crate) delay: Option<Delay>,
    /// With it, the message is a half message.
    pub(crate) fate: Option<Fate>,
    /// The client that waits for a reply to it.
    pub(crate) reply_to: Option<usize>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Delay {
    Level(i32),
    For(Duration),
    UntilMs(i64),
}

/// What a producer decides.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fate {
    Commit,
    Rollback,
    /// Sometimes the one and sometimes the other.
    Torn,
}

/// Where a copy turns up, and how often it says that it has been delivered.
pub(super) type Leg = (Station, i32);

/// The copies that one leg may and must get.
#[derive(Debug, Default)]
pub(super) struct Due {
    pub(super) most: u32,
    /// When each was promised.
    pub(super) promised: Vec<Moment>,
    pub(super) seen: u32,
    /// Before the end of it, none may come.
    pub(super) wait: Wait,
    /// When it was confirmed that none will come.
    pub(super) revoked: Option<Moment>,
    /// Requests to revoke it that were not refused.
    pub(super) revoking: u32,
}

impl Due {
    /// When the last copy that was promised is due at the latest, unless the clock steps.
    pub(super) fn by(&self) -> Moment {
        self.promised.iter().copied().fold(self.wait.from, Moment::max) + self.wait.lasts
    }

    pub(super) fn is_owed(&self) -> bool {
        self.revoking == 0 && self.seen < self.most.max(1).min(self.promised.len() as u32)
    }
}

/// The reply to a send.
#[derive(Debug, Clone)]
pub(super) struct Receipt {
    pub(super) at: Moment,
    pub(super) queue: usize,
    pub(super) offset: u64,
    pub(super) locator: u64,
}

#[derive(Debug)]
pub(super) struct Parcel {
    pub(super) terms: Terms,
    pub(super) made_at: Moment,
    pub(super) receipt: Option<Receipt>,
    pub(super) dues: Map<Leg, Due>,
    pub(super) half: Half,
    pub(super) flight: Flight,
    /// Damage may have taken a record of it that no pull reads.
    pub(super) is_excused: bool,
}

impl Parcel {
    pub(super) fn new(now: Moment, terms: Terms) -> Self {
        Self {
            terms,
            made_at: now,
            receipt: None,
            dues: Map::default(),
            half: Half::default(),
            flight: Flight::default(),
            is_excused: false,
        }
    }

    pub(super) fn due(&mut self, leg: Leg) -> &mut Due {
        self.dues.entry(leg).or_default()
    }

    /// The copies for the topic that it was sent to.
    pub(super) fn first(&mut self) -> &mut Due {
        self.due((Station::Topic, 0))
    }

    pub(super) fn is_dead_letter(&self) -> bool {
        self.dues.iter().any(|((station, _), due)| *station == Station::Dead && due.seen > 0)
    }

    pub(super) fn body(&self, serial: usize) -> Vec<u8> {
        let mut body = [(serial as u32).to_be_bytes(), MARK].concat();
        body.extend(FILLER.repeat(self.terms.len / FILLER.len()));
        body
    }

    pub(super) fn is(&self, serial: usize, record: &Record) -> bool {
        record.body == self.body(serial)
            && record.body_crc == body_crc(record.body)
            && properties::get(record.properties, properties::TAGS)
                == Some(self.terms.tag.as_bytes())
    }

    pub(super) fn take_back(&mut self, since: Moment) {
        self.receipt.take_if(|receipt| receipt.at >= since);
        for due in self.dues.values_mut() {
            due.promised.retain(|at| *at < since);
            due.revoked.take_if(|at| *at >= since);
        }
        self.half.take_back(since);
        self.flight.take_back(since);
    }
}

/// The serial number that a body claims to have.
pub(super) fn serial_of(body: &[u8]) -> Option<usize> {
    let (serial, rest) = body.split_first_chunk()?;
    rest.starts_with(&MARK).then_some(u32::from_be_bytes(*serial) as usize)
}
