//! `carom abuse`.

use anyhow::Context;
use clap::{Args, Subcommand};
use reqwest::{Method, RequestBuilder};

use super::arguments::LinkSelector;
use super::blocklist::print_reach;
use super::connect::ConnectArgs;
use super::output::{self, or_dash};
use crate::client::ApiClient;
use crate::wire::api::{
    AbuseCase, AbusePage, AbuseQuery, InDomain, LinkState, ListedStatus, NewDecision, PAGE_CASES_MAX, ReviewAction,
};

#[derive(Args)]
#[command(after_help = "Examples:
  carom abuse list
  carom abuse show 7fK2mQx
  carom abuse block-host 7fK2mQx --dry-run
  carom abuse undo 7fK2mQx")]
pub struct Abuse {
    #[command(subcommand)]
    action: Option<Action>,

    #[command(flatten)]
    connect: ConnectArgs,
}

#[derive(Subcommand)]
enum Action {
    /// List the links that wait for review, the highest score first
    List {
        /// List the links with another status
        #[arg(long, value_enum)]
        status: Option<ListedStatus>,

        /// The most links to list
        #[arg(long, value_name = "N", default_value_t = LISTED_DEFAULT)]
        limit: usize,
    },
    /// Show any link's score, reasons, reports and decisions
    Show(LinkSelector),
    /// Take a link out of the queue, and remove its warning page
    Clear {
        #[command(flatten)]
        link: LinkSelector,

        /// Fail if the link's destinations have changed since `carom abuse show` printed this version
        #[arg(long, value_name = "VERSION")]
        if_version: Option<String>,
    },
    /// Disable a link so that its owner cannot enable it
    Disable(LinkSelector),
    /// Put a link's host on the blocklist, which stops every link to it
    BlockHost {
        #[command(flatten)]
        link: LinkSelector,

        /// Block this host instead, such as the domain above the link's. A shared host, such as docs.google.com, must be named
        #[arg(long)]
        host: Option<String>,

        /// Only show what would be blocked
        #[arg(long)]
        dry_run: bool,
    },
    /// Put a link's maker on the blocklist, which stops all of their links and refuses new ones
    BlockMaker {
        #[command(flatten)]
        link: LinkSelector,

        /// Only show what would be blocked
        #[arg(long)]
        dry_run: bool,
    },
    /// Undo the latest decision on a link
    Undo {
        #[command(flatten)]
        link: LinkSelector,

        /// Undo the latest decision of this kind instead
        #[arg(long, value_enum)]
        action: Option<ReviewAction>,
    },
}

const LISTED_DEFAULT: usize = 100;

async fn request(api: &ApiClient, link: &LinkSelector, method: Method, suffix: &str) -> anyhow::Result<RequestBuilder> {
    let domain = link.domain_for(api, &method).await?;
    Ok(api.request(method, &format!("abuse/{}{suffix}", link.code.0.as_segment())).query(&InDomain { domain }))
}

async fn read(api: &ApiClient, link: &LinkSelector) -> anyhow::Result<AbuseCase> {
    api.call(request(api, link, Method::GET, "").await?).await
}

async fn decide(api: &ApiClient, link: &LinkSelector, decision: NewDecision) -> anyhow::Result<AbuseCase> {
    api.call(request(api, link, Method::POST, "/decisions").await?.json(&decision)).await
}

