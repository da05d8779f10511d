//! The admins' pages for sinks: the list at `/-/admin/sinks`, and one sink at `?name=`.

mod actions;
mod forms;
mod pages;

pub use actions::change;
pub use pages::show;
