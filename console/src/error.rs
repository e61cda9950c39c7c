//! Problems as responses, those of a request's own form included.

use axum::extract::rejection::{JsonRejection, PathRejection, QueryRejection};
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::{Json, extract};
use gantry_core::operator::{Problem, ProblemKind};
use serde::de::DeserializeOwned;
use serde_json::json;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug)]
pub(crate) struct Error(pub(crate) Problem);

impl Error {
    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self(ProblemKind::Invalid.because(message))
    }

    pub(crate) fn not_found(message: impl Into<String>) -> Self {
        Self(ProblemKind::NotFound.because(message))
    }

    pub(crate) fn conflict(message: impl Into<String>) -> Self {
        Self(ProblemKind::Conflict.because(message))
    }
}

/// Takes the absence of what was asked about for an answer.
pub(crate) fn if_found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error(Problem { kind: ProblemKind::NotFound, .. })) => Ok(None),
        result => result.map(Some),
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self(problem)
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let Problem { kind, message } = self.0;
        let status = match kind {
            ProblemKind::Invalid => StatusCode::BAD_REQUEST,
            ProblemKind::Unauthenticated => StatusCode::UNAUTHORIZED,
            ProblemKind::Forbidden => StatusCode::FORBIDDEN,
            ProblemKind::NotFound => StatusCode::NOT_FOUND,
            ProblemKind::Conflict => StatusCode::CONFLICT,
            ProblemKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            ProblemKind::Failed => StatusCode::INTERNAL_SERVER_ERROR,
        };
        (status, Json(json!({ "error": kind, "message": message }))).into_response()
    }
}

/// The variable part of a path.
pub(crate) struct Path<T>(pub(crate) T);

/// A query string.
pub(crate) struct Params<T>(pub(crate) T);

/// A JSON body. No form of another site can send one, since it must say that it is JSON.
pub(crate) struct Body<T>(pub(crate) T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let path = extract::Path::from_request_parts(parts, state).await;
        path.map(|it| Self(it.0)).map_err(|it: PathRejection| Error::invalid(it.body_text()))
    }
}

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Params<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let query = extract::Query::try_from_uri(&parts.uri);
        query.map(|it| Self(it.0)).map_err(|it: QueryRejection| Error::invalid(it.body_text()))
    }
}

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = Error;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        let json = Json::from_request(request, state).await;
        json.map(|it| Self(it.0)).map_err(|it: JsonRejection| Error::invalid(it.body_text()))
    }
}
