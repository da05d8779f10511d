//! `carom stats`.

use std::io::Write;

use clap::Args;
use reqwest::{Method, Response};

use super::arguments::{LinkSelector, parse_code};
use super::connect::ConnectArgs;
use super::output;
use super::usage::UsageError;
use crate::client::ApiClient;
use crate::link::Code;
use crate::wire::api::{
    self, ClickCount, FIRST_CURSOR, Interval, NEXT_CURSOR_HEADER, NOTE_HEADER, OTHER, Overview, RangeBound, Report,
    StatsFormat, StatsQuery, TOP_LINKS_MAX, leading_shares,
};
use crate::wire::clicks::Calendar;

const SHOWN_SHARES: usize = 5;

#[derive(Args)]
#[command(after_help = "Examples:
  carom stats https://go.example.com/sale
  carom stats --tag autumn --days 7 --timezone Europe/Berlin --compare
  carom stats --owner '*' --from 2030-01-01 --to 2030-01-31 --format csv > january.csv")]
pub struct Stats {
    /// A link's code (sale), or its short URL (https://go.example.com/sale) [default: all of your links]
    #[arg(value_parser = parse_code)]
    code: Option<(Code, Option<String>)>,

    /// The link's domain. Without a code: only links on this domain, which may be `default`
    #[arg(long, value_name = "HOST")]
    domain: Option<String>,

    /// Only links that have this tag now
    #[arg(long, conflicts_with = "code")]
    tag: Option<String>,

    /// This owner's links, or everyone's with '*'. Only an admin can name another owner
    #[arg(long, value_name = "NAME", conflicts_with = "code")]
    owner: Option<String>,

    /// How many of the most clicked links to list, up to 100 [default: 10]
    #[arg(long, value_name = "N", conflicts_with = "code")]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=i64::from(TOP_LINKS_MAX)))]
    top: Option<u8>,

    /// The first day (2030-01-01), or a time (2030-01-01T09:00:00Z)
    #[arg(long, value_name = "DATE", group = "start")]
    from: Option<RangeBound>,

    /// The last day, which is included, or the time at which the range ends [default: now]
    #[arg(long, value_name = "DATE")]
    to: Option<RangeBound>,

    /// The last N days, including today [default: 30]
    #[arg(long, value_name = "N", group = "start")]
    days: Option<u16>,

    /// The last N hours, including this one
    #[arg(long, value_name = "N", group = "start")]
    hours: Option<u16>,

    /// The time zone of the days, such as Europe/Berlin [default: UTC]
    #[arg(long, value_name = "ZONE")]
    timezone: Option<String>,

    /// Also list the clicks of each hour or day
    #[arg(long, value_enum)]
    interval: Option<Interval>,

    /// Also show the clicks of the period before
    #[arg(long)]
    compare: bool,

    /// Print JSON or CSV. The CSV has a row for each link, or with a code, for each hour or day
    #[arg(long, value_enum)]
    format: Option<StatsFormat>,

    #[command(flatten)]
    connect: ConnectArgs,
}

impl Stats {
    pub async fn run(self) -> anyhow::Result<()> {
        let Self { code, domain, tag, owner, top, from, to, days, hours, timezone, interval, compare, format, connect } =
            self;
        if connect.json && format == Some(StatsFormat::Csv) {
            return Err(UsageError("pass either --json or --format csv".into()).into());
        }
        let (api, format) = (connect.client()?, format.or(connect.json.then_some(StatsFormat::Json)));
        let compare = compare.then_some(true);
        let query = StatsQuery {
            tag,
            owner,
            top,
            from,
            to,
            days,
            hours,
            timezone,
            interval,
            compare,
            format,
            ..Default::default()
        };

        let Some(code) = code else { return many_links(&api, StatsQuery { domain, ..query }).await };
        let request = LinkSelector { code, domain }.request(&api, Method::GET, "/stats").await?.query(&query);
        match format {
            Some(StatsFormat::Csv) => copy_csv(api.send(request).await?).await,
            Some(StatsFormat::Json) => output::json(&api.call::<api::Stats>(request).await?),
            None => show_link(api.call(request).await?, &query),
        }
    }
}

