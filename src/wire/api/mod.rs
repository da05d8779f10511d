//! The JSON bodies of `/api/v1`. Their documentation comments go into the OpenAPI document.

mod abuse;
mod admin;
mod audit;
mod bulk;
mod cdn;
mod certificates;
mod links;
mod qr;
mod recovery;
mod routes;
mod schemas;
mod sinks;
mod stats;
mod tails;
mod transfer;

pub use super::role::Role;
pub use abuse::*;
pub use admin::*;
pub use audit::*;
pub use bulk::*;
pub use cdn::*;
pub use certificates::*;
pub use links::*;
pub use qr::*;
pub use recovery::*;
pub use routes::*;
pub use sinks::*;
pub use stats::*;
pub use tails::*;
pub use transfer::*;

use serde::{Deserialize, Deserializer};

/// Tells `null`, which clears a value and reads as `Some(None)`, from an absent field, which keeps it and reads as
/// `None`.
fn present<'de, T: Deserialize<'de>, D: Deserializer<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

/// Like `present`, for a list or a flag: `null` reads as empty or false.
fn cleared_by_null<'de, T, D>(deserializer: D) -> Result<Option<T>, D::Error>
where
    T: Deserialize<'de> + Default,
    D: Deserializer<'de>,
{
    Ok(Some(Option::deserialize(deserializer)?.unwrap_or_default()))
}
