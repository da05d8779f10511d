//! All of the SQL, as methods of [`Store`] and [`FeedTransaction`].
//!
//! Nothing here keeps state in a session, not even a named prepared statement, so it all works through PgBouncer in
//! transaction mode. The same statements run on Citus; CONTRIBUTING.md has the rules for that.

mod abuse;
mod audit;
mod auth;
mod bulk;
mod certificates;
mod citus;
mod clicks;
mod domains;
mod edges;
mod events;
mod feed;
mod feed_entries;
mod feed_records;
mod fetch;
mod ids;
mod installation;
mod links;
mod maintenance;
mod migrate;
mod pools;
mod postgres;
mod purges;
mod recovery;
mod replica_set;
mod replicas;
mod rows;
mod sinks;
mod transaction;
mod visits;

pub use abuse::blocklist::BlocklistSource;
pub use abuse::cases::CasePosition;
pub use abuse::evidence::{Campaigns, ChangedLink, LinkRecords, ScoredLink, SiteId};
pub use abuse::safe_browsing::ConfirmedHit;
pub use abuse::sweep::{LinkCorrection, Sweep, SweepCursor, SweptLink};
pub use audit::scan::{AuditFilter, FoundEntry};
pub use auth::keys::{KeyIdentity, Revocation};
pub use auth::rate_buckets::{BucketLevel, BucketReport, REFILL_TIME};
pub use bulk::jobs::{JobItems, RUNNING_JOBS_MAX};
pub use bulk::selection::{WINDOW_LINKS, Window};
pub use certificates::distribution::{BucketSummary, TlsState};
pub use certificates::orders::{LEASE_DURATION, OrderBudget, RenewalCheck};
pub use citus::{Distributor, Progress, is_distributed};
pub use clicks::{CacheHit, FoldOptions, Ranking};
pub use domains::{BlockedTargets, DomainsVersion};
pub use events::clicked_links::ClickedLinks;
pub use feed::{CursorMismatch, FeedPage};
pub use fetch::Lookups;
pub use installation::SettingsVersions;
pub use links::export::{ExportPart, ExportScope, ExportedLink};
pub use links::idempotency::IdempotencyRecord;
pub use links::list::{LinkFilter, ReadLimit, SearchCandidate};
pub use links::prefixes::{Folder, PrefixReader, StoredPrefix};
pub use links::search_index::{BLOCK_SEQS, IndexBlock, IndexableLink, UnindexedChanges};
pub use links::spellings::{CodeStem, INDEXED_SPELLINGS_MAX, NearLink};
pub use pools::Store;
pub use postgres::{StoreError, without_password};
pub use purges::Purge;
pub use recovery::{ChangeTimes, GroupTimes, KeyChange};
pub use replica_set::{ReadKind, Replicas};
pub use transaction::FeedTransaction;
