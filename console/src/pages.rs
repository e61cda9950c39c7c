//! The web console's files, which are served as they are written.

use axum::Router;
use axum::http::header;
use axum::routing::get;

macro_rules! files {
    ($($path:literal => $file:literal as $kind:literal,)*) => {
        [$(($path, include_str!(concat!("../web/", $file)), concat!($kind, "; charset=utf-8")),)*]
    };
}

pub(crate) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let files = files! {
        "/" => "index.html" as "text/html",
        "/icon.svg" => "icon.svg" as "image/svg+xml",
        "/style.css" => "style.css" as "text/css",
        "/api.js" => "api.js" as "text/javascript",
        "/app.js" => "app.js" as "text/javascript",
        "/dom.js" => "dom.js" as "text/javascript",
        "/groups.js" => "groups.js" as "text/javascript",
        "/messages.js" => "messages.js" as "text/javascript",
        "/overview.js" => "overview.js" as "text/javascript",
        "/topics.js" => "topics.js" as "text/javascript",
        "/waiting.js" => "waiting.js" as "text/javascript",
        "/words.js" => "words.js" as "text/javascript",
    };
    files.into_iter().fold(Router::new(), |routes, (path, text, kind)| {
        routes.route(path, get(move || async move { ([(header::CONTENT_TYPE, kind)], text) }))
    })
}
