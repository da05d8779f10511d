//! The admins' pages: keys, domains and edges.

use maud::{Markup, html};

use super::certificates::{self, RENEW_FIELD};
use super::fields::{Fields, url_with_query};
use super::layout::Page;
use super::merge::{Merge, Setting, original_values};
use super::pager::PAGER;
use super::request::ConsoleRequest;
use super::widgets::{Form, cell, confirm_button, copy_button, status_help, table, url_text};
use super::{domain_files, keys};
use crate::link::RedirectStatus;
use crate::wire::Problem;
use crate::wire::api::{DomainChange, DomainSettings, NewDomain, Target};
use crate::writer::error::{ErrorKind, ServiceError};
use crate::writer::service::auth::Access;
use crate::writer::web::extract::Segment;

const DOMAIN_SETTINGS: [Setting; 6] = [
    ("root_status", "the front page’s status"),
    ("not_found_status", "the status for unknown codes"),
    ("root_url", "the front page’s target"),
    ("not_found_url", "the target of unknown codes"),
    ("keep_path", "keeping the path"),
    ("ignore_case", "ignoring case"),
];

fn domain_as_form(domain: &DomainSettings) -> Fields {
    let tick = |is_on: bool| is_on.then(|| "on".to_owned());
    let number = |status: Option<RedirectStatus>| Some(status.unwrap_or_default().number().to_string());
    Fields::filled([
        ("root_status", number(domain.root_status)),
        ("not_found_status", number(domain.not_found_status)),
        ("root_url", domain.root_url.clone()),
        ("not_found_url", domain.not_found_url.clone()),
        ("keep_path", tick(domain.keep_path)),
        ("ignore_case", tick(domain.ignore_case)),
    ])
}

fn merge_domain(request: &ConsoleRequest, stored: &DomainSettings) -> Merge {
    let mut normalized = request.form.clone();
    let urls = Fields::filled(["root_url", "not_found_url"].map(|name| (name, request.normalized_url(name))));
    normalized.0.extend(urls.0);
    Merge::new(&DOMAIN_SETTINGS, &request.form, &normalized, &domain_as_form(stored))
}

fn target_cell(domain: &DomainSettings, target: Target) -> Markup {
    html! {
        (cell(domain.target(target).map(|url| html! { (url_text(&format!("{url:.200}"))) @if url.len() > 200 { "…" } })))
        @if domain.blocked.contains(&target) { span.badge { "blocked" } }
    }
}

async fn domains_section(request: &ConsoleRequest, form: &Form<'_>) -> Result<Markup, Problem> {
    let page = request.services.domains.list(request.query.get("cursor")).await?;
    let (problem, renewal_problem) =
        if request.form.get(RENEW_FIELD).is_some() { (None, form.problem) } else { (form.problem, None) };
    let certificates = certificates::section(request, renewal_problem).await?;

    let edited = request.query.get("edit").and_then(|host| request.services.domains.cached(host));
    let edited = edited.as_ref();
    let files = edited.map(|domain| domain_files::section(request, domain, problem));
    let problem = problem.filter(|_| domain_files::submitted(request).is_none());
    let is_unsaved = problem.is_some() && request.form.get("subject").is_none();
    let values =
        edited.map(|domain| if is_unsaved { merge_domain(request, domain).values } else { domain_as_form(domain) });
    let form = Form { values: values.as_ref().unwrap_or(form.values), problem };
    let rows = page.domains.iter().map(|domain| {
        let remove =
            confirm_button("Remove", "All its links answer 410 until it is added again.", "remove", &domain.host);
        [
            html! { a href=(url_with_query("", [("edit", Some(domain.host.as_str()))])) { (url_text(&domain.host)) } },
            target_cell(domain, Target::RootUrl),
            target_cell(domain, Target::NotFoundUrl),
            html! { @if domain.host != "default" { (remove) } },
        ]
    });
    Ok(html! {
        form.card method="post" data-keep="domain" {
            h2 { @if let Some(domain) = edited { "Edit " (url_text(&domain.host)) } @else { "Add a domain" } }
            @if let Some(domain) = edited { (original_values(&DOMAIN_SETTINGS, &domain_as_form(domain))) }
            @if edited.is_none() { (form.field("host", "Host", "text", "go.example.com")) }
            div.grid.pairs {
                (form.field("root_url", "Front page goes to", "text", "this console"))
                (form.status_choice("root_status", "Front page’s status"))
                (form.field("not_found_url", "Unknown codes go to", "text", "a 404 page"))
                (form.status_choice("not_found_status", "Unknown codes’ status"))
            }
            (status_help())
            (form.checkbox("keep_path", "Append an unknown code’s path to that URL"))
            (form.checkbox("ignore_case", "Ignore upper and lower case in codes"))
            (form.other_error(&["host", "root_url", "not_found_url"]))
            button { @if edited.is_some() { "Save" } @else { "Add domain" } }
        }
        @if let Some(files) = files { (files) }
        section.card {
            (table(["Host", "Front page", "Unknown codes", ""], rows))
            (PAGER.links(request, page.next_cursor.as_deref()))
        }
        (certificates)
    })
}

