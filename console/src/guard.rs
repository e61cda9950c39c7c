//! Keeps other sites' pages from reading the broker or acting on it through a visitor's browser.
//! Listening on loopback is no protection from that, and neither are credentials that are not asked for.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use gantry_core::operator::ProblemKind;

use crate::broker::Broker;
use crate::error::Error;
use crate::server::Peer;

const HEADERS: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'",
    ),
    ("x-frame-options", "DENY"),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub(crate) async fn protect(
    State(broker): State<Arc<Broker>>,
    request: Request,
    next: Next,
) -> Response {
    let (headers, path) = (request.headers(), request.uri().path());
    // The console has a form of its own, where a challenge would bring up the browser's.
    let is_console = headers.contains_key("x-requested-with");
    let is_change = !matches!(*request.method(), Method::GET | Method::HEAD);
    let is_cleartext = request.extensions().get::<Peer>().is_none_or(|peer| !peer.is_encrypted);
    let checked = match path {
        // Probes name any host, and learn one bit.
        "/healthz" | "/readyz" => Ok(()),
        _ if is_cleartext && broker.options.tls.is_required() => {
            Err("this broker requires HTTPS".into())
        }
        // Another site may link to the console.
        "/" => check_host(headers, &broker.options.host_names),
        _ => check_host(headers, &broker.options.host_names).and_then(|()| check_origin(headers)),
    };
    let mut response = match checked {
        Ok(()) => next.run(request).await,
        Err(reason) => Error::from(ProblemKind::Forbidden.because(reason)).into_response(),
    };
    if is_change && response.status().is_success() {
        broker.forget_survey().await;
    }
    let challenges = response.status() == StatusCode::UNAUTHORIZED && !is_console;
    let challenge = ("www-authenticate", r#"Basic realm="Gantry", charset="UTF-8""#);
    for (name, value) in HEADERS.into_iter().chain(challenges.then_some(challenge)) {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Whoever owns a name can point it at this address, and its pages then count as ours.
fn check_host(headers: &HeaderMap, names: &[String]) -> Result<(), String> {
    let authority =
        text(headers, header::HOST.as_str()).and_then(|it| it.parse::<Authority>().ok());
    let authority = authority.ok_or("the request has no valid Host header")?;
    let host = authority.host().trim_end_matches('.');
    let mut known = names.iter().map(String::as_str).chain(["localhost"]);
    if host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || known.any(|name| name.trim_end_matches('.').eq_ignore_ascii_case(host))
    {
        return Ok(());
    }
    Err(format!("the broker does not answer to the name {host:?}; list it in --http-hosts"))
}

/// Browsers send `Sec-Fetch-Site` only to loopback and over TLS, and `Origin` with all that can change
/// something or be read by a script.
fn check_origin(headers: &HeaderMap) -> Result<(), String> {
    let is_ours = match (text(headers, "sec-fetch-site"), text(headers, "origin")) {
        (Some(site), _) => matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => origin.split_once("://").map(|(_, it)| it) == text(headers, "host"),
        (None, None) => true,
    };
    if is_ours { Ok(()) } else { Err("pages of other sites may not use the broker".into()) }
}

/// A header that is not text is there all the same, and matches nothing.
fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or("?"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(pairs: &[(&str, &str)]) -> HeaderMap {
        pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    #[test]
    fn only_addresses_and_listed_names_are_answered() {
        let check = |host| check_host(&headers(&[("host", host)]), &["MQ.example.com".into()]);
        for host in ["127.0.0.1:9877", "[::1]:9877", "LOCALHOST:1", "mq.example.com.", "192.0.2.7"]
        {
            assert_eq!(check(host), Ok(()), "{host}");
        }
        for host in
            ["evil.test", "127.0.0.1.evil.test", "localhost.evil.test", "localhost@evil.test", ""]
        {
            assert!(check(host).is_err(), "{host}");
        }
        assert!(check_host(&HeaderMap::new(), &[]).is_err());
    }

    #[test]
    fn another_port_of_the_same_host_is_another_site() {
        let check =
            |name, value| check_origin(&headers(&[("host", "localhost:9877"), (name, value)]));
        assert_eq!(check("origin", "http://localhost:9877"), Ok(()));
        assert_eq!(check("sec-fetch-site", "same-origin"), Ok(()));
        for (name, value) in [
            ("origin", "http://localhost:3000"),
            ("origin", "null"),
            ("sec-fetch-site", "same-site"),
        ] {
            assert!(check(name, value).is_err(), "{name}: {value}");
        }
    }
}