async fn many_links(api: &ApiClient, mut query: StatsQuery) -> anyhow::Result<()> {
    let request = |query: &StatsQuery| api.request(Method::GET, "stats").query(query);
    match query.format {
        None => show_overview(api.call(request(&query)).await?, &query),
        Some(StatsFormat::Json) => output::json(&api.call::<Overview>(request(&query)).await?),
        Some(StatsFormat::Csv) => {
            query.cursor = Some(FIRST_CURSOR.into());
            while query.cursor.is_some() {
                let chunk = api.send(request(&query)).await?;
                let next = chunk.headers().get(NEXT_CURSOR_HEADER).map(|cursor| cursor.to_str()).transpose()?;
                query.cursor = next.map(Into::into);
                copy_csv(chunk).await?;
            }
            Ok(())
        }
    }
}

async fn copy_csv(response: Response) -> anyhow::Result<()> {
    for note in response.headers().get_all(NOTE_HEADER) {
        eprintln!("{}", note.to_str()?);
    }
    let bytes = response.bytes().await?;
    Ok(std::io::stdout().write_all(&bytes)?)
}

fn people_and_bots(clicks: u64, bots: u64) -> String {
    format!("{clicks} ({} by people, {bots} by bots)", clicks - bots)
}

fn figures(name: String, clicks: u64, bots: u64) -> [String; 4] {
    [name, clicks.to_string(), (clicks - bots).to_string(), bots.to_string()]
}

/// Prints the series if it was asked for, and returns the rest of the report as named values.
fn show_series_and_list_facts(report: &Report, query: &StatsQuery) -> anyhow::Result<Vec<(&'static str, String)>> {
    let calendar = Calendar::named(&report.timezone).map_err(anyhow::Error::msg)?;
    if query.interval.is_some() {
        let rows = report.series.iter();
        let rows = rows.map(|point| figures(report.interval.name(point.at, &calendar), point.clicks, point.bot_clicks));
        let heading = if report.interval == Interval::Hour { "HOUR" } else { "DAY" };
        output::table([heading, "CLICKS", "PEOPLE", "BOTS"], rows)?;
        output::line("")?;
    }

    let (clicks, bots) = report.totals();
    let mut facts = vec![
        ("range", format!("{} ({})", calendar.describe(report.from, report.to), report.timezone)),
        ("in range", people_and_bots(clicks, bots)),
    ];
    if let Some(previous) = &report.previous {
        let range = calendar.describe(previous.from, previous.to);
        facts.push(("before", format!("{}, {range}", people_and_bots(previous.clicks, previous.bot_clicks))));
    }
    for (name, shares) in report.breakdowns().into_iter().filter(|(_, shares)| !shares.is_empty()) {
        let (leading, rest) = leading_shares(shares, SHOWN_SHARES);
        let mut parts = Vec::from_iter(leading.iter().map(|share| format!("{} {}", share.name, share.clicks)));
        if !rest.is_empty() {
            parts.push(format!("{OTHER} {}", rest.iter().map(|share| share.clicks).sum::<u64>()));
        }
        facts.push((name, parts.join(", ")));
    }
    facts.extend(report.notes.iter().map(|note| ("note", note.clone())));
    Ok(facts)
}

fn show_link(stats: api::Stats, query: &StatsQuery) -> anyhow::Result<()> {
    let mut facts =
        vec![("link", stats.short_url), ("leads to", stats.long_url), ("created", output::time(stats.created_at))];
    facts.extend(show_series_and_list_facts(&stats.report, query)?);
    facts.extend([("bots", stats.bot_clicks.to_string()), ("clicks", stats.clicks.to_string())]);
    output::facts(&facts)
}

fn show_overview(overview: Overview, query: &StatsQuery) -> anyhow::Result<()> {
    output::facts(&show_series_and_list_facts(&overview.report, query)?)?;
    if overview.clicks == 0 {
        return Ok(());
    }

    let mut rows = Vec::new();
    for link in overview.top_links {
        rows.push(figures(link.short_url, link.clicks, link.bot_clicks));
    }
    for (name, ClickCount { clicks, bot_clicks }) in
        [("other links", overview.other_links), ("deleted links", overview.deleted_links)]
    {
        if clicks > 0 {
            rows.push(figures(name.into(), clicks, bot_clicks));
        }
    }
    rows.push(figures("total".into(), overview.clicks, overview.bot_clicks));
    output::line("")?;
    output::table(["LINK", "CLICKS", "PEOPLE", "BOTS"], rows)
}
