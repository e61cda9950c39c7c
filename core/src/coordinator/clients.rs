//! What operators ask about connected clients, and ask of them.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Coordinator;
use crate::catalog::{GroupId, TopicId};
use crate::context::Context;
use crate::operation::{Answer, Caller, Push, Quoted, Refusal, Role};
use crate::operation::{Consultation, Producer};

/// Java 4 and Go let go of a queue 10 s after they hear of a reset, and take it again in their next
/// rebalance. They hear from a pull, 3 s before this is counted from, or else now.
const REBALANCE_AFTER: [Duration; 2] = [Duration::from_secs(8), Duration::from_secs(11)];

impl Coordinator {
    /// One entry for each group and client, whatever number of connections that has.
    pub(super) fn producers(&self, only: Option<&str>) -> Answer {
        let mut listed = BTreeSet::new();
        let producers = self.roles.all().filter_map(|(role, peer)| {
            let (Role::Producer(group), (client, heard_ms)) = (role, self.clients.get(&peer)?)
            else {
                return None;
            };
            (only.is_none_or(|only| only == &**group) && listed.insert((group, &client.id))).then(
                || Producer { group: group.clone(), client: client.clone(), heard_ms: *heard_ms },
            )
        });
        Answer::Producers(producers.collect())
    }

    pub(super) fn consult(
        &self,
        caller: Caller,
        consultation: Box<Consultation>,
        cx: &mut Context,
    ) {
        let Consultation { group, client, .. } = &*consultation;
        let mut members = self.members.clients(cx.catalog.group_id_for(group));
        match members.find(|(_, member)| member.id == *client) {
            Some((peer, _)) => cx.post.push(peer, Push::Consult(caller, consultation)),
            None => {
                let (client, group) = (Quoted(client), Quoted(group));
                let problem = format!("the client {client} of the group {group} is not online");
                cx.post.answer(caller, Err(Refusal::Failed(problem)));
            }
        }
    }

    pub(super) fn reposition(
        &mut self,
        group: GroupId,
        topic: TopicId,
        offsets: &[(u16, u64)],
        cx: &mut Context,
    ) {
        let mut told = BTreeSet::new();
        for (peer, client) in self.members.clients(group).filter(|_| !offsets.is_empty()) {
            if told.insert(&client.id) {
                let (language, offsets) = (client.language, offsets.to_vec());
                cx.post.push(peer, Push::Reposition { group, topic, offsets, language });
            }
        }
        for delay in REBALANCE_AFTER {
            self.members.notify_at(group, cx.now.monotonic + delay);
        }
    }
}
