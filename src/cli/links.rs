//! `carom shorten` and `carom stats`.

use clap::Args;
use reqwest::Method;

use super::connect::Connect;
use super::output;
use crate::link::time::Time;
use crate::link::{Code, RedirectStatus};
use crate::protocol::api::{self, Link, NewLink};

#[derive(Args)]
#[command(after_help = "Example:\n  carom shorten https://example.com/autumn-sale --alias sale --expires 30d")]
pub struct Shorten {
    /// Where the short link leads
    #[arg(value_name = "URL")]
    long_url: String,

    /// The code to use, in place of a generated one
    #[arg(long, value_name = "CODE")]
    alias: Option<String>,

    /// When it stops working: a span such as 12h or 30d, a date (its start, in UTC), RFC 3339 or Unix seconds
    #[arg(long, value_name = "WHEN", value_parser = parse_when)]
    expires: Option<Time>,

    /// When it starts working, in the same forms
    #[arg(long, value_name = "WHEN", value_parser = parse_when)]
    starts: Option<Time>,

    /// 301, 302, 307 or 308 [default: 302]
    #[arg(long, value_name = "STATUS", value_parser = parse_status)]
    status: Option<RedirectStatus>,

    /// Append a visitor's query to the destination
    #[arg(long)]
    forward_query: bool,

    /// Print the whole link as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    connect: Connect,
}

#[derive(Args)]
pub struct Stats {
    /// A code, or a whole short URL
    #[arg(value_parser = parse_code)]
    code: Code,

    /// Print JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    connect: Connect,
}

fn parse_when(text: &str) -> Result<Time, String> {
    let in_utc = if let Ok(span) = text.parse::<jiff::Span>() {
        jiff::Timestamp::now().to_zoned_datetime(jiff::tz::TimeZone::UTC).checked_add(span)
    } else if let Ok(date) = jiff::civil::Date::strptime("%Y-%m-%d", text) {
        date.to_zoned_datetime(jiff::tz::TimeZone::UTC)
    } else {
        return text.parse().map_err(|cause| format!("{cause}, a date, or a span such as 30d"));
    };
    Time::new(in_utc.map_err(|error| error.to_string())?.timestamp())
}

fn parse_status(text: &str) -> Result<RedirectStatus, String> {
    text.parse::<i64>().map_err(|_| "use 301, 302, 307 or 308".to_owned())?.try_into()
}

fn parse_code(text: &str) -> Result<Code, String> {
    let code = match url::Url::parse(text) {
        Ok(url) if url.has_host() => {
            percent_encoding::percent_decode_str(url.path().trim_start_matches('/')).decode_utf8_lossy().into_owned()
        }
        _ => text.into(),
    };
    Code::parse(&code).map_err(|cause| cause.to_string())
}

impl Shorten {
    pub async fn run(self) -> anyhow::Result<()> {
        let new = NewLink {
            long_url: self.long_url,
            custom_alias: self.alias,
            expires_at: self.expires,
            starts_at: self.starts,
            redirect_status: self.status,
            forward_query: self.forward_query.then_some(true),
            ..NewLink::default()
        };
        let api = self.connect.client()?;
        let link: Link = api.call(api.request(Method::POST, "urls").json(&new)).await?;
        if self.json { output::json(&link) } else { output::line(link.short_url) }
    }
}

impl Stats {
    pub async fn run(self) -> anyhow::Result<()> {
        let api = self.connect.client()?;
        let stats: api::Stats =
            api.call(api.request(Method::GET, &format!("urls/{}/stats", self.code.as_segment()))).await?;
        if self.json {
            return output::json(&stats);
        }
        output::facts(&[
            ("link", stats.short_url),
            ("leads to", stats.long_url),
            ("created", format!("{:.0}", stats.created_at)),
            ("clicks", stats.clicks.to_string()),
        ])
    }
}
