//! Changing many links at once. A request finds the links and stores a job, which any writer then runs in batches.

mod change;
mod link_batch;
mod requests;
mod runner;
mod selection;
mod upload_batch;
mod upload_file;
mod uploads;

pub use requests::BulkService;
pub use runner::BulkRunner;
pub use upload_file::{UPLOAD_THREAD, UploadOptions};
pub use uploads::{UPLOAD_LINKS_MAX, UploadPreview, UploadService};
