//! The part of a link's page that edits its rules, split, prefix and `expired_url`, and tries them on a visitor.

use std::str::FromStr;

use maud::{Markup, html};
use strum::VariantArray;

use super::fields::Fields;
use super::merge::{Merge, Setting, original_values};
use super::request::{ConsoleRequest, LINK_PARAMS};
use super::widgets::{Form, url_text};
use crate::link::{Device, Os, Rule, Variant};
use crate::wire::Problem;
use crate::wire::api::{Link, LinkChange, Route, RouteQuery};

/// The value of the form's button.
pub const ACTION: &str = "save-rules";
const SETTINGS: [Setting; 4] = [
    ("rules", "the list of rules"),
    ("split", "the split"),
    ("forward_path", "passing the path on"),
    ("expired_url", "the destination after the expiry"),
];
const CONDITIONS: [&str; 4] = ["os", "device", "country", "language"];

fn lines(items: &[impl ToString]) -> Option<String> {
    Some(Vec::from_iter(items.iter().map(ToString::to_string)).join("\n"))
}

fn as_form(link: &Link) -> Fields {
    Fields::filled([
        ("rules", lines(&link.rules)),
        ("split", lines(&link.split)),
        ("forward_path", link.forward_path.then(|| "on".into())),
        ("expired_url", link.expired_url.clone()),
    ])
}

fn merge(request: &ConsoleRequest, link: &Link) -> Merge {
    // A browser ends each line of a text area with CR LF.
    let mut sent = request.form.clone();
    sent.0.values_mut().for_each(|value| value.retain(|c| c != '\r'));

    // The new rule goes at the end. Its form may be sent twice, and the text then equals what is stored.
    let mut new_rule = String::new();
    for name in CONDITIONS {
        if let Some(values) = sent.list(&format!("new_{name}")) {
            new_rule += &format!("{name}={} ", values.join(","));
        }
    }
    if !new_rule.is_empty() || sent.get("new_url").is_some() {
        let url = request.normalized_url("new_url").unwrap_or_default();
        let rules = format!("{}\n{new_rule}{url}", sent.get("rules").unwrap_or_default());
        sent.0.insert("rules".into(), rules);
    }

    let mut normalized = sent.clone();
    let rewritten = Fields::filled([
        ("rules", parse_lines::<Rule>(&sent, "rules").ok().and_then(|rules| lines(&rules))),
        ("split", parse_lines::<Variant>(&sent, "split").ok().and_then(|split| lines(&split))),
        ("expired_url", request.normalized_url("expired_url")),
    ]);
    normalized.0.extend(rewritten.0);
    Merge::new(&SETTINGS, &sent, &normalized, &as_form(link))
}

fn parse_lines<T: FromStr<Err = String>>(form: &Fields, name: &str) -> Result<Vec<T>, Problem> {
    let mut items = Vec::new();
    for (number, line) in (1..).zip(form.get(name).unwrap_or_default().lines()) {
        if !line.trim().is_empty() {
            items.push(line.parse().map_err(|cause| Problem::field(name, format!("line {number}: {cause}")))?);
        }
    }
    Ok(items)
}

/// What the form changes, if anything.
pub fn edits(request: &ConsoleRequest, link: &Link) -> Result<Option<LinkChange>, Problem> {
    let merge = merge(request, link);
    merge.check_conflicts()?;

    let form = &merge.values;
    let change = LinkChange {
        rules: merge.is_edited("rules").then(|| parse_lines(form, "rules")).transpose()?,
        split: merge.is_edited("split").then(|| parse_lines(form, "split")).transpose()?,
        forward_path: merge.is_edited("forward_path").then(|| form.get("forward_path").is_some()),
        expired_url: merge.is_edited("expired_url").then(|| form.text("expired_url")),
        ..LinkChange::default()
    };
    Ok(merge.has_edits().then_some(change))
}

/// The fields for a system, a device, a country and a language. Their names begin with `prefix`.
fn condition_fields(form: &Form, prefix: &str) -> Markup {
    let choice = |name: &str, label: &str, options: Vec<String>| {
        let options = Vec::from_iter([""].into_iter().chain(options.iter().map(String::as_str)));
        form.choice(&format!("{prefix}_{name}"), label, &options)
    };
    html! {
        (choice("os", "System", Os::VARIANTS.iter().map(Os::to_string).collect()))
        (choice("device", "Device", Device::VARIANTS.iter().map(Device::to_string).collect()))
        (form.field(&format!("{prefix}_country"), "Country", "text", "DE"))
        (form.field(&format!("{prefix}_language"), "Language", "text", "de"))
    }
}

