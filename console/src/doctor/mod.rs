//! Looks for what goes wrong in production, and says for each thing who causes it and what to do.

mod lag;
mod members;
mod nodes;
mod store;

use serde::Serialize;

use crate::broker::Broker;
use crate::error::Result;
use crate::language::Language;
use crate::survey::Survey;
use crate::visitor::Visitor;

/// Of one kind. More would not be read, and some take a look at the disk each.
const MAX_FINDINGS: usize = 50;

pub(crate) struct Doctor<'a> {
    pub(crate) visitor: &'a Visitor,
    pub(crate) broker: &'a Broker,
    pub(crate) survey: &'a Survey,
    /// How long something may wait or stand still before it counts.
    pub(crate) patience_ms: i64,
    pub(crate) language: Language,
}

#[derive(Debug, Default, Serialize)]
pub(crate) struct Diagnosis {
    /// The gravest first.
    findings: Vec<Finding>,
    /// How many more there were, past the limit for each kind.
    omitted: usize,
}

#[derive(Debug, Default, Serialize)]
struct Finding {
    kind: &'static str,
    severity: Severity,
    group: Option<String>,
    topic: Option<String>,
    clients: Vec<String>,
    /// The message that it is about.
    message_id: Option<String>,
    problem: String,
    fix: String,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
enum Severity {
    /// Messages are not getting through.
    Critical,
    #[default]
    Warning,
}

impl Diagnosis {
    /// Whether another finding of this kind would be shown. If not, it is counted.
    fn has_room_for(&mut self, kind: &str) -> bool {
        let has_room = self.findings.iter().filter(|it| it.kind == kind).count() < MAX_FINDINGS;
        self.omitted += usize::from(!has_room);
        has_room
    }

    fn add(&mut self, finding: Finding) {
        if self.has_room_for(finding.kind) {
            self.findings.push(finding);
        }
    }
}

impl Doctor<'_> {
    pub(crate) async fn examine(&self) -> Result<Diagnosis> {
        let mut found = Diagnosis::default();
        self.check_shards(&mut found);
        self.check_replicas(&mut found);
        self.check_disk(&mut found);
        self.check_lag(&mut found).await?;
        self.check_members(&mut found);
        self.check_dead_letters(&mut found);
        self.check_transactions(&mut found).await?;
        self.check_hot_queues(&mut found).await?;
        found.findings.sort_by_key(|finding| finding.severity);
        Ok(found)
    }
}
