//! The admins' pages for the review queue.

mod case;
mod decisions;
mod pages;

pub use case::case_url;
pub use pages::{change, show};
