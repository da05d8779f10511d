//! An event as sinks get it.

use serde::{Deserialize, Serialize, Serializer};
use utoipa::ToSchema;

use crate::link::time::Time;

/// The events that a sink can ask for.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    ToSchema,
    clap::ValueEnum,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
pub enum EventType {
    #[serde(rename = "link.clicked")]
    #[strum(serialize = "link.clicked")]
    #[value(name = "link.clicked")]
    Clicked,
    #[serde(rename = "link.created")]
    #[strum(serialize = "link.created")]
    #[value(name = "link.created")]
    Created,
    #[serde(rename = "link.updated")]
    #[strum(serialize = "link.updated")]
    #[value(name = "link.updated")]
    Updated,
    #[serde(rename = "link.deleted")]
    #[strum(serialize = "link.deleted")]
    #[value(name = "link.deleted")]
    Deleted,
}

/// Personal data that a click has only for a sink that asks for it.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    ToSchema,
    clap::ValueEnum,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum PersonalField {
    Ip,
    UserAgent,
    ReferrerUrl,
}

/// Written as 32 hexadecimal digits. An event keeps its id however often it is delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct EventId(pub u128);

impl Serialize for EventId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut digits = [0; 32];
        hex::encode_to_slice(self.0.to_be_bytes(), &mut digits).expect("a byte has two digits");
        serializer.serialize_str(str::from_utf8(&digits).expect("digits are ASCII"))
    }
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Event<'a> {
    pub id: EventId,
    /// The name of an `EventType`, or `Event::TEST_TYPE`.
    #[serde(rename = "type")]
    pub event_type: &'static str,
    pub time: Time,
    pub short_code: &'a str,
    /// `None` on the default domain.
    pub domain: Option<&'a str>,
    /// `None` if the database lacks the link, as it may after a restore.
    pub owner: Option<&'a str>,
    pub tags: &'a [String],
    /// The link's destination, if it is known.
    pub url: Option<&'a str>,
    #[serde(flatten)]
    pub click: Option<Click<'a>>,
}

impl Event<'_> {
    /// The type of the event that an admin sends to try a sink.
    pub const TEST_TYPE: &'static str = "sink.test";
}

/// The fields that only a `link.clicked` event has. `None` means unknown.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Click<'a> {
    /// The referrer's host.
    pub referrer: Option<&'a str>,
    pub country: Option<&'a str>,
    pub device: Option<&'a str>,
    pub browser: Option<&'a str>,
    pub os: Option<&'a str>,
    pub bot: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ip: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_agent: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub referrer_url: Option<&'a str>,
}
