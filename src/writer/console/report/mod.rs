//! Reports of clicks: the overview, the middle of a link's page, and their downloads.

mod chart;
mod controls;
mod download;
mod figures;
mod pages;

pub use controls::link_page_keeping_period;
pub use download::{links_csv, report_csv};
pub use pages::{link_section, overview};
