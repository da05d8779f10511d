//! Importing a file of links, and downloading one's own.

mod download;
mod page;
mod upload;

pub use download::download;
pub use page::{AFTER_LOST_UPLOAD, show};
pub use upload::{confirm, upload};
