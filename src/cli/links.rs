//! `carom links`.

use std::io::{IsTerminal, stdin};

use anyhow::{Context, ensure};
use clap::{Args, Subcommand};
use reqwest::header::{ETAG, IF_MATCH};
use reqwest::{Method, RequestBuilder};

use super::arguments::LinkSelector;
use super::audit::{self, History};
use super::connect::ConnectArgs;
use super::guard_options::{EditGuardArgs, guard_facts};
use super::link_options::{self, EditOptionArgs};
use super::output;
use super::qr::SaveQr;
use super::routing_options::{ShowRoute, print_warning};
use super::usage::UsageError;
use crate::client::ApiClient;
use crate::wire::api::{Link, LinkChange, LinkPage, LinkQuery, LinkState, PAGE_LINKS_MAX};

/// A table shows this much of a destination or a title.
const CELL_CHARS_MAX: usize = 60;

#[derive(Args)]
#[command(after_help = "Examples:
  carom links list --tag autumn --search catalogue
  carom links edit sale --long-url https://example.com/winter-sale --expires never
  carom links disable sale
  carom links restore sale")]
pub struct Links {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    connect: ConnectArgs,
}

#[derive(Subcommand)]
enum Action {
    /// List your links, the most recently added first
    List(List),
    /// Show a link's destination, state, options and click count
    Show(LinkSelector),
    /// Show which of a link's rules a visitor would get, and where it leads
    Route(ShowRoute),
    /// Save a link's QR code as an image
    Qr(SaveQr),
    /// Change a link. Options that you leave out stay as they are
    Edit(Edit),
    /// Make a link answer 410 until it is enabled
    Disable(Target),
    /// Make a disabled link work again
    Enable(Target),
    /// For admins: disable a link so that its owner cannot enable it
    Lock(Target),
    /// For admins: let a locked link's owner enable it. The link stays disabled
    Unlock(Target),
    /// Delete a link. For 30 days it can be restored, and then it is erased with its stats
    Delete {
        #[command(flatten)]
        link: Target,

        /// Erase the link now, with its stats and history, even if it is already deleted. This cannot be undone
        #[arg(long)]
        permanent: bool,

        /// Do not ask before erasing. Only a terminal is asked
        #[arg(long, short, requires = "permanent")]
        yes: bool,
    },
    /// Bring back a deleted link, with its stats. `list --state deleted` shows those that can be restored
    Restore(LinkSelector),
    /// Show who changed a link, and how
    History(History),
    /// Point a link at an earlier destination
    Revert {
        #[command(flatten)]
        link: Target,

        /// Go back to where the link led before this entry of its history [default: the last change of destination]
        #[arg(long, value_name = "ID")]
        before: Option<i64>,
    },
}

/// The link that a command changes.
#[derive(Args)]
struct Target {
    #[command(flatten)]
    link: LinkSelector,

    /// Fail if the link has changed since `carom links show` printed this ETag
    #[arg(long, value_name = "ETAG")]
    if_match: Option<String>,
}

impl Target {
    async fn request(&self, api: &ApiClient, method: Method) -> anyhow::Result<RequestBuilder> {
        let request = self.link.request(api, method, "").await?;
        Ok(match &self.if_match {
            Some(tag) => request.header(IF_MATCH, format!("\"{}\"", tag.trim_matches('"'))),
            None => request,
        })
    }
}

/// A link and its ETag, without the quotes that a shell would remove.
#[derive(serde::Serialize)]
struct TaggedLink {
    #[serde(flatten)]
    link: Link,
    etag: Option<String>,
}

#[derive(Args)]
struct List {
    /// Find a link by its short URL, or by words. Each word must match the start of a word in the link's code,
    /// destination, title or tags
    #[arg(long, value_name = "WORDS")]
    search: Option<String>,

    /// Only links with this tag
    #[arg(long)]
    tag: Option<String>,

    /// Only links on this domain, which may be `default`
    #[arg(long, value_name = "HOST")]
    domain: Option<String>,

