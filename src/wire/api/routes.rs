//! Asking where a link would send a visitor.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use utoipa::{IntoParams, ToSchema};

use super::links::LinkState;
use crate::link::{Country, Device, Os};

/// A visitor. What is left out is unknown, and matches no rule.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct RouteQuery {
    /// The link's domain: a registered host, or `default`.
    pub domain: Option<String>,
    pub user_agent: Option<String>,
    /// In place of what `user_agent` says.
    pub os: Option<Os>,
    /// In place of what `user_agent` says.
    pub device: Option<Device>,
    pub country: Option<Country>,
    /// A language, or a whole `Accept-Language` header.
    pub language: Option<String>,
    /// The query of the visitor's URL, such as `page=faq`.
    pub query: Option<String>,
    /// The path below a prefix, such as `/a/b`.
    pub path: Option<String>,
}

/// What a visitor would get now, and how the rules saw that visitor.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Route {
    /// The state of the link that was asked about.
    pub state: LinkState,
    /// The code of another link that answers `path`. The status, the rule and the destinations are then that link's.
    pub answered_by: Option<String>,
    /// A redirect's status; 200 for a password's form, which then leads to the destinations; 410; or 404 if the visit
    /// is answered as an unknown code is.
    pub status: u16,
    pub os: Option<Os>,
    pub device: Option<Device>,
    pub country: Option<Country>,
    /// The visitor's first choice.
    pub language: Option<String>,
    /// The number of the first rule that matches, from 1.
    pub rule: Option<u32>,
    /// Several if a split decides. None if the status is 404 or 410.
    pub destinations: Vec<RouteDestination>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RouteDestination {
    /// With the visitor's path and query, if the link forwards them.
    pub url: String,
    /// The share of such visits, from 0 to 1.
    pub share: f64,
}