async fn edges_section(request: &ConsoleRequest) -> Result<Markup, Problem> {
    let rows = request.services.replication.edges().await?.into_iter().map(|edge| {
        let seen = request.zone.second(edge.seen_at);
        let ([kind, hit_ratio, fetches, evictions], lag) = (edge.usage_cells(), format!("{:.1} s", edge.lag_seconds));
        let [name, state, lag, kind, hit_ratio, fetches, evictions] =
            [edge.name, edge.state.to_string(), lag, kind, hit_ratio, fetches, evictions].map(|text| html! { (text) });
        [name, state, lag, seen, kind, hit_ratio, fetches, evictions]
    });
    let headings = ["Edge", "State", "Lag", "Last seen", "Table", "Hit ratio", "Fetches", "Evictions"];
    Ok(html! { section.card { (table(headings, rows)) } })
}

async fn page(request: &ConsoleRequest, section: &str, form: Form<'_>, new_key: Option<String>) -> Page {
    request.require(Access::Admin)?;
    let (title, content) = match section {
        "keys" => ("Keys", keys::section(request, &form).await?),
        "domains" => ("Domains", domains_section(request, &form).await?),
        "edges" => ("Edges", edges_section(request).await?),
        _ => return Err(Problem::new(404, "there is no such page").into()),
    };
    let content = html! {
        h1 { (title) }
        @if let Some(key) = new_key {
            section.card {
                p.notice role="status" tabindex="-1" autofocus { "Copy this key now. It is shown only this once." }
                div.row { code #key { (key) } (copy_button(&key)) }
            }
        }
        (content)
    };
    Ok(request.page(title, form.problem, content))
}

pub async fn show(Segment(section): Segment, request: ConsoleRequest) -> Page {
    page(&request, &section, Form { values: &request.form, problem: None }, None).await
}

/// The fields of the domain form for which `is_wanted` is true.
fn domain_change(form: &Fields, is_wanted: impl Fn(&str) -> bool) -> Result<DomainChange, Problem> {
    let status = |name: &'static str| -> Result<_, Problem> {
        let status = form.parsed::<i64>(name, "a status")?.map(RedirectStatus::try_from).transpose();
        let status = status.map_err(|cause| Problem::field(name, cause))?;
        Ok(status.filter(|_| is_wanted(name)).map(Some))
    };
    Ok(DomainChange {
        root_url: is_wanted("root_url").then(|| form.text("root_url")),
        not_found_url: is_wanted("not_found_url").then(|| form.text("not_found_url")),
        keep_path: is_wanted("keep_path").then(|| form.get("keep_path").is_some()),
        ignore_case: is_wanted("ignore_case").then(|| form.get("ignore_case").is_some()),
        root_status: status("root_status")?,
        not_found_status: status("not_found_status")?,
        ..DomainChange::default()
    })
}

