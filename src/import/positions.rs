//! Where each group is.

use std::collections::BTreeMap;

use gantry_core::client::{Error, calls};
use gantry_core::wire::code::{reply, request};

use super::Import;
use super::messages::Stretches;
use super::plan::{Lane, Listing, Place, Plan};
use crate::link::{Link, plain};

/// By group, each with its offset in the source.
pub(super) type Positions<'a> = BTreeMap<String, Vec<(&'a Lane, u64)>>;

impl Import {
    pub(super) async fn read_positions<'a>(
        &mut self,
        plan: &'a Plan,
    ) -> Result<Positions<'a>, Error> {
        let mut positions = Positions::new();
        for (name, topic) in &plan.topics {
            for lanes in topic.lanes.chunk_by(|a, b| a.from.address == b.from.address) {
                let fields = [("topic", name.as_str())];
                let readers = plain(request::TOPIC_READERS, &fields, b"");
                let readers: Listing =
                    self.source.call(&lanes[0].from.address, readers).await?.json()?;
                for group in readers.group_list.iter().filter(|it| plan.groups.contains_key(*it)) {
                    let mut offsets = Vec::new();
                    for lane in lanes {
                        offsets.push((lane, committed(&mut self.source, group, &lane.from).await?));
                    }
                    // A queue that it has not got to yet is owed whole.
                    if offsets.iter().any(|(_, offset)| offset.is_some()) {
                        let known = offsets.into_iter().map(|(lane, it)| (lane, it.unwrap_or(0)));
                        positions.entry(group.clone()).or_default().extend(known);
                    }
                }
            }
        }
        Ok(positions)
    }

    pub(super) async fn put_positions(
        &mut self,
        positions: &Positions<'_>,
        stretches: &Stretches,
    ) -> Result<(), Error> {
        for (group, lanes) in positions {
            let fields = [("consumerGroup", group.as_str())];
            let members = plain(request::CONSUMER_CONNECTIONS, &fields, b"");
            if self.target.call(&lanes[0].0.to.address, members).await?.success().is_ok() {
                self.notes
                    .push(format!("the positions of {group}, which already consumes from Gantry"));
                continue;
            }
            for &(lane, offset) in lanes {
                if let Some(held) = stretches.get(&lane.to.queue) {
                    let translated = self.translate(lane, held.clone(), offset).await;
                    if let Some(offset) = self.excuse(lane.from.name(), translated)? {
                        self.commit(group, &lane.to, offset).await?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Has each group read the target's queues from their start, however late it finds them.
    pub(super) async fn start_groups(&mut self, positions: &Positions<'_>) -> Result<(), Error> {
        for (group, lanes) in positions {
            for (lane, _) in lanes {
                if committed(&mut self.target, group, &lane.to).await?.is_none() {
                    self.commit(group, &lane.to, 0).await?;
                }
            }
        }
        Ok(())
    }

    async fn commit(&mut self, group: &str, to: &Place, offset: u64) -> Result<(), Error> {
        let reply =
            self.target.call(&to.address, calls::commit_offset(group, &to.queue, offset)).await?;
        let subject = format!("the position of {group} in {}", to.name());
        self.copied.positions += u64::from(self.excuse(subject, reply.success())?.is_some());
        Ok(())
    }
}

pub(super) async fn committed(
    link: &mut Link,
    group: &str,
    place: &Place,
) -> Result<Option<u64>, Error> {
    let fields = [
        ("consumerGroup", group),
        ("topic", &place.queue.topic),
        ("queueId", &place.queue.queue_id.to_string()),
        ("setZeroIfNotFound", "false"),
    ];
    match link.call(&place.address, plain(request::QUERY_OFFSET, &fields, b"")).await?.offset() {
        Err(Error::Refused { code: reply::QUERY_NOT_FOUND, .. }) => Ok(None),
        other => other.map(Some),
    }
}
