//! Clicks over time, and by country, device, browser, system and referrer.

use jiff::civil::Date;
use serde::{Deserialize, Serialize};
use utoipa::openapi::RefOr;
use utoipa::openapi::schema::{AnyOfBuilder, KnownFormat, ObjectBuilder, Schema, SchemaFormat, Type};
use utoipa::{IntoParams, PartialSchema, ToSchema};

use crate::link::quoted;
use crate::link::time::Time;
use crate::wire::clicks::{Calendar, hour_of};

pub const TOP_LINKS_MAX: u8 = 100;
/// The last name of a breakdown, which stands for all that are not listed.
pub const OTHER: &str = "other";
pub const CSV_MEDIA_TYPE: &str = "text/csv; charset=utf-8";
/// Carries one of a report's notes beside a CSV file, which has no place for it.
pub const NOTE_HEADER: &str = "carom-note";
/// Asks for the first chunk of a CSV file.
pub const FIRST_CURSOR: &str = "start";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Interval {
    Hour,
    Day,
}

impl Interval {
    /// Names the interval that starts at `at`: a date, or a local time with its offset.
    pub fn name(self, at: Time, calendar: &Calendar) -> String {
        match self {
            Self::Hour => calendar.local_time(at),
            Self::Day => calendar.day_of(hour_of(at.unix_ms())).to_string(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum StatsFormat {
    #[default]
    Json,
    Csv,
}

/// One end of a range. A date stands for that whole day in the report's time zone.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum RangeBound {
    Date(Date),
    Time(Time),
}

impl std::str::FromStr for RangeBound {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // Parsing a `Date` alone would also accept a time with no zone, and drop the time.
        if text.len() != "2030-01-31".len() || !text.contains('-') {
            return text
                .parse()
                .map(Self::Time)
                .map_err(|cause| format!("{cause}; a date such as 2030-01-31 works too"));
        }
        match text.parse::<Date>() {
            Ok(date) if date.year() >= 1970 => Ok(Self::Date(date)),
            _ => Err(format!("{} is not a date from 1970 on, such as 2030-01-31", quoted(text))),
        }
    }
}

impl TryFrom<String> for RangeBound {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<RangeBound> for String {
    fn from(bound: RangeBound) -> Self {
        match bound {
            RangeBound::Date(date) => date.to_string(),
            RangeBound::Time(time) => time.to_string(),
        }
    }
}

impl PartialSchema for RangeBound {
    fn schema() -> RefOr<Schema> {
        let text = || ObjectBuilder::new().schema_type(Type::String);
        let formatted = |format| text().format(Some(SchemaFormat::KnownFormat(format)));
        let forms = AnyOfBuilder::new().item(formatted(KnownFormat::Date)).item(formatted(KnownFormat::DateTime));
        Schema::AnyOf(forms.item(text().pattern(Some("^[0-9]+$"))).build()).into()
    }
}

impl ToSchema for RangeBound {}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct StatsQuery {
    /// The domain of the link or links: a registered host, or `default`.
    pub domain: Option<String>,
    /// Only the links that have this tag now.
    pub tag: Option<String>,
    /// This owner's links, or everyone's with `*`. By default the caller's own, which are all that a user may ask for.
    pub owner: Option<String>,
    /// The first day, or an RFC 3339 time, or Unix seconds. Give at most one of `from`, `days` and `hours`.
    #[param(inline)]
    pub from: Option<RangeBound>,
    /// The last day, which is included, or the time at which the range ends. By default, now.
    #[param(inline)]
    pub to: Option<RangeBound>,
    /// This many days, the last of which is today or the day of `to`. By default, 30.
    #[param(minimum = 1, maximum = 65535)]
    pub days: Option<u16>,
    /// This many hours, the last of which is the current one or the one before `to`.
    #[param(minimum = 1, maximum = 65535)]
    pub hours: Option<u16>,
    /// By default, `hour` with `hours` or for a range of up to 72 hours, and otherwise `day`.
    #[param(inline)]
    pub interval: Option<Interval>,
    /// The IANA name of the zone whose days to use, such as `Europe/Berlin`. By default, UTC.
    pub timezone: Option<String>,
    /// Add `previous` to a JSON report. This reads twice as much.
    pub compare: Option<bool>,
    /// How many `top_links` a JSON report lists. By default, 10.
    #[param(minimum = 1, maximum = 100)]
    pub top: Option<u8>,
    /// By default, `json`.
    #[param(inline)]
    pub format: Option<StatsFormat>,
    /// Asks for CSV in chunks: `start`, and then each response's `Carom-Next-Cursor`, with the same other parameters.
    /// Without it, a file of over 4 MiB is refused.
    pub cursor: Option<String>,
}

impl StatsQuery {
    /// The parameters that a report on one link does not take, and whether each is given.
    pub fn overview_params(&self) -> [(&'static str, bool); 4] {
        [
            ("tag", self.tag.is_some()),
            ("owner", self.owner.is_some()),
            ("top", self.top.is_some()),
            ("cursor", self.cursor.is_some()),
        ]
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Point {
    /// When the hour or day starts.
    pub at: Time,
    /// Includes `bot_clicks`.
    pub clicks: u64,
    pub bot_clicks: u64,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Share {
    pub name: String,
    pub clicks: u64,
}

/// Splits a breakdown into the first `count` names, and a rest to show as `other`. The rest is never a single name.
pub fn leading_shares(shares: &[Share], count: usize) -> (&[Share], &[Share]) {
    if shares.len() > count + 1 { shares.split_at(count) } else { (shares, &[]) }
}

/// The days or hours just before a report's range. If part of that range is still to come, this period ends with the
/// hour that matches the current one.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PreviousPeriod {
    pub from: Time,
    pub to: Time,
    /// Includes `bot_clicks`.
    pub clicks: u64,
    pub bot_clicks: u64,
}

/// The clicks in a range. Each breakdown adds up to the clicks that were not bots', and may end with `other`.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Report {
    /// The range that was asked for, widened to whole intervals.
    pub from: Time,
    pub to: Time,
    pub interval: Interval,
    pub timezone: String,
    /// The intervals that had clicks.
    pub series: Vec<Point>,
    pub countries: Vec<Share>,
    pub devices: Vec<Share>,
    pub browsers: Vec<Share>,
    pub systems: Vec<Share>,
    pub referrers: Vec<Share>,
    /// People's clicks on links that had rules or a split, by the URL that they got. It has no `other`. A link with a
    /// password or a click limit has names such as `rule 2` in place of its URLs.
    pub destinations: Vec<Share>,
    /// Null without `compare`, and if the range is in the future or the period before it cannot be read.
    #[schema(required)]
    pub previous: Option<PreviousPeriod>,
    /// Midnight in `timezone` is not on a whole hour in UTC, so each day starts at the next whole hour.
    pub days_rounded: bool,
    /// The range has part of a day whose breakdowns are no longer kept by the hour, and those were taken in proportion.
    pub breakdowns_estimated: bool,
    /// The clicks for which Carom 0.1.0 kept only the day in UTC. They are counted at 12:00 UTC.
    pub clicks_without_hour: u64,
    /// If not null, some clicks that arrived after this time are not counted yet.
    #[schema(required)]
    pub complete_until: Option<Time>,
    /// Sentences that say what is rounded, approximate or left out. Their wording may change.
    pub notes: Vec<String>,
}

impl Report {
    /// All the clicks in the range, and the bots' part of them.
    pub fn totals(&self) -> (u64, u64) {
        self.series.iter().fold((0, 0), |(all, bots), point| (all + point.clicks, bots + point.bot_clicks))
    }

    pub fn breakdowns(&self) -> [(&'static str, &[Share]); 6] {
        [
            ("destinations", &self.destinations),
            ("referrers", &self.referrers),
            ("countries", &self.countries),
            ("devices", &self.devices),
            ("browsers", &self.browsers),
            ("systems", &self.systems),
        ]
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Stats {
    pub short_code: String,
    pub short_url: String,
    pub long_url: String,
    pub created_at: Time,
    /// The link's all-time total, including bots' clicks and imported clicks.
    pub clicks: u64,
    /// The part of `clicks` that was bots and link previews.
    pub bot_clicks: u64,
    /// The part of `clicks` that has no time, and so is in no range: imported clicks, clicks counted with
    /// `--totals-only`, and clicks whose details were dropped or have not arrived yet.
    pub undated_clicks: u64,
    /// The part of `undated_clicks` that was imported.
    pub imported_clicks: u64,
    #[serde(flatten)]
    pub report: Report,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct TopLink {
    pub short_code: String,
    pub short_url: String,
    pub domain: Option<String>,
    /// Includes `bot_clicks`.
    pub clicks: u64,
    pub bot_clicks: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct ClickCount {
    /// Includes `bot_clicks`.
    pub clicks: u64,
    pub bot_clicks: u64,
}

/// The clicks on the links that pass the filters.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Overview {
    /// The total in the range, which is the sum of `top_links`, `other_links` and `deleted_links`.
    pub clicks: u64,
    pub bot_clicks: u64,
    /// The links with the most clicks, in that order.
    pub top_links: Vec<TopLink>,
    pub other_links: ClickCount,
    pub deleted_links: ClickCount,
    /// So many links were clicked that one may be missing from `top_links`.
    pub top_links_approximate: bool,
    #[serde(flatten)]
    pub report: Report,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct LoginLink {
    /// Opening this URL signs in to the console. It works once, and expires after 15 minutes.
    pub url: String,
}
