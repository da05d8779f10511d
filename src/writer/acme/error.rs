//! Why an exchange with the CA failed.

use instant_acme::{Error, Problem};

use crate::link::time::Time;

const MESSAGE_CHARS_MAX: usize = 500;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct AcmeError {
    /// Safe to print. It can quote what a stranger's server sent to the CA.
    pub message: String,
    /// The CA's name for the problem, such as `rateLimited`, if it refused the request. `None` if the CA failed or
    /// could not be reached.
    pub refusal: Option<String>,
    /// From the CA's `Retry-After` header.
    pub retry_at: Option<Time>,
}

impl AcmeError {
    pub fn new(message: impl std::fmt::Display) -> Self {
        Self { message: printable(&message.to_string()), refusal: None, retry_at: None }
    }

    pub fn is_refusal(&self, name: &str) -> bool {
        self.refusal.as_deref() == Some(name)
    }
}

impl From<Problem> for AcmeError {
    fn from(problem: Problem) -> Self {
        let kind = problem.r#type.as_deref().unwrap_or("unknown");
        let name = kind.trim_start_matches("urn:ietf:params:acme:error:");
        let details = problem.detail.iter().chain(problem.subproblems.iter().flat_map(|part| &part.detail));
        let details = Vec::from_iter(details.map(String::as_str)).join("; ");

        let mut error = Self::new(format!("the CA reports: {details} ({name})"));
        if matches!(name, "connection" | "dns" | "incorrectResponse")
            || details.contains("/.well-known/acme-challenge/")
        {
            error.message += "; check that the host's DNS leads to an edge, and that port 80 is open there";
        }
        if problem.status.is_none_or(|status| status < 500) && name != "badNonce" {
            error.refusal = Some(name.into());
        }
        error
    }
}

impl From<Error> for AcmeError {
    fn from(error: Error) -> Self {
        match error {
            Error::Api(problem) => problem.into(),
            Error::Timeout(_) => Self::new("the CA did not finish the order in time"),
            Error::Json(error) => Self::new(format!("the CA's response is not ACME ({error}); check --acme-directory")),
            other => Self::new(other),
        }
    }
}

/// Shortens text from the CA, and replaces whatever could act on a terminal.
pub(super) fn printable(text: &str) -> String {
    text.chars().take(MESSAGE_CHARS_MAX).map(|c| if c.is_control() { ' ' } else { c }).collect()
}