    /// Only links in this state. Deleted links are listed only if you ask for them
    #[arg(long, value_enum)]
    state: Option<LinkState>,

    /// For admins: this owner's links, or everyone's with '*'
    #[arg(long, value_name = "NAME")]
    owner: Option<String>,

    /// The most links to list
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,

    /// Continue an earlier list, from the cursor that it printed
    #[arg(long)]
    cursor: Option<String>,
}

#[derive(Args)]
struct Edit {
    #[command(flatten)]
    link: Target,

    #[command(flatten)]
    change: ChangeArgs,
}

/// What to change in one link, or in many.
#[derive(Args)]
pub struct ChangeArgs {
    /// The new destination
    #[arg(long, visible_alias = "to", value_name = "URL")]
    long_url: Option<String>,

    #[command(flatten)]
    options: EditOptionArgs,

    #[command(flatten)]
    guards: EditGuardArgs,

    /// The new title; '' removes the title
    #[arg(long)]
    title: Option<String>,

    /// Replace the link's tags. Repeat the option for each tag; '' removes them all
    #[arg(long = "tag", value_name = "TAG")]
    tags: Option<Vec<String>>,
}

impl ChangeArgs {
    pub fn change(self) -> anyhow::Result<LinkChange> {
        let Self { long_url, options, guards, title, tags } = self;
        let change = LinkChange {
            long_url,
            title: title.map(Some),
            tags: tags.map(|tags| tags.into_iter().filter(|tag| !tag.is_empty()).collect()),
            ..LinkChange::of_options(options.change()?)
        };
        guards.add_to(change)
    }
}

impl Edit {
    fn change(self) -> anyhow::Result<(Target, LinkChange)> {
        let (link, change) = (self.link, self.change.change()?);
        if change == LinkChange::default() {
            Err(UsageError("say what to change; `carom links edit --help` lists the options".into()).into())
        } else {
            Ok((link, change))
        }
    }
}

impl Links {
    pub async fn run(self) -> anyhow::Result<()> {
        let api = self.connect.client()?;
        let set_disabled = |disabled| Some(LinkChange { disabled: Some(disabled), ..LinkChange::default() });
        let set_locked = |locked| Some(LinkChange { locked: Some(locked), ..LinkChange::default() });
        let (which, change) = match self.action {
            Action::List(list) => return list.run(&api, self.connect.json).await,
            Action::Qr(qr) => return qr.run(&api, self.connect.json).await,
            Action::Route(route) => return route.run(&api, self.connect.json).await,
            Action::History(history) => return history.run(&api, self.connect.json).await,
            Action::Delete { link, permanent: true, yes } => return erase(&api, &link, yes).await,
            Action::Delete { link, .. } => return api.send(link.request(&api, Method::DELETE).await?).await.map(drop),
            Action::Restore(link) => {
                return print_link(&api, link.request(&api, Method::POST, "/restore").await?, self.connect.json).await;
            }
            Action::Revert { link, before } => {
                let long_url = Some(audit::earlier_destination(&api, &link.link, before).await?);
                (link, Some(LinkChange { long_url, ..LinkChange::default() }))
            }
            Action::Show(link) => (Target { link, if_match: None }, None),
            Action::Disable(which) => (which, set_disabled(true)),
            Action::Enable(which) => (which, set_disabled(false)),
            Action::Lock(which) => (which, set_locked(true)),
            Action::Unlock(which) => (which, set_locked(false)),
            Action::Edit(edit) => edit.change().map(|(which, change)| (which, Some(change)))?,
        };
        let request = match change {
            Some(change) => which.request(&api, Method::PATCH).await?.json(&change),
            None => which.request(&api, Method::GET).await?,
        };
        print_link(&api, request, self.connect.json).await
    }
}

