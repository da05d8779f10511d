//! The audit log.

use std::collections::BTreeSet;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use strum::{Display, EnumString, IntoStaticStr};
use utoipa::{IntoParams, ToSchema};

use crate::link::time::Time;

pub const PAGE_ENTRIES_MAX: u16 = 1000;
/// Stands for the user name and password of a URL.
pub const HIDDEN_CREDENTIALS: &str = "***@";

/// Fields of a link or of another subject, by their names in the API.
pub type AuditValues = serde_json::Map<String, serde_json::Value>;

/// What kind of thing was changed.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, ValueEnum, Display, EnumString, IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum AuditSubject {
    Link,
    Key,
    Domain,
    /// A domain's CDN zone
    Cdn,
    Sink,
    Blocklist,
    /// A decision about a link that was suspected of abuse
    Review,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, ValueEnum, Display, EnumString, IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum AuditAction {
    Created,
    Updated,
    Deleted,
    Restored,
    /// A link's values and history were removed for good
    Erased,
    Revoked,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, EnumString, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ActorKind {
    Key,
    /// The bearer of the link's manage token.
    ManageToken,
    Anonymous,
    /// A command that worked directly on the database.
    Command,
    /// A writer's background job.
    Job,
    /// The maker of a link that was recovered from an edge.
    Unknown,
}

/// Who made a change.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AuditActor {
    pub kind: ActorKind,
    pub key_id: Option<i64>,
    /// The key's owner.
    pub owner: Option<String>,
    /// The name of the key or of the job.
    pub name: Option<String>,
}

impl std::fmt::Display for AuditActor {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let (owner, id) = (self.owner.as_deref().unwrap_or("unknown"), self.key_id.unwrap_or_default());
        match (self.kind, &self.name) {
            (ActorKind::Key, Some(name)) => write!(f, "{owner} (key {id}, {name})"),
            (ActorKind::Key, None) => write!(f, "{owner} (key {id})"),
            (ActorKind::ManageToken, _) => f.write_str("the link's manage token"),
            (ActorKind::Anonymous, _) => f.write_str("anonymous"),
            (ActorKind::Command, _) => f.write_str("a command on the database"),
            (ActorKind::Job, name) => write!(f, "Carom ({})", name.as_deref().unwrap_or("a job")),
            (ActorKind::Unknown, _) => f.write_str("unknown"),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AuditEntry {
    /// Later entries have greater ids.
    pub id: i64,
    pub time: Time,
    pub actor: AuditActor,
    pub subject: AuditSubject,
    pub action: AuditAction,
    /// A link's short URL, a key's id, a domain's host, a sink's name, or an entry of the blocklist.
    pub name: String,
    /// `null` unless the subject is a link.
    pub short_code: Option<String>,
    /// The link's domain; `null` on the default domain.
    pub domain: Option<String>,
    /// The link's owner at the time.
    pub owner: Option<String>,
    /// The old values of the fields that changed. `null` for a creation, and once the link has been erased.
    #[schema(value_type = Option<HashMap<String, serde_json::Value>>)]
    pub before: Option<AuditValues>,
    /// Their new values. Credentials in a URL are replaced by `***`.
    #[schema(value_type = Option<HashMap<String, serde_json::Value>>)]
    pub after: Option<AuditValues>,
}

impl AuditEntry {
    /// Where the link led before this entry changed its destination.
    pub fn earlier_destination(&self) -> Option<&str> {
        self.before.as_ref().filter(|_| self.action == AuditAction::Updated)?.get("long_url")?.as_str()
    }

    /// The fields that the entry has values for, in the order of their names.
    pub fn changes(&self) -> Vec<FieldChange<'_>> {
        let names: BTreeSet<&String> = self.before.iter().chain(&self.after).flat_map(AuditValues::keys).collect();
        let text = |values: &Option<AuditValues>, name: &str| match values.as_ref()?.get(name)? {
            serde_json::Value::Null => Some("none".into()),
            serde_json::Value::String(text) => Some(text.clone()),
            other => Some(other.to_string()),
        };
        let change = |field| FieldChange { field, before: text(&self.before, field), after: text(&self.after, field) };
        names.into_iter().map(String::as_str).map(change).collect()
    }
}

/// One field of an entry, as text for people to read.
pub struct FieldChange<'a> {
    pub field: &'a str,
    pub before: Option<String>,
    pub after: Option<String>,
}

/// Whether a URL from the log has lost its user name and password, so that a link cannot go back to it.
pub fn has_hidden_credentials(url: &str) -> bool {
    url.split_once("://").is_some_and(|(_, rest)| rest.starts_with(HIDDEN_CREDENTIALS))
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct AuditQuery {
    /// Only the history of the link with this code.
    pub code: Option<String>,
    /// The domain of `code`. Without `code`, only the links on this domain.
    pub domain: Option<String>,
    #[param(inline)]
    pub subject: Option<AuditSubject>,
    #[param(inline)]
    pub action: Option<AuditAction>,
    /// Only the changes that the key with this id made.
    pub key: Option<i64>,
    /// Admins only: just this owner's links.
    pub owner: Option<String>,
    /// The `next_cursor` of the previous page.
    pub cursor: Option<String>,
    #[param(minimum = 1, maximum = 1000, default = 50)]
    pub limit: Option<u16>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct AuditPage {
    /// The newest first.
    pub entries: Vec<AuditEntry>,
    /// `null` on the last page. An earlier page may be short or empty: it holds about 4 MiB at most, and a filter stops
    /// after a bounded amount of work.
    pub next_cursor: Option<String>,
}
