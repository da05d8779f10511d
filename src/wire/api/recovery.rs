//! An edge's table as `carom table export` prints it, and the request that merges it into a restored database.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use utoipa::{IntoParams, ToSchema};

use super::DomainSettings;
use crate::link::LinkOptions;
use crate::link::time::Time;
use crate::wire::feed::Entry;
use crate::wire::{FeedHead, Guard};

/// The first line of a table's export.
pub const TABLE_EXPORT_HEADER: &str = r#"{"carom_table":2}"#;
/// The domains, entries and links that one request may have, in total.
pub const RECOVERY_ITEMS_MAX: usize = 500;

/// A line after the header. Entries and domains come first, then links, and last the edge.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum TableLine {
    Link(TableLink),
    Domain(TableDomain),
    Entry { entry: Entry },
    Edge(TableEdge),
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TableDomain {
    pub register: DomainSettings,
    /// The domain keeps this id if no other domain has taken it.
    #[schema(maximum = 2147483647)]
    pub id: u32,
    pub deleted: bool,
    pub changed_at: Option<Time>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TableLink {
    pub short_code: String,
    /// Absent for the default domain.
    pub domain: Option<String>,
    /// Absent if the link is deleted or has `guard`, or if it is closed and the edge does not know where it led.
    pub long_url: Option<String>,
    pub options: LinkOptions,
    /// Present if the link has a password or a click limit. The edge then knows none of its URLs.
    pub guard: Option<Guard>,
    pub disabled: bool,
    pub locked: bool,
    pub blocked: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub warned: bool,
    /// Who made the link. Present only if it is blocked. In decimal, as text, because many JSON tools would round it.
    #[serde(default, with = "serde_with::As::<Option<serde_with::DisplayFromStr>>")]
    #[schema(value_type = Option<String>)]
    pub maker: Option<i64>,
    pub deleted: bool,
    /// The link is deleted, and can no longer be restored.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub erased: bool,
    pub generated: bool,
    pub owner: Option<String>,
    /// Present only if the edge does not know the owner's name.
    pub owner_id: Option<i64>,
    /// Absent if the edge has the link as 0.1.0 sent it: with no owner, and no reason why it is closed.
    pub created_at: Option<Time>,
    /// Absent if the link has never been edited.
    pub changed_at: Option<Time>,
    /// The link's revision. Present only if `created_at` is absent, and then it decides which copy is newer.
    pub rev: Option<u64>,
}

/// The edge whose table was exported. This line comes last, to show that the export is complete.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TableEdge {
    pub edge: String,
    /// The newest commit that the table had seen. Absent in a table that only 0.1.0 has written.
    pub commit: Option<Commit>,
    /// The table holds only some of the links.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub bounded: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Commit {
    pub rev: i64,
    /// In decimal, as text, because many JSON tools round numbers that are this large.
    #[serde(with = "serde_with::As::<serde_with::DisplayFromStr>")]
    #[schema(value_type = String)]
    pub nonce: i64,
}

impl From<FeedHead> for Commit {
    fn from(head: FeedHead) -> Self {
        Self { rev: head.rev as i64, nonce: head.nonce }
    }
}

/// Up to 500 lines of `carom table export`, sorted by kind.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Recovery {
    pub domains: Vec<TableDomain>,
    pub entries: Vec<Entry>,
    pub links: Vec<TableLink>,
    /// Send this after every other line has been accepted. The edge then discards its table and syncs from the start.
    pub edge: Option<TableEdge>,
}

impl Recovery {
    pub fn push(&mut self, line: TableLine) {
        match line {
            TableLine::Link(link) => self.links.push(link),
            TableLine::Domain(domain) => self.domains.push(domain),
            TableLine::Entry { entry } => self.entries.push(entry),
            TableLine::Edge(edge) => self.edge = Some(edge),
        }
    }

    pub fn items(&self) -> usize {
        self.domains.len() + self.entries.len() + self.links.len()
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields, default)]
#[into_params(parameter_in = Query)]
pub struct RecoveryMode {
    /// Change nothing, and report what would happen.
    pub dry_run: bool,
}

/// What a recovery changed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Recovered {
    pub created: u64,
    pub updated: u64,
    pub unchanged: u64,
    /// Links that differ from the edge's copy, because the database has a later change to them.
    pub superseded: u64,
    /// Links with a password or a click limit that were disabled, because the backup lacks their password or
    /// destination, and no edge holds those.
    pub incomplete: u64,
    pub domains: u64,
    pub keys_restored: u64,
    pub keys_revoked: u64,
    pub blocklist_changes: u64,
    /// Keys and blocklist entries that this installation did not sign, which are left out.
    pub unsigned: u64,
    /// The first few superseded links.
    pub examples: Vec<String>,
    /// The table was a bounded edge's, so changes to links that it did not hold may still be missing.
    pub may_be_incomplete: bool,
}

impl Recovered {
    pub const EXAMPLES_MAX: usize = 5;

    pub fn add(&mut self, other: Self) {
        self.created += other.created;
        self.updated += other.updated;
        self.unchanged += other.unchanged;
        self.superseded += other.superseded;
        self.incomplete += other.incomplete;
        self.domains += other.domains;
        self.keys_restored += other.keys_restored;
        self.keys_revoked += other.keys_revoked;
        self.blocklist_changes += other.blocklist_changes;
        self.unsigned += other.unsigned;
        self.may_be_incomplete |= other.may_be_incomplete;
        self.examples.extend(other.examples);
        self.examples.truncate(Self::EXAMPLES_MAX);
    }
}

impl std::fmt::Display for Recovered {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "Links: {} created, {} updated, {} unchanged. ", self.created, self.updated, self.unchanged)?;
        write!(f, "Keys: {} restored, {} revoked. ", self.keys_restored, self.keys_revoked)?;
        write!(f, "Domains changed: {}. Blocklist entries changed: {}.", self.domains, self.blocklist_changes)?;
        if self.superseded > 0 {
            let examples = self.examples.join(", ");
            write!(f, "\nLinks that keep a later change from the database: {} (such as {examples}).", self.superseded)?;
        }
        if self.incomplete > 0 {
            write!(
                f,
                "\nLinks that were disabled, because their password or destination was lost: {}. ",
                self.incomplete
            )?;
            write!(f, "Find them with `carom links list --owner '*' --state disabled`, and set those again.")?;
        }
        if self.unsigned > 0 {
            write!(
                f,
                "\nKeys and blocklist entries left out, because this installation did not sign them: {}.",
                self.unsigned
            )?;
        }
        if self.may_be_incomplete {
            write!(f, "\nThis may not be everything: the edge is bounded, and held only new and popular links. ")?;
            write!(f, "Recover from every other edge too.")?;
        }
        Ok(())
    }
}
