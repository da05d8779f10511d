//! Choosing a report's period, time zone and filters, which are all in the page's query.

use maud::{Markup, html};

use crate::wire::Problem;
use crate::wire::api::{RangeBound, Report, StatsQuery, TOP_LINKS_MAX};
use crate::wire::clicks::{Calendar, hour_of};
use crate::writer::console::fields::url_with_query;
use crate::writer::console::request::{ConsoleRequest, LINK_PARAMS};
use crate::writer::console::widgets::Form;
use crate::writer::error::ServiceError;

/// The values of `days`. One day is the last 24 hours.
const PRESETS: [(&str, &str); 4] = [("1", "24 hours"), ("7", "7 days"), ("30", "30 days"), ("365", "A year")];
const DATE_PARAMS: [&str; 3] = ["days", "from", "to"];
/// What carries over from the overview to a link.
pub const PERIOD_PARAMS: [&str; 4] = ["days", "from", "to", "timezone"];
const FILTER_PARAMS: [&str; 3] = ["tag", "domain", "owner"];

/// Which page a report is on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    Link,
    Overview,
}

impl Subject {
    /// The part of the query that says which links.
    fn params(self) -> &'static [&'static str] {
        if self == Self::Link { &LINK_PARAMS } else { &FILTER_PARAMS }
    }

    /// `path`, for the same links and the same period as this request.
    pub fn url(self, request: &ConsoleRequest, path: &str) -> String {
        request.url_keeping(path, &[self.params(), &PERIOD_PARAMS].concat())
    }
}

/// Where a link's forms return to.
pub fn link_page_keeping_period(request: &ConsoleRequest) -> String {
    Subject::Link.url(request, "/-/link")
}

pub fn stats_query(request: &ConsoleRequest, subject: Subject) -> Result<StatsQuery, ServiceError> {
    let given = &request.query;
    let date = |name: &'static str| {
        let parsed = given.get(name).map(str::parse::<RangeBound>).transpose();
        parsed.map_err(|_| ServiceError::field(name, "give a date from 1970 on, such as 2030-01-31"))
    };
    let mut query = StatsQuery {
        domain: given.text("domain"),
        from: date("from")?,
        to: date("to")?,
        timezone: given.text("timezone").or_else(|| Some(request.zone.name().into())),
        ..StatsQuery::default()
    };

    if let (None, Some(days)) = (query.from, given.get("days")) {
        match days.parse().map_err(|_| ServiceError::field("days", "give a number of days"))? {
            1 => query.hours = Some(24),
            days => query.days = Some(days),
        }
    }
    if subject == Subject::Overview {
        query.tag = given.text("tag");
        query.owner = given.text("owner");
        query.top = given.get("more").map(|_| TOP_LINKS_MAX);
    }
    Ok(query)
}

fn hidden_fields(request: &ConsoleRequest, names: &[&str]) -> Markup {
    html! { @for name in names { @if let Some(value) = request.query.get(name) { input type="hidden" name=(name) value=(value); } } }
}

/// The forms have the report's own dates and zone. If there is a problem instead, they have what was typed.
///
/// The dates are a form of their own, so that choosing a tag does not turn "24 hours" into two dates.
pub fn show(request: &ConsoleRequest, subject: Subject, outcome: Result<(&Report, &Calendar), &Problem>) -> Markup {
    let query = &request.query;
    let mut values = query.clone();
    if let Ok((report, calendar)) = outcome {
        let (first, last) = (hour_of(report.from.unix_ms()), hour_of(report.to.unix_ms()) - 1);
        values.0.insert("from".into(), calendar.day_of(first).to_string());
        values.0.insert("to".into(), calendar.day_of(last).to_string());
        values.0.insert("timezone".into(), report.timezone.clone());
    }
    let form = Form { values: &values, problem: outcome.err() };

    let kept_with_dates = [subject.params(), &["timezone"]].concat();
    let preset_url = |days| {
        let kept = kept_with_dates.iter().map(|&name| (name, query.get(name)));
        url_with_query("", kept.chain([("days", Some(days))]))
    };
    let has_dates = query.get("from").or(query.get("to")).is_some();
    let preset = (!has_dates).then(|| query.get("days").unwrap_or("30"));

    html! {
        div.range {
            nav aria-label="Range" {
                @for (days, name) in PRESETS { a href=(preset_url(days)) aria-current=[(preset == Some(days)).then_some("true")] { (name) } }
            }
            form.controls #dates {
                (hidden_fields(request, &kept_with_dates))
                (form.field("from", "From", "date", ""))
                (form.field("to", "To", "date", ""))
                button.quiet { "Show" }
            }
        }
        details.filters open[subject == Subject::Overview || form.error("timezone").is_some()] {
            summary { @if subject == Subject::Link { "Change the time zone" } @else { "Filters and time zone" } }
            form.controls #filters {
                (hidden_fields(request, &DATE_PARAMS))
                @if subject == Subject::Link {
                    (hidden_fields(request, &LINK_PARAMS))
                } @else {
                    (form.field("tag", "Tag", "text", "Any"))
                    (form.field_suggesting("domain", "Domain", "Any", &request.services.domains.hosts_open_to(&request.caller)))
                    @if request.caller.is_admin() { (form.field_suggesting("owner", "Owner", "You; * for all", &["*".into()])) }
                }
                (form.field_suggesting("timezone", "Time zone", "Europe/Berlin", &Calendar::names()))
                button.quiet { "Apply" }
            }
        }
        (form.other_error(&["from", "to", "timezone", "tag", "domain", "owner"]))
    }
}