/// `problem` is what was wrong with this card's form.
pub fn card(request: &ConsoleRequest, link: &Link, problem: Option<&Problem>) -> Markup {
    let stored = as_form(link);
    let unsaved = problem.map(|_| merge(request, link).values);
    let form = Form { values: unsaved.as_ref().unwrap_or(&stored), problem };
    html! {
        section.card #routing {
            h2 { "Rules" }
            form method="post" data-keep="rules" {
                (original_values(&SETTINGS, &stored))
                (form.text_area("rules", "Rules, one to a line", "os=ios https://apps.example/ios"))
                p.muted {
                    "The first rule whose conditions all match gives the destination. The conditions are "
                    code { "os=ios,android" } ", " code { "device=phone" } ", " code { "country=DE,AT" } ", "
                    code { "language=de" } " and " code { "query.page=faq" } "."
                }
                details {
                    summary { "Add a rule" }
                    div.grid { (condition_fields(&form, "new")) (form.field("new_url", "Leads to", "text", "https://")) }
                }
                (form.text_area("split", "Split everyone else, by weight", "80 https://example.com/a\n20 https://example.com/b"))
                (form.field("expired_url", "Once the link has expired, lead to", "text", ""))
                (form.checkbox("forward_path", "Also answer the paths below this link, and add them to the destination"))
                (form.other_error(&["rules", "split", "expired_url"]))
                button name="action" value=(ACTION) { "Save rules" }
            }
        }
    }
}

fn visitor(query: &Fields) -> Result<RouteQuery, Problem> {
    Ok(RouteQuery {
        domain: query.text("domain"),
        user_agent: query.text("try_user_agent"),
        os: query.parsed("try_os", "a system from the list")?,
        device: query.parsed("try_device", "a device from the list")?,
        country: query.parsed("try_country", "a country's two-letter code, such as DE")?,
        language: query.text("try_language"),
        query: query.text("try_query"),
        path: query.text("try_path"),
    })
}

async fn try_visitor(request: &ConsoleRequest, link: &Link) -> Result<Route, Problem> {
    Ok(request.services.links.route(&request.caller, &link.short_code, &visitor(&request.query)?).await?)
}

/// The card that tries a visitor. It is empty if every visitor goes to the same place.
pub async fn trial_card(request: &ConsoleRequest, link: &Link) -> Markup {
    if link.rules.is_empty() && link.split.is_empty() && !link.forward_path && link.expired_url.is_none() {
        return html! {};
    }
    let route = if request.query.get("try").is_some() { Some(try_visitor(request, link).await) } else { None };
    html! { section.card #trial { (trial(request, link, route)) } }
}

fn trial(request: &ConsoleRequest, link: &Link, route: Option<Result<Route, Problem>>) -> Markup {
    let form = Form { values: &request.query, problem: route.as_ref().and_then(|route| route.as_ref().err()) };
    html! {
        h2 { "Try a visitor" }
        form method="get" action="/-/link#trial" {
            @for name in LINK_PARAMS {
                @if let Some(value) = request.query.get(name) { input type="hidden" name=(name) value=(value); }
            }
            div.grid {
                (condition_fields(&form, "try"))
                (form.field("try_query", "Query", "text", "page=faq"))
                @if link.forward_path { (form.field("try_path", "Path below the link", "text", "/a/b")) }
            }
            (form.field("try_user_agent", "User agent, in place of a system and a device", "text", ""))
            (form.other_error(&["try_country"]))
            button.quiet name="try" value="1" { "Try" }
        }
        @if let Some(Ok(route)) = &route { (outcome(route)) }
    }
}

fn outcome(route: &Route) -> Markup {
    html! {
        div.notice role="status" {
            p {
                @if let Some(code) = &route.answered_by { "The link " code { (code) } " answers this path. " }
                @if let Some(number) = route.rule { "Rule " (number) " matches. " }
                @match route.status {
                    200 => { "The visitor is first asked for the password." }
                    404 => { "The visit is answered as an unknown code is." }
                    410 => { "The visitor gets 410 Gone." }
                    status => { "The visitor gets a " (status) " redirect." }
                }
            }
            @for destination in &route.destinations {
                p.destination {
                    "→ " (url_text(&destination.url))
                    @if route.destinations.len() > 1 { (format!(" ({:.0}%)", destination.share * 100.0)) }
                }
            }
        }
    }
}