async fn erase(api: &ApiClient, target: &Target, is_confirmed: bool) -> anyhow::Result<()> {
    let (request, code) = (target.request(api, Method::DELETE).await?, &target.link.code.0);
    if !is_confirmed && stdin().is_terminal() {
        eprint!("Erasing {code} removes its stats and history, and cannot be undone. Type y to erase it: ");
        let answer = stdin().lines().next().transpose()?.unwrap_or_default();
        ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "nothing was changed");
    }
    api.send(request.query(&[("permanent", true)])).await?;
    eprintln!("Erased {code}. Only an admin can use its code again.");
    Ok(())
}

/// Sends a request whose response is a link.
async fn print_link(api: &ApiClient, request: RequestBuilder, as_json: bool) -> anyhow::Result<()> {
    let response = api.send(request).await?;
    let etag = response.headers().get(ETAG).and_then(|tag| tag.to_str().ok()).map(|tag| tag.replace('"', ""));
    let link = TaggedLink {
        link: response.json().await.context("the server did not answer as Carom does; check --url or CAROM_URL")?,
        etag,
    };
    print_warning(&link.link);
    if as_json { output::json(&link) } else { show(link) }
}

fn show(TaggedLink { link, etag }: TaggedLink) -> anyhow::Result<()> {
    let state = link.advisory.as_ref().map_or(link.state.to_string(), |advisory| format!("{}. {advisory}", link.state));
    let mut facts = vec![
        ("link", link.short_url.clone()),
        ("leads to", link.long_url.clone()),
        ("state", state),
        ("title", output::or_dash(link.title.as_ref())),
        ("tags", output::or_dash(Some(link.tags.join(", ")).filter(|tags| !tags.is_empty()))),
    ];
    if link.locked {
        facts.push(("locked", "by an admin, so only an admin can enable it".into()));
    }
    if link.has_warning_page {
        facts.push(("warning", "visitors get a warning page until an admin has reviewed the link".into()));
    }
    facts.extend(link_options::redirect_facts(&link));
    facts.push(("created", output::time(link.created_at)));
    facts.extend(link_options::schedule_facts(&link));
    facts.extend(guard_facts(&link));
    facts.extend([("clicks", link.click_count.to_string()), ("etag", output::or_dash(etag))]);
    output::facts(&facts)
}

impl List {
    async fn run(self, api: &ApiClient, as_json: bool) -> anyhow::Result<()> {
        let Self { search, tag, domain, state, owner, limit, cursor } = self;
        let (query, mut all) = (
            LinkQuery { search, tag, domain, state, owner, ..LinkQuery::default() },
            LinkPage { links: Vec::new(), next_cursor: cursor },
        );
        loop {
            let wanted = (limit as usize - all.links.len()).min(PAGE_LINKS_MAX.into()) as u16;
            let query = LinkQuery { cursor: all.next_cursor, limit: Some(wanted), ..query.clone() };
            let page: LinkPage = api.call(api.request(Method::GET, "urls").query(&query)).await?;
            all.links.extend(page.links);
            all.next_cursor = page.next_cursor;
            if all.next_cursor.is_none() || all.links.len() >= limit as usize {
                break;
            }
        }
        if as_json {
            return output::json(&all);
        }
        let cut = |text: String| {
            text.char_indices().nth(CELL_CHARS_MAX).map_or(text.clone(), |(end, _)| format!("{}…", &text[..end]))
        };
        let row = |link: Link| {
            let created = link.created_at.timestamp().strftime("%F").to_string();
            [
                link.short_url,
                link.click_count.to_string(),
                if link.locked { format!("{}, locked", link.state) } else { link.state.to_string() },
                created,
                cut(link.long_url),
                output::or_dash(link.title.map(cut)),
            ]
        };
        output::table(["LINK", "CLICKS", "STATE", "CREATED", "LEADS TO", "TITLE"], all.links.into_iter().map(row))?;
        if let Some(cursor) = all.next_cursor {
            eprintln!("There are more: raise --limit, or add --cursor {cursor}");
        }
        Ok(())
    }
}
