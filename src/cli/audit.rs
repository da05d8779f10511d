//! `carom audit`, and a link's history.

use anyhow::{Context, ensure};
use clap::Args;
use reqwest::Method;

use super::arguments::LinkSelector;
use super::connect::ConnectArgs;
use super::output;
use crate::client::ApiClient;
use crate::wire::api::{
    AuditAction, AuditEntry, AuditPage, AuditQuery, AuditSubject, FieldChange, PAGE_ENTRIES_MAX, has_hidden_credentials,
};

#[derive(Args)]
#[command(after_help = "Examples:
  carom audit --action deleted
  carom audit --subject key
  carom audit --code sale")]
pub struct Audit {
    /// Only the history of the link with this code
    #[arg(long)]
    code: Option<String>,

    /// Only links on this domain, which may be `default`
    #[arg(long, value_name = "HOST")]
    domain: Option<String>,

    /// Only changes to this kind of thing
    #[arg(long, value_enum)]
    subject: Option<AuditSubject>,

    /// Only this kind of change
    #[arg(long, value_enum)]
    action: Option<AuditAction>,

    /// Only the changes that were made with the key that has this ID
    #[arg(long, value_name = "ID")]
    by_key: Option<i64>,

    /// For admins: only this owner's links
    #[arg(long, value_name = "NAME")]
    owner: Option<String>,

    #[command(flatten)]
    paging: AuditPaging,

    #[command(flatten)]
    connect: ConnectArgs,
}

#[derive(Args)]
pub struct History {
    #[command(flatten)]
    link: LinkSelector,

    #[command(flatten)]
    paging: AuditPaging,
}

#[derive(Args)]
struct AuditPaging {
    /// The most entries to list
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,

    /// Continue an earlier list, from the cursor that it printed
    #[arg(long)]
    cursor: Option<String>,
}

impl Audit {
    pub async fn run(self) -> anyhow::Result<()> {
        let Self { code, domain, subject, action, by_key: key, owner, paging, connect } = self;
        let query = AuditQuery { code, domain, subject, action, key, owner, ..AuditQuery::default() };
        paging.print(&connect.client()?, query, connect.json).await
    }
}

impl History {
    pub async fn run(self, api: &ApiClient, as_json: bool) -> anyhow::Result<()> {
        self.paging.print(api, query_for(api, &self.link).await?, as_json).await
    }
}

async fn query_for(api: &ApiClient, link: &LinkSelector) -> anyhow::Result<AuditQuery> {
    let domain = link.domain_for(api, &Method::GET).await?;
    Ok(AuditQuery { code: Some(link.code.0.to_string()), domain, ..AuditQuery::default() })
}

async fn read_page(api: &ApiClient, query: &AuditQuery) -> anyhow::Result<AuditPage> {
    api.call(api.request(Method::GET, "audit").query(query)).await
}

impl AuditPaging {
    async fn print(self, api: &ApiClient, query: AuditQuery, as_json: bool) -> anyhow::Result<()> {
        let (limit, mut all) = (self.limit as usize, AuditPage { entries: Vec::new(), next_cursor: self.cursor });
        loop {
            let wanted = (limit - all.entries.len()).min(PAGE_ENTRIES_MAX.into()) as u16;
            let query = AuditQuery { cursor: all.next_cursor, limit: Some(wanted), ..query.clone() };
            let page = read_page(api, &query).await?;
            all.entries.extend(page.entries);
            all.next_cursor = page.next_cursor;
            if all.next_cursor.is_none() || all.entries.len() >= limit {
                break;
            }
        }
        if as_json {
            return output::json(&all);
        }

        output::table(["ID", "TIME", "WHO", "ACTION", "WHAT", "CHANGES"], all.entries.iter().map(row))?;
        if let Some(cursor) = all.next_cursor {
            eprintln!("There are more: raise --limit, or add --cursor {cursor}");
        }
        Ok(())
    }
}

fn row(entry: &AuditEntry) -> [String; 6] {
    let describe = |FieldChange { field, before, after }| {
        format!("{field}: {}", Vec::from_iter(before.into_iter().chain(after)).join(" -> "))
    };
    let changes = Vec::from_iter(entry.changes().into_iter().map(describe)).join("; ");
    [
        entry.id.to_string(),
        output::time(entry.time),
        entry.actor.to_string(),
        entry.action.to_string(),
        format!("{} {}", entry.subject, entry.name),
        changes,
    ]
    // A domain's pages have line breaks.
    .map(|cell| cell.replace(char::is_control, " "))
}

/// Where the link led before the entry with this id, or else before its last change of destination.
pub async fn earlier_destination(api: &ApiClient, link: &LinkSelector, id: Option<i64>) -> anyhow::Result<String> {
    let mut query = AuditQuery { action: Some(AuditAction::Updated), ..query_for(api, link).await? };
    query.cursor = id.map(|id| id.saturating_add(1).to_string());
    let url = loop {
        let page = read_page(api, &query).await?;
        if let Some(id) = id {
            let url = page.entries.iter().find(|entry| entry.id == id).and_then(AuditEntry::earlier_destination);
            break url.with_context(|| format!("entry {id} is not a change of this link's destination"))?.to_owned();
        }
        if let Some(url) = page.entries.iter().find_map(AuditEntry::earlier_destination) {
            break url.to_owned();
        }
        query.cursor = Some(page.next_cursor.context("the link's history has no earlier destination")?);
    };
    ensure!(
        !has_hidden_credentials(&url),
        "the history does not keep the user name and password of {url}; set it with `carom links edit --long-url`"
    );
    Ok(url)
}
