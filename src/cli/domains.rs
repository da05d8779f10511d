//! `carom domains`.

use std::path::PathBuf;

use anyhow::Context;
use clap::{Args, Subcommand};
use reqwest::Method;

use super::arguments::parse_status;
use super::connect::ConnectArgs;
use super::output::{self, or_dash};
use crate::client::ApiClient;
use crate::config::Secret;
use crate::link::{Host, RedirectStatus, ServedFile};
use crate::wire::api;
use crate::wire::api::{DomainChange, DomainQuery, DomainSettings, NewDomain, NewZone, Target, Zone};

#[derive(Args)]
#[command(after_help = "Examples:
  carom domains add go.example.com --root-url https://example.com
  carom domains edit default --not-found-url https://old.example.com --keep-path
  carom domains edit go.example.com --not-found-html 404.html --assetlinks-json assetlinks.json")]
pub struct Domains {
    #[command(subcommand)]
    action: Option<Action>,

    #[command(flatten)]
    connect: ConnectArgs,
}

#[derive(Subcommand)]
enum Action {
    /// List the domains
    List,
    /// Register a host as a domain with its own links. A domain that was removed gets back its links, and any settings
    /// that you do not give here
    Add(Settings),
    /// Change a domain's settings. Settings that you leave out stay as they are
    Edit(Settings),
    /// Set how a domain's links are purged from the CDN when they change. With no options, show the state of purging
    Cdn {
        /// The domain's host name, or `default` for the default domain
        host: Host,

        /// Cloudflare's zone id, or Fastly's service id
        #[arg(long, value_name = "ID")]
        zone: Option<String>,

        /// The CDN's API token, with permission to purge. Prefer the environment variable, because other users of
        /// this machine can see arguments
        #[arg(long, env = "CAROM_CDN_TOKEN", hide_env_values = true)]
        token: Option<Secret>,

        /// With `--cdn generic`: the URL of a cache to purge, such as a Varnish server. Repeat it for each cache
        #[arg(long, value_name = "URL")]
        purge_url: Vec<String>,

        /// Stop purging this domain's links
        #[arg(long, conflicts_with_all = ["zone", "purge_url"])]
        off: bool,
    },
    /// Remove a domain, so that all its URLs answer 410. Adding it again brings back its links and settings
    Remove {
        /// The domain's host name
        host: Host,
    },
}

#[derive(Args)]
struct Settings {
    /// The domain's host name, such as go.example.com. `edit` also takes `default`, for the default domain
    host: Host,

    /// Where to redirect visitors who open the domain's root path, /. Give '' to remove the redirect
    #[arg(long, value_name = "URL")]
    root_url: Option<String>,

    /// Where to redirect visitors who ask for a code that does not exist. Give '' to answer 404
    #[arg(long, value_name = "URL")]
    not_found_url: Option<String>,

    /// The status of the redirect to --root-url: 301, 302, 307 or 308 [default for a new domain: 302]
    #[arg(long, value_name = "STATUS", value_parser = parse_status)]
    root_status: Option<RedirectStatus>,

    /// The status of the redirect to --not-found-url [default for a new domain: 302]
    #[arg(long, value_name = "STATUS", value_parser = parse_status)]
    not_found_status: Option<RedirectStatus>,

    /// Append the visitor's path and query to --not-found-url
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    keep_path: Option<bool>,

    /// Match codes regardless of upper and lower case, provided that only one link matches
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    ignore_case: Option<bool>,

    /// A file to serve as /robots.txt; an empty file restores the default
    #[arg(long, value_name = "FILE")]
    robots_txt: Option<PathBuf>,

    /// A page to show for a link that does not exist (404); an empty file restores the default
    #[arg(long, value_name = "FILE")]
    not_found_html: Option<PathBuf>,

    /// A page to show for a link that has ended (410); an empty file restores the default
    #[arg(long, value_name = "FILE")]
    gone_html: Option<PathBuf>,

    /// The file that lets iOS apps open this domain's links; an empty file removes it
    #[arg(long, value_name = "FILE")]
    apple_app_site_association: Option<PathBuf>,

    /// The file that lets Android apps open this domain's links; an empty file removes it
    #[arg(long, value_name = "FILE")]
    assetlinks_json: Option<PathBuf>,
}

impl Settings {
    fn change(&self) -> anyhow::Result<DomainChange> {
        let read =
            |file: &PathBuf| std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()));
        let or_clear = |text: Option<String>| text.map(|text| Some(text).filter(|text| !text.is_empty()));
        Ok(DomainChange {
            root_url: or_clear(self.root_url.clone()),
            not_found_url: or_clear(self.not_found_url.clone()),
            keep_path: self.keep_path,
            ignore_case: self.ignore_case,
            root_status: self.root_status.map(Some),
            not_found_status: self.not_found_status.map(Some),
            robots_txt: or_clear(self.robots_txt.as_ref().map(read).transpose()?),
            not_found_html: or_clear(self.not_found_html.as_ref().map(read).transpose()?),
            gone_html: or_clear(self.gone_html.as_ref().map(read).transpose()?),
            apple_app_site_association: or_clear(self.apple_app_site_association.as_ref().map(read).transpose()?),
            assetlinks_json: or_clear(self.assetlinks_json.as_ref().map(read).transpose()?),
        })
    }
}

