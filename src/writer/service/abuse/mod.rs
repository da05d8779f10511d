//! What keeps a public server from becoming a phishing host. Nothing here ever fetches a destination.

mod blocklist;
mod bursts;
mod domain_sweep;
mod evidence;
mod link_sweep;
mod reach;
mod reports;
mod review;
mod safe_browsing;
mod sampling;
mod scorer;
mod screener;
mod threat_feeds;

pub use blocklist::BlocklistService;
pub use domain_sweep::DomainSweeper;
pub use link_sweep::LinkSweeper;
pub use reports::{REPORT_DETAILS_CHARS_MAX, ReportOutcome, ReportService};
pub use review::ReviewService;
pub use safe_browsing::SafeBrowsing;
pub use scorer::AbuseScorer;
pub use screener::Screener;
