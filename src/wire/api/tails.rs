//! Tails, with which an admin watches events without a sink.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::present;
use crate::link::time::Time;
use crate::wire::event::{Click, Event, EventType};

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewTail {
    /// Every type, if this is left out.
    pub events: Option<Vec<EventType>>,
    /// Only this owner's links.
    pub owner: Option<String>,
    /// Only links with this tag.
    pub tag: Option<String>,
    /// Only links on this registered host, or on `default`.
    pub domain: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Tail {
    pub id: String,
    /// True if nobody has the name `owner` yet, so that no event matches.
    pub owner_is_unknown: bool,
}

#[derive(Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct TailQuery {
    /// The `cursor` of the previous page. The events up to there are discarded.
    pub cursor: Option<i64>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct TailPage {
    /// Empty if nothing has happened since the previous page.
    pub events: Vec<TailEvent>,
    pub cursor: i64,
    /// How many events this tail has lost so far, because they came faster than they were read.
    pub dropped: u64,
}

/// An event, as a sink would get it. Only a `link.clicked` event has the fields from `referrer` on.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct TailEvent {
    pub id: String,
    #[serde(rename = "type")]
    #[schema(value_type = EventType)]
    pub event_type: String,
    pub time: Time,
    pub short_code: String,
    /// `null` on the default domain.
    pub domain: Option<String>,
    pub owner: Option<String>,
    pub tags: Vec<String>,
    pub url: Option<String>,
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub referrer: Option<Option<String>>,
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub country: Option<Option<String>>,
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub device: Option<Option<String>>,
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub browser: Option<Option<String>>,
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub os: Option<Option<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bot: Option<bool>,
}

impl<'a> From<Event<'a>> for TailEvent {
    fn from(event: Event<'a>) -> Self {
        let of_click =
            |field: fn(Click<'a>) -> Option<&'a str>| event.click.map(|click| field(click).map(String::from));
        Self {
            id: format!("{:032x}", event.id.0),
            event_type: event.event_type.into(),
            time: event.time,
            short_code: event.short_code.into(),
            domain: event.domain.map(Into::into),
            owner: event.owner.map(Into::into),
            tags: event.tags.into(),
            url: event.url.map(Into::into),
            referrer: of_click(|click| click.referrer),
            country: of_click(|click| click.country),
            device: of_click(|click| click.device),
            browser: of_click(|click| click.browser),
            os: of_click(|click| click.os),
            bot: event.click.map(|click| click.bot),
        }
    }
}