impl Domains {
    pub async fn run(self) -> anyhow::Result<()> {
        let api = self.connect.client()?;
        let changed: DomainSettings = match self.action.unwrap_or(Action::List) {
            Action::List if self.connect.json => return output::json(&all_pages(&api, |domain| domain).await?),
            Action::List => {
                // The table only says which files there are.
                let brief = |domain: DomainSettings| {
                    let blank = |text: Option<String>| text.map(|_| String::new());
                    DomainSettings {
                        robots_txt: blank(domain.robots_txt),
                        not_found_html: blank(domain.not_found_html),
                        gone_html: blank(domain.gone_html),
                        apple_app_site_association: blank(domain.apple_app_site_association),
                        assetlinks_json: blank(domain.assetlinks_json),
                        ..domain
                    }
                };
                return table(all_pages(&api, brief).await?.domains);
            }
            Action::Cdn { host, off: true, .. } => return api.delete(&format!("domains/{host}/cdn")).await,
            Action::Cdn { host, zone, token, purge_url, .. } => {
                let (path, new) = (
                    format!("domains/{host}/cdn"),
                    NewZone { zone, token: token.map(|token| token.reveal().into()), urls: purge_url },
                );
                let zone: Zone = if new.zone.is_none() && new.urls.is_empty() {
                    api.get(&path).await?
                } else {
                    api.fetch(Method::PUT, &path, &new).await?
                };
                return if self.connect.json { output::json(&zone) } else { show(zone) };
            }
            Action::Remove { host } => return api.delete(&format!("domains/{host}")).await,
            Action::Edit(settings) => {
                api.fetch(Method::PATCH, &format!("domains/{}", settings.host), &settings.change()?).await?
            }
            Action::Add(settings) => {
                let new = NewDomain::new(settings.host.to_string(), settings.change()?);
                api.fetch(Method::POST, "domains", &new).await?
            }
        };
        if self.connect.json { output::json(&changed) } else { table(vec![changed]) }
    }
}

/// The server's domains, without their settings.
pub async fn hosts(api: &ApiClient) -> anyhow::Result<api::Domains> {
    all_pages(api, |domain| DomainSettings::bare(domain.host)).await
}

/// Fetches every page of the list. Each domain is passed through `keep`, which drops what the caller does not need.
async fn all_pages(api: &ApiClient, keep: fn(DomainSettings) -> DomainSettings) -> anyhow::Result<api::Domains> {
    let mut domains = Vec::new();
    let mut query = DomainQuery::default();
    loop {
        let page: api::Domains = api.call(api.request(Method::GET, "domains").query(&query)).await?;
        domains.extend(page.domains.into_iter().map(keep));
        if page.next_cursor.is_none() {
            return Ok(api::Domains { domains, ..page });
        }
        query.cursor = page.next_cursor;
    }
}

fn show(zone: Zone) -> anyhow::Result<()> {
    let urls = Some(zone.urls.join(" ")).filter(|urls| !urls.is_empty());
    output::facts(&[
        ("zone", or_dash(zone.zone)),
        ("purged at", or_dash(urls)),
        ("waiting", zone.waiting.to_string()),
        ("last error", or_dash(zone.error)),
    ])
}

fn table(domains: Vec<DomainSettings>) -> anyhow::Result<()> {
    let row = |domain: DomainSettings| {
        let target = |target, suffix, status: Option<RedirectStatus>| {
            let status = status.map(|status| format!(" ({})", status.number())).unwrap_or_default();
            let mark = if domain.blocked.contains(&target) { " (blocked)" } else { "" };
            or_dash(domain.target(target).map(|url| format!("{url}{suffix}{status}{mark}")))
        };
        let root = target(Target::RootUrl, "", domain.root_status);
        let unknown =
            target(Target::NotFoundUrl, if domain.keep_path { " + path" } else { "" }, domain.not_found_status);
        let (case, robots) = (
            if domain.ignore_case { "ignored" } else { "exact" },
            if domain.robots_txt.is_some() { "own" } else { "default" },
        );

        let mut others = Vec::new();
        for file in ServedFile::ALL {
            if file != ServedFile::RobotsTxt && domain.file(file).is_some() {
                others.push(file.field());
            }
        }
        let others = or_dash(Some(others.join(",")).filter(|names| !names.is_empty()));
        [domain.host, root, unknown, case.into(), robots.into(), others]
    };
    output::table(["HOST", "ROOT", "UNKNOWN CODES", "CASE", "ROBOTS.TXT", "OTHER FILES"], domains.into_iter().map(row))
}
