//! Reading the groups of fields in a record: whether its link is open, and where it leads.

pub mod record;
pub mod redirection;
pub mod routing;
mod shlink;
pub mod state;
