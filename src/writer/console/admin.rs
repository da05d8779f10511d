//! The admins' pages: keys, domains, the blocklist and edges.

use axum::response::{IntoResponse, Redirect};
use maud::{Markup, html};

use super::Page;
use super::frame::{Form, confirmed, copy_button, day, empty, number};
use super::visit::{Fields, Visit, address};
use crate::protocol::Problem;
use crate::protocol::api::{DomainChange, DomainSettings, NewBlock, NewKey, Role, WhichBlock};
use crate::writer::api::callers::Admin;
use crate::writer::api::extract::{Body, Query, Segment};
use crate::writer::api::{blocklist, domains, keys};

fn table<const COLUMNS: usize>(headings: [&str; COLUMNS], rows: impl Iterator<Item = [Markup; COLUMNS]>) -> Markup {
    html! {
        table {
            thead { tr { @for heading in headings { th { (heading) } } } }
            tbody { @for row in rows { tr { @for (cell, heading) in row.into_iter().zip(headings) { td data-label=(heading) { (cell) } } } } }
        }
    }
}

fn cell(value: Option<impl maud::Render>) -> Markup {
    value.map_or_else(|| html! { span.muted { "–" } }, |value| value.render())
}

async fn keys_section(visit: &Visit, form: &Form<'_>) -> Result<Markup, Problem> {
    let rows = visit.writer.store.keys(None).await?.into_iter().map(|key| {
        let revoke = confirmed("Revoke", "It stops working, and its sessions end.", "remove", &key.id.to_string());
        [
            html! { (key.owner) span.muted { " #" (key.id) } },
            html! { (key.role) },
            cell(key.quota.map(|quota| format!("{} of {quota}", key.quota_used))),
            cell(key.domains.map(|hosts| hosts.join(", "))),
            html! { (day(key.created_at)) },
            key.revoked_at.map_or(revoke, |_| html! { span.badge { "revoked" } }),
        ]
    });
    Ok(html! {
        form.card method="post" {
            h2 { "Make a key" }
            div.grid {
                (form.choice("role", "Role", &["user", "admin", "edge"]))
                (form.field("owner", "Owner", "text", "a new user"))
                (form.field("rate", "Links a minute", "number", "the default"))
                (form.field("quota", "Quota", "number", "none"))
                (form.field("domains", "Domains", "text", "all"))
            }
            (form.other_error(&["owner", "rate", "quota", "domains"]))
            button { "Make key" }
        }
        section.card { (table(["Owner", "Role", "Quota", "Domains", "Made", ""], rows)) }
    })
}

fn domain_as_form(domain: &DomainSettings) -> Fields {
    let tick = |is_on: bool| is_on.then(|| "on".to_owned());
    Fields::filled([
        ("root_url", domain.root_url.clone()),
        ("not_found_url", domain.not_found_url.clone()),
        ("keep_path", tick(domain.keep_path)),
        ("ignore_case", tick(domain.ignore_case)),
    ])
}

async fn domains_section(visit: &Visit, form: &Form<'_>, admin: Admin) -> Result<Markup, Problem> {
    let all = domains::list(visit.state(), admin).await?.0.domains;
    let edited = all.iter().find(|domain| Some(domain.host.as_str()) == visit.query.get("edit"));
    let stored = edited.filter(|_| form.problem.is_none()).map(domain_as_form);
    let form = Form { values: stored.as_ref().unwrap_or(form.values), problem: form.problem };
    let rows = all.iter().map(|domain| {
        let remove = confirmed("Remove", "All its links answer 410 until it is added again.", "remove", &domain.host);
        [
            html! { a href=(address("", [("edit", Some(domain.host.as_str()))])) { (domain.host) } },
            cell(domain.root_url.as_ref()),
            cell(domain.not_found_url.as_ref()),
            html! { @if domain.host != "default" { (remove) } },
        ]
    });
    Ok(html! {
        form.card method="post" {
            h2 { @if let Some(domain) = edited { "Edit " (domain.host) } @else { "Add a domain" } }
            div.grid {
                @if edited.is_none() { (form.field("host", "Host", "text", "go.example.com")) }
                (form.field("root_url", "Front page goes to", "text", "this console"))
                (form.field("not_found_url", "Unknown codes go to", "text", "a 404 page"))
            }
            (form.checkbox("keep_path", "Keep an unknown code’s path"))
            (form.checkbox("ignore_case", "Retry a miss in lower case"))
            (form.other_error(&["host", "root_url", "not_found_url"]))
            button { @if edited.is_some() { "Save" } @else { "Add domain" } }
        }
        section.card { (table(["Host", "Front page", "Unknown codes", ""], rows)) }
    })
}

