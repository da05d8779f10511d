//! What an API key may do. Both the API and the feed carry it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    ToSchema,
    clap::ValueEnum,
    strum::Display,
    strum::EnumString,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Role {
    /// May do anything that the API offers
    Admin,
    /// May make and manage its owner's links
    User,
    /// May read its owner's links and reports, and change nothing
    Reader,
    /// May follow the feed and report clicks
    Edge,
}