async fn list(api: &ApiClient, status: Option<ListedStatus>, limit: usize, as_json: bool) -> anyhow::Result<()> {
    let mut all = AbusePage { links: Vec::new(), next_cursor: None };
    loop {
        let page_limit = (limit - all.links.len()).min(PAGE_CASES_MAX.into()) as u16;
        let query = AbuseQuery { status, cursor: all.next_cursor.take(), limit: Some(page_limit) };
        let page: AbusePage = api.call(api.request(Method::GET, "abuse").query(&query)).await?;
        all.links.extend(page.links);
        all.next_cursor = page.next_cursor;
        if all.next_cursor.is_none() || all.links.len() >= limit {
            break;
        }
    }
    if as_json {
        return output::json(&all);
    }

    let row = |case: AbuseCase| {
        let reasons = Vec::from_iter(case.reasons.into_iter().map(|reason| reason.text)).join(" ");
        let warning = or_dash(case.has_warning_page.then_some("yes"));
        [case.score.to_string(), case.short_url, or_dash(case.host), case.owner, warning, reasons]
    };
    output::table(["SCORE", "LINK", "HOST", "OWNER", "WARNING", "REASONS"], all.links.into_iter().map(row))?;
    if all.next_cursor.is_some() {
        eprintln!("There are more; pass a higher --limit to see them.");
    }
    Ok(())
}

fn show(case: AbuseCase) -> anyhow::Result<()> {
    let mut facts = vec![("link", case.short_url), ("destination", case.long_url)];
    facts.extend(case.other_urls.into_iter().map(|url| ("or", url)));
    facts.extend([
        ("owner", case.owner),
        ("maker", or_dash(case.maker)),
        ("created", output::time(case.created_at)),
        ("state", if case.deleted { "deleted".into() } else { case.state.to_string() }),
        ("status", case.status.to_string()),
        ("warning page", if case.has_warning_page { "yes" } else { "no" }.into()),
        ("score", case.score.to_string()),
    ]);
    for reason in case.reasons {
        facts.push(("reason", format!("{} (+{})", reason.text, reason.points)));
    }
    for report in case.reports {
        let (time, details) = (output::time(report.created_at), report.details.unwrap_or_default());
        facts.push(("report", format!("{time}  {}  {details}", report.category)));
    }
    for decision in case.decisions {
        facts.push(("decision", format!("{}  {decision}", output::time(decision.decided_at))));
    }
    facts.push(("version", case.version));
    output::facts(&facts)
}

impl Abuse {
    pub async fn run(self) -> anyhow::Result<()> {
        let (api, as_json) = (&self.connect.client()?, self.connect.json);
        let plain = |action| NewDecision { action, host: None, version: None, dry_run: false };
        let case = match self.action.unwrap_or(Action::List { status: None, limit: LISTED_DEFAULT }) {
            Action::List { status, limit } => return list(api, status, limit, as_json).await,
            Action::BlockHost { link, host, dry_run: true } => {
                let check = NewDecision { host: host.clone(), dry_run: true, ..plain(ReviewAction::BlockHost) };
                let host =
                    host.or(decide(api, &link, check).await?.host).context("the link's destination has no host")?;
                return print_reach(api, host, as_json).await;
            }
            Action::BlockMaker { link, dry_run: true } => {
                let check = NewDecision { dry_run: true, ..plain(ReviewAction::BlockMaker) };
                let maker = decide(api, &link, check).await?.maker.context("the link's maker is not known")?;
                return print_reach(api, maker, as_json).await;
            }
            Action::Show(link) => read(api, &link).await?,
            Action::Clear { link, if_version } => {
                decide(api, &link, NewDecision { version: if_version, ..plain(ReviewAction::Clear) }).await?
            }
            Action::Disable(link) => decide(api, &link, plain(ReviewAction::Disable)).await?,
            Action::BlockHost { link, host, .. } => {
                decide(api, &link, NewDecision { host, ..plain(ReviewAction::BlockHost) }).await?
            }
            Action::BlockMaker { link, .. } => decide(api, &link, plain(ReviewAction::BlockMaker)).await?,
            Action::Undo { link, action } => {
                let request = request(api, &link, Method::DELETE, "/decisions").await?;
                let case: AbuseCase = api.call(request.query(&[("action", action)])).await?;
                if case.state == LinkState::Blocked {
                    eprintln!("The link is still blocked, by another decision or entry; see `carom blocklist`.");
                }
                case
            }
        };
        if as_json { output::json(&case) } else { show(case) }
    }
}
