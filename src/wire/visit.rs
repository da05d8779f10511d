//! A visit to a link with a password, a click limit or a warning page, or to a preview: what an edge asks a writer, and
//! the writer's answer.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::link::time::Time;

pub const VISIT_PATH: &str = "/edge/v1/visit";
/// The public form for reporting a link. It answers on every host, whatever `--management-host` is.
pub const REPORT_PATH: &str = "/-/report";

/// It has no `Debug`, because it may hold a password.
#[derive(Serialize, Deserialize)]
pub struct VisitRequest {
    /// The domain's host, or `None` for the default domain. A restored database may have given its id to another.
    pub domain: Option<String>,
    pub code: String,
    /// When the link was last edited, as far as the edge knows.
    pub changed_at_ms: Option<u64>,
    pub intent: Intent,
    /// What follows a prefix's code in the path, still percent-encoded.
    pub extra_path: Option<String>,
    /// The path without its last `+`, decoded. If a link has that code, the answer is its preview. Otherwise the visit is
    /// to the prefix `code` if there is an `extra_path`, and to an unknown code if not.
    pub previewed_code: Option<String>,
    pub query: String,
    pub address: IpAddr,
    pub user_agent: String,
    pub accept_language: String,
    pub country: Option<[u8; 2]>,
    /// The request crossed a network unencrypted, although the edge has a TLS listener.
    pub could_use_tls: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Intent {
    /// A HEAD request, a prefetch or a preview.
    Look,
    /// Any other GET request.
    Open,
    /// The page's form was sent. The password is empty if the form had none.
    Submit { password: String },
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum VisitAnswer {
    /// The visitor gets the destination. This is a click.
    Admitted {
        location: String,
        status: u16,
        /// For reports: which of the link's destinations that is, such as `rule 2`. Empty if it has only one.
        destination: String,
        /// For the click's event: `location`, encrypted so that only a writer can read it.
        sealed_location: String,
    },
    /// The link has expired or used up its clicks, and this is its `expired_url`.
    Expired {
        location: String,
    },
    /// The form for the password must be loaded over HTTPS.
    UseHttps {
        location: String,
    },
    AskForPassword,
    WrongPassword,
    TooManyAttempts {
        retry_after_seconds: u64,
    },
    /// The request may not be a person's, so it must not use a click.
    AskToContinue,
    /// The link is suspected of abuse. The visitor may continue by sending the page's form.
    Warn(Preview),
    Preview(Preview),
    TooManyPreviews {
        retry_after_seconds: u64,
    },
    /// The link has no destination for this visit, so it is answered as an unknown code is.
    NoDestination,
    NotFound,
    Gone,
}

/// What anyone may know of a link that is open.
#[derive(Debug, Serialize, Deserialize)]
pub struct Preview {
    pub short_url: String,
    pub code: String,
    pub created_at: Time,
    /// Each URL that a visitor may get, once. Empty if the link has a password or a click limit.
    pub destinations: Vec<String>,
    pub is_prefix: bool,
    pub is_suspected: bool,
}
