//! The JSON bodies of `/api/v1`.

use serde::{Deserialize, Serialize};

use super::Problem;
use crate::link::RedirectStatus;
use crate::link::time::Time;

pub const BULK_LINKS_MAX: usize = 1000;

/// A link to create. An unknown field is an error, so that a misspelt expiry cannot make a permanent link.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a long_url")]
pub struct NewLink {
    #[serde(alias = "longUrl")]
    pub long_url: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub custom_alias: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub domain: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub starts_at: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub redirect_status: Option<RedirectStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forward_query: Option<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Link {
    pub short_code: String,
    pub short_url: String,
    pub long_url: String,
    /// The code again, if the caller chose it.
    pub custom_alias: Option<String>,
    /// `None` on the default domain.
    pub domain: Option<String>,
    pub created_at: Time,
    pub expires_at: Option<Time>,
    pub starts_at: Option<Time>,
    pub redirect_status: RedirectStatus,
    pub forward_query: bool,
    pub click_count: u64,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a list of links")]
pub struct Bulk<L> {
    pub links: Vec<L>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct BulkResults {
    pub results: Vec<BulkResult>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum BulkResult {
    Link(Box<Link>),
    Problem(Problem),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Stats {
    pub short_code: String,
    pub short_url: String,
    pub long_url: String,
    pub created_at: Time,
    pub clicks: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// May do anything that the API offers
    Admin,
    /// May follow the feed and report clicks
    Edge,
}

impl Role {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Admin => "admin",
            Self::Edge => "edge",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a role")]
pub struct NewKey {
    pub role: Role,
    /// Whose links the key makes and sees.
    pub owner: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CreatedKey {
    pub id: i64,
    pub role: Role,
    pub owner: String,
    /// Shown this once; only its hash is stored.
    pub key: String,
}
