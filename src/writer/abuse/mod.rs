//! What keeps a public server from becoming a phishing host. Nothing here ever fetches a destination.

mod blocklist;
mod limits;
mod safe_browsing;
pub mod sweep;
pub mod threat_feeds;

pub use blocklist::{Blocked, Entry};
pub use limits::Limits;
pub use safe_browsing::SafeBrowsing;