async fn blocklist_section(visit: &Visit, form: &Form<'_>) -> Result<Markup, Problem> {
    let list = visit.writer.store.blocklist().await?;
    let entries = list.entries.iter().map(|block| {
        let remove = confirmed("Unblock", "Links that lead there will work again.", "remove", &block.entry);
        [html! { (block.entry) }, cell(block.reason.as_ref()), html! { (day(block.created_at)) }, remove]
    });
    let feeds = list.feeds.iter().map(|feed| {
        [
            html! { (feed.name) },
            html! { (number(feed.entries)) },
            cell(feed.loaded_at.map(day)),
            cell(feed.error.as_ref()),
        ]
    });
    Ok(html! {
        form.card method="post" {
            h2 { "Block a host or URL" }
            div.grid { (form.field("entry", "Host or URL", "text", "phish.example")) (form.field("reason", "Reason", "text", "")) }
            (form.other_error(&["entry", "reason"]))
            button { "Block" }
        }
        section.card {
            @if list.entries.is_empty() { (empty("Nothing is blocked by hand", "A block refuses new links, and stops existing ones.")) }
            @else { (table(["Entry", "Reason", "Added", ""], entries)) }
        }
        @if !list.feeds.is_empty() { section.card { (table(["Threat feed", "Entries", "Loaded", "Error"], feeds)) } }
    })
}

async fn edges_section(visit: &Visit) -> Result<Markup, Problem> {
    let rows = visit.writer.store.edges().await?.into_iter().map(|edge| {
        let seen = edge.seen_at.timestamp().strftime("%-d %b, %H:%M:%S UTC").to_string();
        [edge.name, edge.state.to_string(), format!("{:.1} s", edge.lag_seconds), seen].map(|text| html! { (text) })
    });
    Ok(html! { section.card { (table(["Edge", "State", "Lag", "Last seen"], rows)) } })
}

async fn page(visit: &Visit, section: &str, form: Form<'_>, new_key: Option<String>) -> Page {
    let admin = visit.admit(Admin::admit)?;
    let (title, content) = match section {
        "keys" => ("Keys", keys_section(visit, &form).await?),
        "domains" => ("Domains", domains_section(visit, &form, admin).await?),
        "blocklist" => ("Blocklist", blocklist_section(visit, &form).await?),
        "edges" => ("Edges", edges_section(visit).await?),
        _ => return Err(Problem::new(404, "there is no such page").into()),
    };
    let content = html! {
        h1 { (title) }
        @if let Some(key) = new_key {
            section.card { p.notice { "Copy this key now. It is shown only this once." } div.row { code #key { (key) } (copy_button(&key)) } }
        }
        (content)
    };
    Ok(visit.page(title, form.problem, content))
}

pub async fn show(Segment(section): Segment, visit: Visit) -> Page {
    page(&visit, &section, Form { values: &visit.form, problem: None }, None).await
}

/// Gives the key, if it makes one.
async fn apply(visit: &Visit, section: &str, admin: Admin) -> Result<Option<String>, Problem> {
    let (form, writer) = (&visit.form, visit.state());
    match (section, form.text("subject")) {
        ("keys", Some(id)) => drop(keys::revoke(writer, admin, Segment(id)).await?),
        ("domains", Some(host)) => drop(domains::remove(writer, admin, Segment(host)).await?),
        ("blocklist", Some(entry)) => drop(blocklist::remove(writer, admin, Query(WhichBlock { entry })).await?),
        ("keys", None) => {
            let new = NewKey {
                role: form.parsed("role", "a role")?.unwrap_or(Role::User),
                owner: form.text("owner"),
                rate: form.parsed("rate", "a whole number")?,
                quota: form.parsed("quota", "a whole number")?,
                domains: form.list("domains"),
            };
            return Ok(keys::create(writer, admin, Body(new)).await?.1.0.key);
        }
        ("domains", None) => {
            let change = DomainChange {
                root_url: Some(form.text("root_url")),
                not_found_url: Some(form.text("not_found_url")),
                keep_path: Some(form.get("keep_path").is_some()),
                ignore_case: Some(form.get("ignore_case").is_some()),
                robots_txt: None,
            };
            let blank = DomainSettings { host: form.text("host").unwrap_or_default(), ..DomainSettings::default() };
            match visit.query.get("edit") {
                Some(host) => writer.change_domain(&admin.0, host, change).await?,
                None => writer.add_domain(&admin.0, change.apply(blank)).await?,
            };
        }
        ("blocklist", None) => {
            let new = NewBlock { entry: form.text("entry").unwrap_or_default(), reason: form.text("reason") };
            drop(blocklist::add(writer, admin, Body(new)).await?);
        }
        _ => {}
    }
    Ok(None)
}

pub async fn change(Segment(section): Segment, visit: Visit) -> Page {
    match apply(&visit, &section, visit.admit(Admin::admit)?).await {
        Ok(None) => Ok(Redirect::to(visit.parts.uri.path()).into_response()),
        Ok(key) => page(&visit, &section, Form { values: &Fields::default(), problem: None }, key).await,
        Err(problem) => page(&visit, &section, Form { values: &visit.form, problem: Some(&problem) }, None).await,
    }
}
