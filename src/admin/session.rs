//! What every verb needs: the way to the API, pages, and the user's consent.

use std::io::{self, IsTerminal};
use std::num::NonZeroUsize;

use anyhow::{Context, Result};
use gantry_console::{Client, Failure, MAX_LISTED_BODY_BYTES};
use gantry_core::operator::ProblemKind;
use gantry_core::wire::code::request;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::Ending;
use super::output::{self, Column, harmless};
use crate::name_servers::NameServers;

const MAX_PAGE: usize = 256;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

#[derive(Debug, clap::Args)]
pub(super) struct Connection {
    /// Print JSON, for scripts
    #[arg(long)]
    json: bool,
    /// Where the HTTP API is, if not where the name server says
    #[arg(long, env = "GANTRY_HTTP", value_name = "HOST:PORT")]
    http: Option<String>,
    #[command(flatten)]
    name_servers: NameServers,
}

/// The options of a command that prints a list.
#[derive(Debug, clap::Args)]
pub(crate) struct Paging {
    /// How many to show at most
    #[arg(long, value_name = "N", default_value = "50")]
    limit: NonZeroUsize,
    /// Where to go on, as the last list said
    #[arg(long)]
    pub(super) cursor: Option<String>,
}

/// The options of a command that cannot be undone.
#[derive(Debug, Clone, Copy, clap::Args)]
pub(crate) struct Consent {
    /// Only show what would happen
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
}

impl Consent {
    /// For a use of the command that loses nothing. A dry run stays one.
    pub(super) fn taken_as_given(self) -> Self {
        Self { yes: true, ..self }
    }
}

pub(super) struct Session {
    client: Client,
    pub(super) json: bool,
}

/// A route with its parameters.
#[derive(Debug, Clone)]
pub(super) struct Route(String);

impl Route {
    pub(super) fn new(segments: &[&str]) -> Self {
        Self(
            segments
                .iter()
                .map(|it| format!("/{}", utf8_percent_encode(it.trim(), ESCAPED)))
                .collect(),
        )
    }

    pub(super) fn with(self, name: &str, value: Option<impl ToString>) -> Self {
        let Some(value) = value.map(|value| value.to_string()) else { return self };
        let joint = if self.0.contains('?') { '&' } else { '?' };
        Self(format!("{}{joint}{name}={}", self.0, utf8_percent_encode(&value, ESCAPED)))
    }
}

impl Connection {
    pub(super) fn open(self) -> Result<Session> {
        let security = self.name_servers.security()?;
        let address = match self.http.as_deref().map(str::trim).filter(|it| !it.is_empty()) {
            Some(address) => address.trim_start_matches("http://").trim_end_matches('/').into(),
            None => self.ask_name_servers()?,
        };
        Ok(Session { client: Client::new(address, security)?, json: self.json })
    }

    /// The API is on the host of the first name server that answers, at the port that it names.
    fn ask_name_servers(&self) -> Result<String> {
        let (servers, mut message) = (&self.name_servers, String::new());
        for address in &servers.addresses {
            match servers
                .call_any(std::slice::from_ref(address), request::HTTP_PORT, |frame| frame.end())
            {
                Ok(reply) => {
                    let (host, _) = address.rsplit_once(':').expect("it was parsed as HOST:PORT");
                    let port = String::from_utf8_lossy(reply.body()?).parse::<u16>();
                    return Ok(format!(
                        "{host}:{}",
                        port.context("the name server named no port")?
                    ));
                }
                Err(error) => message = format!("cannot find Gantry's HTTP API: {error:#}"),
            }
        }
        Err(Failure { kind: ProblemKind::Unavailable, message }.into())
    }
}

impl Session {
    pub(super) fn get(&mut self, route: &Route) -> Result<Value> {
        self.call("GET", route, &Value::Null)
    }

    pub(super) fn call(&mut self, method: &str, route: &Route, body: &Value) -> Result<Value> {
        self.client.call(method, &route.0, body).map_err(|Failure { kind, message }| {
            let hint = match kind {
                ProblemKind::Unauthenticated => "; give --access-key USER and --secret-file FILE",
                _ => "",
            };
            Failure { kind, message: harmless(&message) + hint }.into()
        })
    }

    /// Hands each page of a list to `take`, up to `limit` items in all, and returns where to go on.
    pub(super) fn pages(
        &mut self,
        route: &Route,
        mut cursor: Option<String>,
        mut limit: usize,
        mut take: impl FnMut(&mut Self, &[Value]) -> Result<()>,
    ) -> Result<Option<String>> {
        loop {
            let page = self.get(
                &route.clone().with("limit", Some(limit.min(MAX_PAGE))).with("cursor", cursor),
            )?;
            let items = output::items(&page["items"]);
            take(self, items)?;
            (cursor, limit) =
                (page["next"].as_str().map(Into::into), limit.saturating_sub(items.len()));
            if cursor.is_none() || limit == 0 {
                return Ok(cursor);
            }
        }
    }

    pub(super) fn list(&mut self, route: &Route, paging: Paging, columns: &[Column]) -> Result<()> {
        let mut items = Vec::new();
        let next = self.pages(route, paging.cursor, paging.limit.get(), |_, page| {
            items.extend_from_slice(page);
            Ok(())
        })?;
        self.show(&json!({ "items": items, "next": next }), |page| {
            output::table(&page["items"], columns)
        })?;
        if let Some(next) = next.filter(|_| !self.json) {
            eprintln!(
                "There may be more: raise --limit, or go on with --cursor {}",
                harmless(&next)
            );
        }
        Ok(())
    }

    /// Prints every message of a list in full, each as a line of JSON.
    pub(super) fn export(&mut self, route: &Route) -> Result<()> {
        let (route, mut count) = (route.clone().with("body_bytes", Some(MAX_LISTED_BODY_BYTES)), 0);
        self.pages(&route, None, usize::MAX, |session, page| {
            for listed in page {
                let mut message = listed.clone();
                if listed["body_is_cut"] == true {
                    let locator = listed["locator"].as_str().unwrap_or_default();
                    let whole = session.get(&Route::new(&["messages", locator]))?;
                    for (key, value) in whole.as_object().into_iter().flatten() {
                        message[key] = value.clone();
                    }
                }
                output::print(&output::json(&message))?;
                count += 1;
            }
            Ok(())
        })?;
        eprintln!("Exported {count}");
        Ok(())
    }

    pub(super) fn show(
        &self,
        value: &Value,
        for_people: impl FnOnce(&Value) -> String,
    ) -> Result<()> {
        output::print(&if self.json { output::json(value) } else { for_people(value) })
    }

    /// Shows what is about to happen, and tells whether to go ahead, which a dry run does not.
    pub(super) fn confirm(&self, consent: Consent, plan: &Value, for_people: &str) -> Result<bool> {
        if consent.dry_run {
            self.show(plan, |_| format!("{for_people}\nThis was a dry run: nothing was changed."))?;
            return Ok(false);
        }
        eprintln!("{for_people}");
        if consent.yes {
            return Ok(true);
        }
        if !io::stdin().is_terminal() {
            return Err(Ending::NotConfirmed)
                .context("there is no terminal to ask on, so give --yes");
        }
        eprint!("Go ahead? [y/N] ");
        let mut answer = String::new();
        io::stdin().read_line(&mut answer).context("cannot read the answer")?;
        match &*answer.trim().to_lowercase() {
            "y" | "yes" => Ok(true),
            _ => Err(Ending::NotConfirmed.into()),
        }
    }
}
