//! Changing many links: choosing them and the change, confirming the count, and following the job.

mod change;
mod job;
mod ticks;

pub use change::{CONFIRMED_FIELD, show, submit};
pub use job::{refusals_table, show_job, start_following, stop_job};
pub use ticks::{FROM_LIST_FIELD, tick_box, ticked_actions, ticked_url};
