//! A change to many links, as its job stores it.

use serde::{Deserialize, Serialize};

use super::key::{KeyId, OwnerId};
use super::link::StoredLink;
use crate::link::{Destination, DomainId, PasswordHash};
use crate::wire::api::{BulkAction, BulkRefusal, Line, LinkChange};

/// The conditions of a filter, with its names looked up.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Selection {
    /// `None` for every owner's links.
    pub owner: Option<OwnerId>,
    /// `None` for every domain.
    pub domains: Option<Vec<DomainId>>,
    pub tag: Option<String>,
    pub destination_host: Option<String>,
    /// Deleted links, in place of the others.
    pub deleted: bool,
}

impl Selection {
    pub fn matches(&self, StoredLink { domain, content, .. }: &StoredLink) -> bool {
        let leads_to = |host: &String| {
            content.destinations().any(|(_, url)| Destination::host_of(url).is_some_and(|found| found.as_str() == host))
        };
        content.deleted == self.deleted
            && self.owner.is_none_or(|owner| owner == content.owner)
            && self.domains.as_ref().is_none_or(|wanted| wanted.contains(domain))
            && self.tag.as_ref().is_none_or(|tag| content.tags.contains(tag))
            && self.destination_host.as_ref().is_none_or(leads_to)
    }
}

/// What a bulk edit does to each link.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct BulkEditPlan {
    pub change: LinkChange,
    /// The hash of a password that is being set. The JSON of `change` has no place for it.
    pub password_hash: Option<PasswordHash>,
    pub new_host: Option<String>,
    pub new_port: Option<u16>,
    pub add_tags: Vec<String>,
    pub remove_tags: Vec<String>,
    pub new_owner: Option<OwnerId>,
    /// The job only hands links over, and selects each prefix with all the links below it.
    pub is_whole_handover: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum BulkWork {
    Edit(Box<BulkEditPlan>),
    Delete,
    Restore,
    Import { overwrite: bool },
}

impl BulkWork {
    pub fn action(&self) -> BulkAction {
        match self {
            Self::Edit(_) => BulkAction::Edit,
            Self::Delete => BulkAction::Delete,
            Self::Restore => BulkAction::Restore,
            Self::Import { .. } => BulkAction::Import,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BulkPlan {
    pub work: BulkWork,
    pub selection: Selection,
    /// The host that the request was sent to, for the loop check.
    pub request_host: Option<String>,
}

/// A job that a writer has claimed.
pub struct ClaimedJob {
    pub id: i64,
    pub key: KeyId,
    pub plan: BulkPlan,
    pub matched: u64,
    pub processed: u64,
    pub refused: u64,
    /// It has made no progress for so long that nobody expects it to go on, as after a restore from a backup.
    pub is_abandoned: bool,
}

/// What became of one batch of a job's items.
#[derive(Default)]
pub struct BatchOutcome {
    pub processed: usize,
    pub changed: usize,
    /// An import leaves this empty.
    pub changed_seqs: Vec<i64>,
    pub refusals: Vec<BulkRefusal>,
}

/// One link of an uploaded file, or a row that has none.
#[derive(Serialize, Deserialize)]
pub struct UploadedRow {
    pub line: u64,
    pub link: Result<Line, String>,
    /// A prefix in the same file would take the link's path if the link were refused.
    pub is_below_prefix: bool,
}
