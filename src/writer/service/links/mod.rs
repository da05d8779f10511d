//! Creating, reading, editing and deleting links.

mod codes;
mod countries;
mod create;
mod deletion;
mod edits;
mod erased_codes;
mod etag;
mod group_commit;
mod idempotency;
mod insert;
mod loops;
mod manage;
mod near_codes;
mod passwords;
mod prefixes;
mod qr;
mod route;
mod validate;

pub use codes::CodeGenerator;
pub use countries::CountrySources;
pub use create::LinkCreator;
pub use edits::{Edit, Editor};
pub use etag::{ETag, IfMatch};
pub use group_commit::{CreateBatch, GroupCommitter};
pub use idempotency::{IdempotencyKey, ResponseReplayer};
pub use insert::quota_is_used;
pub use loops::{LoopCheck, RedirectChain, is_rerouted};
pub use manage::LinkService;
pub use passwords::HashPool;
pub use prefixes::{PrefixCheck, involves_prefixes, mark_other_cases, needs_prefix_check};
pub use validate::LinkValidator;
