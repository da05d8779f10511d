//! The blocklist, Safe Browsing hits, the sweep that applies both to existing links, and the review queue.

pub mod blocklist;
pub mod cases;
pub mod evidence;
pub mod safe_browsing;
pub mod sweep;