async fn add_domain(request: &ConsoleRequest) -> Result<(), Problem> {
    let host = request.form.text("host").unwrap_or_default();
    // If the domain was removed before, a field that is left blank, or at the default status, keeps its old value.
    let is_filled = |name: &str| request.form.get(name).is_some_and(|value| value != "302");
    let new = NewDomain::new(host.clone(), domain_change(&request.form, is_filled)?);

    match request.services.domains.add(&request.caller, new).await {
        Err(error) if error.kind == ErrorKind::Conflict => {
            let merge = merge_domain(request, &request.services.domains.read(&host).await?);
            if DOMAIN_SETTINGS.iter().any(|(name, _)| is_filled(name) && merge.is_edited(name)) {
                return Err(error.into());
            }
            // The domain already exists with these settings, as happens when the form is sent twice.
            request.services.domains.wait_until_ready(&host).await;
            Ok(())
        }
        Err(error) => Err(error.into()),
        Ok(_) => Ok(()),
    }
}

async fn edit_domain(request: &ConsoleRequest, host: &str) -> Result<(), Problem> {
    if let Some(file) = domain_files::submitted(request) {
        return domain_files::save(request, host, file).await;
    }

    let merge = merge_domain(request, &request.services.domains.read(host).await?);
    merge.check_conflicts()?;
    if merge.has_edits() {
        let change = domain_change(&merge.values, |name| merge.is_edited(name))?;
        request.services.domains.change(&request.caller, host, change).await?;
    }
    Ok(())
}

/// Removing something that is already gone is no error, so that the form may be sent twice.
fn allow_missing(outcome: Result<(), ServiceError>) -> Result<(), ServiceError> {
    match outcome {
        Err(error) if error.kind == ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}

/// Carries out a submitted form. Returns the new key's secret, if the form created a key.
async fn apply(request: &ConsoleRequest, section: &str) -> Result<Option<String>, Problem> {
    let ConsoleRequest { form, services, caller, .. } = request;
    match (section, form.text("subject")) {
        ("keys", Some(id)) => services.keys.revoke(caller.actor(), &id).await?,
        ("domains", Some(host)) => allow_missing(services.domains.remove(caller, &host).await)?,
        ("keys", None) => return keys::make(request).await.map(Some),
        ("domains", None) => match request.query.get("edit") {
            Some(host) => edit_domain(request, host).await?,
            None => add_domain(request).await?,
        },
        _ => {}
    }
    Ok(None)
}

fn success_message(request: &ConsoleRequest, section: &str) -> &'static str {
    match (section, request.form.get("subject")) {
        ("keys", _) => "The key is revoked.",
        ("domains", Some(_)) => "The domain is removed.",
        ("domains", None) if request.query.get("edit").is_some() => "The domain is saved.",
        ("domains", None) => "The domain is added.",
        _ => "Nothing was changed.",
    }
}

async fn renew_certificate(request: &ConsoleRequest, host: &str) -> Page {
    match request.services.certificates.renew(host).await {
        Ok(_) => Ok(request.done(&certificates::current_url(request), "A new certificate is being ordered.")),
        Err(error) => {
            page(request, "domains", Form { values: &request.form, problem: Some(&error.into()) }, None).await
        }
    }
}

pub async fn change(Segment(section): Segment, request: ConsoleRequest) -> Page {
    request.require(Access::Admin)?;
    if let Some(host) = request.form.get(RENEW_FIELD) {
        return renew_certificate(&request, host).await;
    }

    match apply(&request, &section).await {
        Ok(None) => {
            let same_page = request.url_keeping(request.parts.uri.path(), &[PAGER.cursor, PAGER.trail]);
            Ok(request.done(&same_page, success_message(&request, &section)))
        }
        Ok(key) => page(&request, &section, Form { values: &Fields::default(), problem: None }, key).await,
        Err(problem) => page(&request, &section, Form { values: &request.form, problem: Some(&problem) }, None).await,
    }
}
