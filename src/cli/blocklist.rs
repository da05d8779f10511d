//! `carom blocklist`.

use clap::{Args, Subcommand};
use reqwest::Method;

use super::connect::ConnectArgs;
use super::output::{self, or_dash};
use crate::client::ApiClient;
use crate::wire::api;
use crate::wire::api::{Block, BlockReach, NewBlock, ThreatFeed, WhichBlock};

#[derive(Args)]
#[command(after_help = "Examples:
  carom blocklist add phish.example --dry-run
  carom blocklist add phish.example --reason 'reported by a bank'
  carom blocklist add https://files.example/invoice.exe")]
pub struct Blocklist {
    #[command(subcommand)]
    action: Option<Action>,

    #[command(flatten)]
    connect: ConnectArgs,
}

#[derive(Subcommand)]
enum Action {
    /// List the entries that admins added, the URLs that Safe Browsing flagged, and the threat feeds
    List,
    /// Block a host or URL: new links to it are refused, and existing links to it answer 410
    Add {
        /// A host (its subdomains are blocked too), or a URL (also blocked with extra query parameters)
        entry: String,

        /// A note for other admins
        #[arg(long)]
        reason: Option<String>,

        /// Only show what the entry covers, and how many links
        #[arg(long)]
        dry_run: bool,
    },
    /// Remove an entry. Its links work again, unless another entry also blocks them
    Remove {
        /// The host or URL, as `carom blocklist list` shows it
        entry: String,
    },
}

pub async fn print_reach(api: &ApiClient, entry: String, as_json: bool) -> anyhow::Result<()> {
    let reach: BlockReach =
        api.fetch(Method::POST, "blocklist", &NewBlock { entry, reason: None, dry_run: true }).await?;
    if as_json {
        return output::json(&reach);
    }
    output::line(format_args!("{}\n{}\nNothing was blocked.", reach.covers, reach.count_in_words()))
}

impl Blocklist {
    pub async fn run(self) -> anyhow::Result<()> {
        let api = self.connect.client()?;
        match self.action.unwrap_or(Action::List) {
            Action::Remove { entry } => {
                api.send(api.request(Method::DELETE, "blocklist").query(&WhichBlock { entry })).await.map(drop)
            }
            Action::Add { entry, dry_run: true, .. } => print_reach(&api, entry, self.connect.json).await,
            Action::Add { entry, reason, dry_run } => {
                let block: Block = api.fetch(Method::POST, "blocklist", &NewBlock { entry, reason, dry_run }).await?;
                if self.connect.json { output::json(&block) } else { output::line(block.entry) }
            }
            Action::List => {
                let list: api::Blocklist = api.get("blocklist").await?;
                if self.connect.json {
                    return output::json(&list);
                }
                output::table(
                    ["ENTRY", "ADDED", "REASON"],
                    list.entries
                        .into_iter()
                        .map(|block| [block.entry, output::time(block.created_at), or_dash(block.reason)]),
                )?;
                if list.feeds.is_empty() {
                    return Ok(());
                }
                let row = |feed: ThreatFeed| {
                    [
                        feed.name,
                        feed.entries.to_string(),
                        or_dash(feed.loaded_at.map(output::time)),
                        or_dash(feed.error),
                    ]
                };
                output::line("")?;
                output::table(["FEED", "ENTRIES", "LOADED", "ERROR"], list.feeds.into_iter().map(row))
            }
        }
    }
}
