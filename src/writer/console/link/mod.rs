//! A link's page: sharing it, its clicks, and changing it.

mod address;
mod deleted;
mod header;
mod page;
mod qr;
mod settings;

pub use address::{link_page_url, link_page_url_from_list, list_url};
pub use header::badge;
pub use page::{change, show};
pub use qr::{qr, qr_page};
