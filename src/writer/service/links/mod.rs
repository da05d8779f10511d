//! Creating, reading, editing and deleting links.

mod codes;
mod create;
mod etag;
mod group_commit;
mod idempotency;
mod insert;
mod loops;
mod manage;
mod near_codes;
mod passwords;
mod qr;
mod validate;

pub use codes::CodeGenerator;
pub use create::LinkCreator;
pub use etag::{ETag, IfMatch};
pub use group_commit::{CreateBatch, GroupCommitter};
pub use idempotency::{IdempotencyKey, ResponseReplayer};
pub use loops::{LoopCheck, RedirectChain, open_destination};
pub use manage::LinkService;
pub use passwords::HashPool;
pub use qr::QrFormat;
pub use validate::LinkValidator;
