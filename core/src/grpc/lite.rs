//! Which lite topics a consumer subscribes to. That is kept in its session, and goes with each pop.

use std::collections::BTreeSet;

use super::call::Call;
use super::exchange::{Exchange, Halt};
use super::inbound::check_lite_topic;
use super::schema::*;
use crate::catalog::{Catalog, GroupSettings};
use crate::lane::LaneKey;
use crate::operation::Refusal;

/// RocketMQ's.
const DEFAULT_QUOTA: u16 = 2000;

/// How many lite topics one consumer of a group may subscribe to.
pub(super) fn quota(group: Option<&GroupSettings>) -> u16 {
    let set = || group?.attributes.get("lite.sub.client.quota")?.parse().ok();
    set().unwrap_or(DEFAULT_QUOTA)
}

pub(super) fn settings_of<'a>(catalog: &'a Catalog, group: &str) -> Option<&'a GroupSettings> {
    catalog.group(group)?.settings.as_ref()
}

impl Exchange<'_> {
    pub(super) fn sync_lite(
        &mut self,
        call: &Call,
        request: LiteSubscriptionRequest,
    ) -> Result<StatusReply, Halt> {
        let (_, group) = (request.topic.as_topic()?, request.group.as_group()?);
        let action = LiteAction::from_repr(request.action)
            .ok_or_else(|| Refusal::Invalid(format!("{} is not an action", request.action)))?;
        let settings = settings_of(&self.cx.catalog, group);
        let (quota, model) =
            (quota(settings), settings.and_then(|it| it.attributes.get("lite.sub.model")));
        if model.is_some_and(|model| model.eq_ignore_ascii_case("exclusive")) {
            let problem =
                "the broker has no exclusive lite subscriptions, which the group asks for";
            return Err(Refusal::Unsupported(problem.into()).into());
        }
        let resumes = OffsetOption { policy: Some(0), ..OffsetOption::default() };
        if request.offset_option.is_some_and(|it| it != resumes && it != OffsetOption::default()) {
            let problem = "a lite topic is read from where its group is, and no other offset";
            return Err(Refusal::Unsupported(problem.into()).into());
        }
        request.lite_topics.iter().try_for_each(|name| check_lite_topic(name))?;
        let named = request.lite_topics.iter().map(|name| LaneKey::named(name.as_bytes()));
        let named: BTreeSet<_> = named.collect();
        self.connection.sessions.grow(0, size_of::<LaneKey>() * named.len())?;
        let session = self.member(&call.origin, group)?;
        let old: BTreeSet<_> = session.lite_lanes.iter().copied().collect();
        let new = match action {
            LiteAction::Add => &old | &named,
            LiteAction::Remove => &old - &named,
            LiteAction::Replace => named,
            LiteAction::Clear => BTreeSet::new(),
        };
        if new.len() > old.len().max(quota.into()) {
            let rule = format!("a consumer of this group has at most {quota} lite topics");
            return Err(Status::new(code::LITE_SUBSCRIPTION_QUOTA_EXCEEDED, rule).into());
        }
        if session.is_lite() != Some(true) {
            session.kind = Some(ClientType::LitePushConsumer);
        }
        if new != old {
            session.lite_lanes = new.into_iter().collect();
            self.restart_receives(call.origin.client_id());
        }
        Ok(StatusReply { status: Status::ok() })
    }
}
