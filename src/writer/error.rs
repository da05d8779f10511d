//! The services' error type, and the one place that gives each kind of error its HTTP status.

use std::fmt::Display;
use std::sync::atomic::{AtomicI64, Ordering};

use super::store::StoreError;
use crate::wire::Problem;
use crate::wire::feed::{DIVERGED_STATUS, START_OVER_STATUS};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    Invalid,
    /// The named field has an invalid value.
    InvalidField(&'static str),
    /// The destination would make a redirect loop, or might.
    RedirectLoop,
    Unauthenticated,
    Forbidden,
    NotFound,
    Conflict,
    /// The link has changed since the caller read it.
    PreconditionFailed,
    /// The idempotency key was already used for a different request.
    IdempotencyKeyReused,
    RateLimited {
        retry_after_seconds: u64,
    },
    /// The edge has commits that the database lacks.
    EdgeDiverged,
    /// The edge must build a new table from the start of the feed.
    EdgeMustResync,
    /// The fault is ours and not the caller's, so the same request may succeed later.
    Unavailable,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ServiceError {
    pub kind: ErrorKind,
    /// Shown to the caller. If the error is about one field, the message begins with `FIELD: `.
    pub message: String,
}

impl ServiceError {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    pub fn field(name: &'static str, cause: impl Display) -> Self {
        Self::new(ErrorKind::InvalidField(name), format!("{name}: {cause}"))
    }

    pub fn redirect_loop(field: &str, cause: &str) -> Self {
        Self::new(ErrorKind::RedirectLoop, format!("{field}: {cause}"))
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub fn forbidden(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Forbidden, message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::NotFound, message)
    }

    pub fn conflict(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Conflict, message)
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }
}

impl From<StoreError> for ServiceError {
    fn from(error: StoreError) -> Self {
        // An outage fails every request, so log at most one line a second.
        static LOGGED_AT_SECOND: AtomicI64 = AtomicI64::new(0);
        let second = jiff::Timestamp::now().as_second();
        if LOGGED_AT_SECOND.swap(second, Ordering::Relaxed) != second {
            tracing::warn!("a database query failed: {error}");
        }

        if error.is_data_error() {
            Self::invalid(format!("the database cannot hold this: {error}"))
        } else {
            Self::unavailable(
                "the database is unavailable; try again shortly (if this was a change, it may or may not have taken effect)",
            )
        }
    }
}

impl From<ServiceError> for Problem {
    fn from(error: ServiceError) -> Self {
        let status = match error.kind {
            ErrorKind::Invalid | ErrorKind::InvalidField(_) | ErrorKind::RedirectLoop => 400,
            ErrorKind::Unauthenticated => 401,
            ErrorKind::Forbidden => 403,
            ErrorKind::NotFound => 404,
            ErrorKind::Conflict => 409,
            ErrorKind::PreconditionFailed => 412,
            ErrorKind::IdempotencyKeyReused => 422,
            ErrorKind::RateLimited { .. } => 429,
            ErrorKind::EdgeDiverged => DIVERGED_STATUS,
            ErrorKind::EdgeMustResync => START_OVER_STATUS,
            ErrorKind::Unavailable => 503,
        };

        let mut problem = Problem::new(status, error.message);
        if let ErrorKind::RateLimited { retry_after_seconds } = error.kind {
            problem.retry_after_seconds = Some(retry_after_seconds);
        }
        problem
    }
}
