//! Who is in each group and who has left, for operators.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Members;
use crate::catalog::GroupId;
use crate::context::Context;
use crate::operation::Answer;
use crate::operator::{Crowd, Link, Member, Page, Report};

/// Enough to tell a storm from a deployment.
const REMEMBERED_DEPARTURES: usize = 32;

/// A page ends with the group that takes it past this many groups and members.
const ROWS_PER_PAGE: usize = 512;

/// How restless a group has been.
#[derive(Debug, Default)]
pub(super) struct Churn {
    pub(super) rebalances: u64,
    departures: VecDeque<(i64, Arc<str>)>,
}

impl Churn {
    pub(super) fn note_departure(&mut self, wall_ms: i64, client: Arc<str>) {
        if self.departures.len() == REMEMBERED_DEPARTURES {
            self.departures.pop_front();
        }
        self.departures.push_back((wall_ms, client));
    }
}

impl Members {
    pub(in crate::coordinator) fn census(
        &self,
        only: Option<&str>,
        from: u64,
        cx: &Context,
    ) -> Answer {
        let ids = match only.map(|name| cx.catalog.group_id_for(name)) {
            Some(id) => id..=id,
            None => GroupId(from as u32)..=GroupId(u32::MAX),
        };
        let (mut page, mut rows) = (Page { items: Vec::new(), next: None }, 0);
        for (&id, churn) in self.churn.range(ids) {
            if rows >= ROWS_PER_PAGE {
                page.next = Some(id.0.into());
                break;
            }
            if let Some(group) = cx.catalog.group_by_id(id) {
                let crowd = self.crowd(id, &group.name, churn);
                rows += 1 + crowd.members.len();
                page.items.push(crowd);
            }
        }
        Report::Census(page).into()
    }

    fn crowd(&self, id: GroupId, name: &str, churn: &Churn) -> Crowd {
        let members = self.groups.get(&id).into_iter().flatten().map(|(peer, member)| {
            let interests = member.membership.interests.iter();
            Member {
                link: Link(*peer),
                client: member.client.id.to_string(),
                address: member.client.address,
                language: <&str>::from(member.client.language).into(),
                broadcast: member.membership.broadcast,
                subscriptions: interests
                    .map(|it| (it.topic.clone(), it.expression.text.clone()))
                    .collect(),
            }
        });
        let factions = self.factions(id);
        Crowd {
            group: name.into(),
            members: members.collect(),
            rebalances: churn.rebalances,
            departures: churn.departures.iter().map(|(at, id)| (*at, id.to_string())).collect(),
            shared_ids: factions.shared_ids().map(|(id, at)| (id.to_string(), at)).collect(),
            factions: factions.client_ids(),
        }
    }
}
