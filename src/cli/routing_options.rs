//! Rules, splits, prefixes and `expired_url` on the command line, and `carom links route`.

use clap::Args;
use reqwest::Method;

use super::arguments::LinkSelector;
use super::output;
use crate::client::ApiClient;
use crate::link::{Country, Device, OptionsChange, Os, Rule, Variant};
use crate::wire::api::{Link, Route, RouteQuery};

// For `carom shorten` and `carom links edit`.
#[derive(Args)]
pub struct RoutingArgs {
    /// Send some visitors elsewhere, as in 'os=ios,android country=DE https://example.com/app'. The conditions are os,
    /// device, country, language and query.NAME. Repeat the option for each rule, in order; '' removes them all
    #[arg(long = "rule", value_name = "RULE", value_parser = parse_unless_empty::<Rule>)]
    rules: Option<Vec<Item<Rule>>>,

    /// Share the visitors whom no rule matches, by weight, as in '80 https://example.com/a'. Repeat the option for each
    /// destination; '' removes the split
    #[arg(long, value_name = "WEIGHT URL", value_parser = parse_unless_empty::<Variant>)]
    split: Option<Vec<Item<Variant>>>,

    /// Also answer the paths below the code, and add them to the destination's path; --forward-path=false stops that
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    forward_path: Option<bool>,

    /// Where visitors go once the link has expired or used up its clicks; '' removes it
    #[arg(long, value_name = "URL")]
    expired_url: Option<String>,
}

/// `None` for an empty argument.
type Item<T> = Option<T>;

fn parse_unless_empty<T: std::str::FromStr<Err = String>>(text: &str) -> Result<Item<T>, String> {
    if text.is_empty() { Ok(None) } else { text.parse().map(Some) }
}

impl RoutingArgs {
    pub fn change(self) -> OptionsChange {
        OptionsChange {
            rules: self.rules.map(|rules| rules.into_iter().flatten().collect()),
            split: self.split.map(|split| split.into_iter().flatten().collect()),
            forward_path: self.forward_path,
            expired_url: self.expired_url.map(|url| Some(url).filter(|url| !url.is_empty())),
            ..OptionsChange::default()
        }
    }
}

/// Those of the options that the link has, as named values for `output::facts`.
pub fn facts(link: &Link) -> Vec<(&'static str, String)> {
    let mut facts = Vec::from_iter(link.rules.iter().map(|rule| ("rule", rule.to_string())));
    facts.extend(link.split.iter().map(|variant| ("split", variant.to_string())));
    facts.extend(link.forward_path.then(|| ("path", "forwarded".into())));
    facts.extend(link.expired_url.clone().map(|url| ("once expired", url)));
    facts
}

pub fn print_warning(link: &Link) {
    if let Some(warning) = &link.warning {
        eprintln!("Warning: {warning}");
    }
}

#[derive(Args)]
pub struct ShowRoute {
    #[command(flatten)]
    link: LinkSelector,

    /// The visitor's User-Agent header
    #[arg(long, value_name = "TEXT")]
    user_agent: Option<String>,

    /// ios, android, windows, macos or linux [default: from --user-agent]
    #[arg(long)]
    os: Option<Os>,

    /// phone, tablet or desktop [default: from --user-agent]
    #[arg(long)]
    device: Option<Device>,

    /// A two-letter code, such as DE
    #[arg(long, value_name = "CODE")]
    country: Option<Country>,

    /// A language such as de-AT, or a whole Accept-Language header
    #[arg(long)]
    language: Option<String>,

    /// The query of the visitor's URL, such as page=faq
    #[arg(long)]
    query: Option<String>,

    /// The path below a prefix, such as /a/b
    #[arg(long)]
    path: Option<String>,
}

impl ShowRoute {
    pub async fn run(self, api: &ApiClient, as_json: bool) -> anyhow::Result<()> {
        let Self { link, user_agent, os, device, country, language, query, path } = self;
        let visitor = RouteQuery { domain: None, user_agent, os, device, country, language, query, path };
        let route: Route = api.call(link.request(api, Method::GET, "/route").await?.query(&visitor)).await?;
        if as_json {
            return output::json(&route);
        }

        let mut facts = vec![
            ("os", output::or_dash(route.os)),
            ("device", output::or_dash(route.device)),
            ("country", output::or_dash(route.country)),
            ("language", output::or_dash(route.language)),
            ("state", route.state.to_string()),
        ];
        facts.extend(route.answered_by.map(|code| ("answered by", code)));
        let status = if route.status == 200 { "200, the password's form".into() } else { route.status.to_string() };
        facts.extend([("status", status), ("rule", output::or_dash(route.rule))]);
        match &route.destinations[..] {
            [] if route.status == 410 => facts.push(("leads to", "nowhere: visitors get 410 Gone".into())),
            [] => facts.push(("leads to", "nowhere: it is answered as an unknown code is".into())),
            [only] => facts.push(("leads to", only.url.clone())),
            all => facts.extend(all.iter().map(|one| ("leads to", format!("{} ({:.0}%)", one.url, one.share * 100.0)))),
        }
        output::facts(&facts)
    }
}
