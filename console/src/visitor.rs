//! Who is asking. A route gets the broker only from its [`Visitor`], by saying what it needs.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::header;
use axum::http::request::Parts;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use gantry_core::operator::{
    Action, Admission, GroupInfo, ProblemKind, Request, Subject, TopicInfo,
};

use crate::broker::Broker;
use crate::error::{Error, Result};
use crate::message::Message;
use crate::server::Peer;

pub(crate) type Need = (Action, Subject);

/// What it takes to see the names of all topics and groups.
pub(crate) const OVERSIGHT: Need = (Action::List, Subject::Cluster);

pub(crate) fn on_topic(action: Action, name: &str) -> Need {
    (action, Subject::Topic(name.into()))
}

pub(crate) fn on_group(action: Action, name: &str) -> Need {
    (action, Subject::Group(name.into()))
}

pub(crate) struct Visitor {
    broker: Arc<Broker>,
    credentials: Option<(String, String)>,
    address: IpAddr,
}

impl FromRequestParts<Arc<Broker>> for Visitor {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, broker: &Arc<Broker>) -> Result<Self> {
        let malformed =
            || ProblemKind::Unauthenticated.because("credentials must be of HTTP's Basic scheme");
        let header = parts.headers.get(header::AUTHORIZATION);
        let credentials = header.map(|it| it.to_str().ok().and_then(basic).ok_or_else(malformed));
        let peer = parts.extensions.get::<Peer>().expect("each connection adds its peer");
        Ok(Self {
            broker: broker.clone(),
            credentials: credentials.transpose()?,
            address: peer.address.ip(),
        })
    }
}

fn basic(header: &str) -> Option<(String, String)> {
    let (_, encoded) = header.split_once(' ').filter(|(it, _)| it.eq_ignore_ascii_case("basic"))?;
    let pair = String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()?;
    pair.split_once(':').map(|(user, secret)| (user.into(), secret.into()))
}

impl Visitor {
    /// The broker, if the visitor may do all this.
    pub(crate) async fn admit(&self, needs: impl Into<Vec<Need>>) -> Result<&Broker> {
        self.admit_to(needs, None).await
    }

    /// The same for a change, which goes into the audit log unless it is a dry run.
    pub(crate) async fn admit_to(
        &self,
        needs: impl Into<Vec<Need>>,
        deed: impl Into<Option<String>>,
    ) -> Result<&Broker> {
        let (credentials, address) = (self.credentials.clone(), self.address);
        let admission = Admission { credentials, address, needs: needs.into(), deed: deed.into() };
        self.broker.ask::<()>(Request::Admit(admission)).await?;
        Ok(&self.broker)
    }

    pub(crate) async fn may(&self, needs: impl Into<Vec<Need>>) -> Result<bool> {
        match self.admit(needs).await {
            Err(Error(problem)) if problem.kind == ProblemKind::Forbidden => Ok(false),
            result => result.map(|_| true),
        }
    }

    /// Leaves out the messages that the visitor may not read.
    pub(crate) async fn readable(&self, messages: Vec<Message>) -> Result<Vec<Message>> {
        let (mut allowed, mut last) = (Vec::new(), None);
        for message in messages {
            let needs = message.needs();
            let may = match &last {
                Some((known, may)) if *known == needs => *may,
                _ => self.may(needs.clone()).await?,
            };
            last = Some((needs, may));
            allowed.extend(may.then_some(message));
        }
        Ok(allowed)
    }

    /// A topic that the visitor has been admitted to.
    pub(crate) async fn topic(&self, name: &str) -> Result<TopicInfo> {
        let found = self.broker.ask(Request::Topic(name.into())).await;
        self.suggest(found, name, true).await
    }

    /// A group that the visitor has been admitted to.
    pub(crate) async fn group(&self, name: &str) -> Result<GroupInfo> {
        let found = self.broker.ask(Request::Group(name.into())).await;
        self.suggest(found, name, false).await
    }

    async fn suggest<T>(&self, mut found: Result<T>, name: &str, is_topic: bool) -> Result<T> {
        if let Err(Error(problem)) = &mut found
            && problem.kind == ProblemKind::NotFound
            && self.may([OVERSIGHT]).await?
            && let Some(nearest) = self.broker.nearest(name, is_topic).await?
        {
            problem.message += &format!("; did you mean {nearest:?}?");
        }
        found
    }
}
