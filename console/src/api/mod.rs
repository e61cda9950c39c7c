//! The routes of the HTTP API.

mod dead_letters;
mod groups;
mod messages;
mod status;
mod topics;
mod waiting;

use std::sync::Arc;

use axum::routing::{delete, get, post};
use axum::{Json, Router};
use gantry_core::operator::Listing;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::broker::Broker;
use crate::error::{Error, Result};

const DEFAULT_PAGE: usize = 50;
const MAX_PAGE: usize = 256;

type Reply = Result<Json<Value>>;

pub(crate) fn routes() -> Router<Arc<Broker>> {
    let api = Router::new()
        .route("/overview", get(status::overview))
        .route("/cluster", get(status::cluster))
        .route("/doctor", get(status::doctor))
        .route("/topics", get(topics::list).post(topics::create))
        .route("/topics/{topic}", get(topics::show).patch(topics::update).delete(topics::delete))
        .route("/topics/{topic}/messages", get(messages::list))
        .route("/groups", get(groups::list).post(groups::create))
        .route("/groups/{group}", get(groups::show).patch(groups::update).delete(groups::delete))
        .route("/groups/{group}/reset", post(groups::reset))
        .route("/groups/{group}/unblock", post(groups::unblock))
        .route("/groups/{group}/dead-letters", get(dead_letters::list))
        .route("/groups/{group}/dead-letters/redrive", post(dead_letters::redrive))
        .route("/groups/{group}/dead-letters/discard", post(dead_letters::discard))
        .route("/dead-letters", get(dead_letters::groups))
        .route("/messages/{locator}", get(messages::show))
        .route("/trace", get(messages::trace))
        .route("/timers", get(waiting::timers))
        .route("/timers/{locator}", delete(waiting::cancel))
        .route("/transactions", get(waiting::transactions))
        .route("/transactions/{locator}", post(waiting::resolve));
    Router::new()
        .nest("/api/v1", api)
        .route("/metrics", get(status::metrics))
        .route("/healthz", get(status::health))
        .route("/readyz", get(status::readiness))
        .fallback(async || Error::not_found("there is no such route"))
}

/// How many items a page has at most.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "usize")]
struct Limit(usize);

impl Default for Limit {
    fn default() -> Self {
        Self(DEFAULT_PAGE)
    }
}

impl TryFrom<usize> for Limit {
    type Error = String;

    fn try_from(limit: usize) -> Result<Self, String> {
        let is_valid = (1..=MAX_PAGE).contains(&limit);
        is_valid.then_some(Self(limit)).ok_or_else(|| format!("a page has 1 to {MAX_PAGE} items"))
    }
}

/// The parameters of a list of names.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Names {
    cursor: String,
    limit: Limit,
    contains: String,
    all: bool,
}

impl From<Names> for Listing {
    fn from(Names { cursor, limit, contains, all }: Names) -> Self {
        let containing = contains.trim().into();
        Self { after: cursor, containing, with_group_topics: all, limit: limit.0 }
    }
}

/// The parameters of a list that is in the order of a number.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Numbered {
    cursor: u64,
    limit: Limit,
    body_bytes: crate::message::BodyBytes,
}

/// A cursor is always text, whatever it stands for.
fn page(items: impl Serialize, next: Option<impl ToString>) -> Reply {
    Ok(Json(json!({ "items": items, "next": next.map(|next| next.to_string()) })))
}

fn done() -> Reply {
    Ok(Json(json!({})))
}

/// An object with the fields of two.
fn merged(first: impl Serialize, second: Value) -> Value {
    let mut all = json!(first);
    if let (Some(all), Value::Object(second)) = (all.as_object_mut(), second) {
        all.extend(second);
    }
    all
}
