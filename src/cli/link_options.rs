//! A link's options on the command line: the arguments that set them, and how `carom links show` prints them.
//!
//! `routing_options` has the rules, and `guard_options` the password and the click limit. An option that `shorten` and
//! `links edit` spell alike goes in `SharedOptionArgs`.

use clap::Args;

use super::arguments::parse_status;
use super::output;
use super::routing_options::{self, RoutingArgs};
use super::usage::UsageError;
use crate::link::time::Time;
use crate::link::{OptionsChange, RedirectStatus};
use crate::wire::api::{Link, NewLink};

#[derive(Args)]
struct SharedOptionArgs {
    /// The HTTP status of the redirect: 301, 302, 307 or 308 [default for a new link: 302]
    #[arg(long, value_name = "STATUS", value_parser = parse_status)]
    status: Option<RedirectStatus>,

    #[command(flatten)]
    routing: RoutingArgs,
}

// For `carom shorten`.
#[derive(Args)]
pub struct NewOptionArgs {
    /// When the link expires: a time from now (12h, 30d), a date (2030-01-31, meaning 00:00 UTC), an RFC 3339 time,
    /// or Unix seconds
    #[arg(long, value_name = "WHEN", value_parser = parse_when)]
    expires: Option<Time>,

    /// When the link starts to redirect, in the same forms as --expires
    #[arg(long, value_name = "WHEN", value_parser = parse_when)]
    starts: Option<Time>,

    #[command(flatten)]
    shared: SharedOptionArgs,

    /// Append the query string of a visitor's request to the destination
    #[arg(long)]
    forward_query: bool,
}

impl NewOptionArgs {
    /// A request with these options, for filling in the other fields.
    pub fn into_request(self) -> NewLink {
        let routing = self.shared.routing.change();
        NewLink {
            rules: routing.rules,
            split: routing.split,
            forward_path: routing.forward_path,
            expired_url: routing.expired_url.flatten(),
            expires_at: self.expires,
            starts_at: self.starts,
            redirect_status: self.shared.status,
            forward_query: Some(self.forward_query),
            ..NewLink::default()
        }
    }
}

// For `carom links edit`, whose arguments can also clear an option.
#[derive(Args)]
pub struct EditOptionArgs {
    /// When the link expires: a time from now (12h, 30d), a date (2030-01-31, meaning 00:00 UTC), an RFC 3339 time,
    /// Unix seconds, `now` or `never`
    #[arg(long, value_name = "WHEN", value_parser = parse_edited_time)]
    expires: Option<EditedTime>,

    /// When the link starts to redirect, in the same forms as --expires; `now` removes the start time
    #[arg(long, value_name = "WHEN", value_parser = parse_edited_time)]
    starts: Option<EditedTime>,

    #[command(flatten)]
    shared: SharedOptionArgs,

    /// Append the query string of a visitor's request to the destination; --forward-query=false stops that
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    forward_query: Option<bool>,
}

impl EditOptionArgs {
    pub fn change(self) -> Result<OptionsChange, UsageError> {
        let expires_at = self.expires.map(|expires| match expires {
            EditedTime::At(time) => Some(time),
            EditedTime::Now => Some(Time::now()),
            EditedTime::Never => None,
        });
        let starts_at = match self.starts {
            None => None,
            Some(EditedTime::At(time)) => Some(Some(time)),
            Some(EditedTime::Now) => Some(None),
            Some(EditedTime::Never) => {
                return Err(UsageError(
                    "--starts cannot be `never`; to stop a link from redirecting, use `carom links disable`".into(),
                ));
            }
        };
        Ok(OptionsChange {
            redirect_status: self.shared.status,
            forward_query: self.forward_query,
            starts_at,
            expires_at,
            ..self.shared.routing.change()
        })
    }
}

/// The options that say how a link redirects, as named values for `output::facts`.
pub fn redirect_facts(link: &Link) -> Vec<(&'static str, String)> {
    let mut facts = vec![
        ("status", link.redirect_status.number().to_string()),
        ("query", if link.forward_query { "forwarded" } else { "dropped" }.into()),
    ];
    facts.extend(routing_options::facts(link));
    facts
}

/// The options that say when a link redirects, as named values for `output::facts`.
pub fn schedule_facts(link: &Link) -> Vec<(&'static str, String)> {
    vec![
        ("starts", output::or_dash(link.starts_at.map(output::time))),
        ("expires", output::or_dash(link.expires_at.map(output::time))),
    ]
}

#[derive(Clone)]
enum EditedTime {
    At(Time),
    Never,
    Now,
}

fn parse_edited_time(text: &str) -> Result<EditedTime, String> {
    match text {
        "never" => Ok(EditedTime::Never),
        "now" => Ok(EditedTime::Now),
        _ => parse_when(text).map(EditedTime::At),
    }
}

pub fn parse_when(text: &str) -> Result<Time, String> {
    let in_utc = if let Ok(span) = text.parse::<jiff::Span>() {
        jiff::Timestamp::now().to_zoned_datetime(jiff::tz::TimeZone::UTC).checked_add(span)
    } else if let Ok(date) = jiff::civil::Date::strptime("%Y-%m-%d", text) {
        date.to_zoned_datetime(jiff::tz::TimeZone::UTC)
    } else {
        return text.parse().map_err(|cause| format!("{cause}, a date, or a span such as 30d"));
    };
    Time::new(in_utc.map_err(|error| error.to_string())?.timestamp())
}
