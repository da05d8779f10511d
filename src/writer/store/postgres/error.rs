//! The error that every store method returns.

use tokio_postgres::error::SqlState;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("{}", describe(.0))]
    Postgres(tokio_postgres::Error),
    #[error(transparent)]
    Connect(#[from] DialError),
    #[error("Postgres did not answer in time")]
    TimedOut,
    #[error("the connection to Postgres was closed after a failure")]
    Closed,
    #[error("Postgres did not confirm that the commit is durable")]
    NotDurable,
}

impl From<tokio_postgres::Error> for StoreError {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Postgres(error)
    }
}

/// The error's message. The server's DETAIL is left out, because it can quote users' data.
fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), std::error::Error::source(error)) {
        (Some(refusal), _) => refusal.message().into(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

impl StoreError {
    /// Whether the server is unreachable, starting, stopping or full, rather than rejecting the request.
    pub fn is_unavailable(&self) -> bool {
        let state = match self {
            Self::Postgres(error) => error.code(),
            Self::Connect(error) => error.state.as_ref(),
            _ => None,
        };
        state.is_none_or(|state| state.code().starts_with("57") || *state == SqlState::TOO_MANY_CONNECTIONS)
    }

    /// Whether Postgres refused a value, so that the same work without that value might succeed.
    pub fn is_data_error(&self) -> bool {
        let is_data = |state: &SqlState| ["22", "23", "54"].contains(&&state.code()[..2]);
        matches!(self, Self::Postgres(error) if error.code().is_some_and(is_data))
    }

    /// Whether the server refused a statement without saying what kind of error it was.
    pub fn is_unclassified(&self) -> bool {
        matches!(self, Self::Postgres(error) if error.code() == Some(&SqlState::INTERNAL_ERROR))
    }
}

/// Why a connection could not be opened.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct DialError {
    pub(super) message: String,
    /// The SQLSTATE, if the error came from a server.
    pub state: Option<SqlState>,
}

impl DialError {
    pub(super) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), state: None }
    }

    pub fn is_server_full(&self) -> bool {
        self.state == Some(SqlState::TOO_MANY_CONNECTIONS)
    }

    /// Joins the messages. "Too many connections" wins over any other SQLSTATE, because waiting may cure it.
    pub(super) fn combine(errors: Vec<Self>) -> Self {
        let messages: Vec<&str> = errors.iter().map(|error| error.message.as_str()).collect();
        let full = errors.iter().find(|error| error.is_server_full());
        let state = full.or(errors.iter().find(|error| error.state.is_some())).and_then(|error| error.state.clone());
        Self { message: messages.join("; "), state }
    }
}

impl From<tokio_postgres::Error> for DialError {
    fn from(error: tokio_postgres::Error) -> Self {
        Self { message: describe(&error), state: error.code().cloned() }
    }
}
