//! Who the caller is, what they may do, and how often.

mod access;
mod buckets;
mod caller;
pub mod keys;
mod rate_limits;
mod sessions;
mod shared_buckets;
mod tokens;

pub use access::{Access, AccessPolicy, missing_key};
pub use caller::{Caller, Identity, RequestOrigin};
pub use keys::KeyService;
pub use rate_limits::RateLimits;
pub use sessions::{SESSION_LIFETIME, SessionService};
pub use tokens::TokenSigner;
