//! The JSON Lines of import and export.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use utoipa::{IntoParams, ToSchema};

use super::DomainSettings;
use crate::link::time::Time;
use crate::link::{Domain, RedirectStatus};

pub const JSON_LINES: &str = "application/x-ndjson";
pub const IMPORT_LINES_MAX: usize = 5000;
/// On a chunk of an export that is not the last.
pub const NEXT_CURSOR_HEADER: &str = "carom-next-cursor";

fn is_false(flag: &bool) -> bool {
    !flag
}

/// One line: a link, or else a domain if it has `register`, or the end of an edge's table if it has `edge`.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Line {
    /// Without one, a code is generated, unless the owner has a link to this destination already.
    pub short_code: Option<String>,
    pub domain: Option<String>,
    /// Absent if the link is deleted, or if it is disabled and the line is from an edge's table.
    pub long_url: Option<String>,
    pub created_at: Option<Time>,
    pub starts_at: Option<Time>,
    pub expires_at: Option<Time>,
    pub redirect_status: Option<RedirectStatus>,
    #[serde(skip_serializing_if = "is_false")]
    pub forward_query: bool,
    pub title: Option<String>,
    pub tags: Option<Vec<String>>,
    #[serde(skip_serializing_if = "is_false")]
    pub disabled: bool,
    /// Its owner may not enable it.
    #[serde(skip_serializing_if = "is_false")]
    pub locked: bool,
    /// The link, or the domain, is gone, and its name stays taken.
    #[serde(skip_serializing_if = "is_false")]
    pub deleted: bool,
    /// The code was generated, and not chosen.
    #[serde(skip_serializing_if = "is_false")]
    pub generated: bool,
    pub click_count: Option<u64>,
    pub owner: Option<String>,
    /// The installation that exported it, which must not add that count to its own again.
    pub origin: Option<String>,
    pub register: Option<DomainSettings>,
    pub edge: Option<String>,
}

impl Line {
    pub fn of_domain(domain: &Domain) -> Self {
        Self { register: Some(domain.into()), deleted: domain.removed, ..Self::default() }
    }

    pub fn is_link(&self) -> bool {
        self.register.is_none() && self.edge.is_none()
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        serde_json::to_writer(&mut *out, self).expect("a line is plain data");
        out.push(b'\n');
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields, default)]
#[into_params(parameter_in = Query)]
pub struct ImportMode {
    /// Change nothing, and report what would happen.
    pub dry_run: bool,
    /// Replace links whose codes exist.
    pub overwrite: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Fate {
    Created,
    /// Its imported clicks were replaced, or all of it was.
    Updated,
    Unchanged,
    /// Its code leads somewhere else here.
    Conflict,
    Refused,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Imported {
    pub outcome: Fate,
    /// Why it was not imported.
    pub detail: Option<String>,
    /// If its code was generated.
    pub short_url: Option<String>,
}

impl From<Fate> for Imported {
    fn from(outcome: Fate) -> Self {
        Self { outcome, detail: None, short_url: None }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ImportResults {
    /// One for each line that is not blank, in order.
    pub results: Vec<Imported>,
}

#[skip_serializing_none]
#[derive(Debug, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ExportQuery {
    /// The Carom-Next-Cursor header of the chunk before.
    pub cursor: Option<i64>,
}
