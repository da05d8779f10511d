//! The part of the YOURLS API that its clients use, on top of the same rules as our own.

use axum::http::StatusCode;
use axum::http::header::{CONTENT_TYPE, RETRY_AFTER};
use axum::http::request::Parts;
use axum::response::{AppendHeaders, IntoResponse, Response};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::link::{Host, labels};
use crate::wire::Problem;
use crate::wire::api::{Link, NewLink, PAGE_BYTES_MAX, PAGE_LINKS_MAX};
use crate::writer::error::{ErrorKind, ServiceError};
use crate::writer::service::auth::{Access, Caller};
use crate::writer::service::links::IfMatch;
use crate::writer::store::Ranking;
use crate::writer::web::extract::RawBody;
use crate::writer::web::form::{Parameters, parameters};
use crate::writer::web::state::{App, State};

/// The release of YOURLS whose responses these imitate, and the version of its schema. Clients check both at set-up.
const YOURLS_VERSION: &str = "1.10.4";
const YOURLS_DB_VERSION: &str = "507";
/// Enough for everything in a `stats` response except its links.
const STATS_FRAME_BYTES: usize = 512;

/// An error, with the code by which YOURLS reports it.
struct Failure {
    code: &'static str,
    problem: Problem,
}

impl From<ServiceError> for Failure {
    fn from(error: ServiceError) -> Self {
        let code = match error.kind {
            ErrorKind::Conflict => "error:keyword",
            ErrorKind::RedirectLoop => "error:noloop",
            ErrorKind::InvalidField("long_url") => "error:nourl",
            _ => "error:other",
        };
        Self { code, problem: error.into() }
    }
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Self { code: "error:other", problem }
    }
}

#[derive(Serialize)]
struct Reply {
    #[serde(flatten)]
    fields: Value,
    /// Kept out of `fields`, which are sorted by name and would put `link_10` before `link_2`.
    #[serde(skip_serializing_if = "Vec::is_empty", serialize_with = "as_object")]
    links: Vec<(String, Value)>,
    /// The whole response under `format=simple`.
    #[serde(skip)]
    simple: String,
}

fn as_object<S: Serializer>(links: &[(String, Value)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(links.iter().map(|(name, link)| (name, link)))
}

impl Reply {
    fn new(fields: Value, simple: String) -> Self {
        Self { fields, links: Vec::new(), simple }
    }

    fn to_xml(&self) -> String {
        let mut content = xml_content(&self.fields);
        if !self.links.is_empty() {
            let links: String = self.links.iter().map(|(name, link)| xml(name, link)).collect();
            content += &format!("<links>{links}</links>");
        }
        format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<root>{content}</root>")
    }
}

pub async fn handle(app: State, parts: Parts, RawBody(body): RawBody) -> Result<Response, Problem> {
    if !app.has_yourls_api {
        return Err(Problem::new(404, "the YOURLS API is off; the operator can turn it on with --yourls-api"));
    }
    let given =
        parameters(&parts, body).await.map_err(|error| Problem::new(400, format!("the form is malformed: {error}")))?;
    let format = given.get("format").map_or("xml", String::as_str);
    let (status, wait, reply) = match run_action(&app, &parts, &given).await {
        Ok(reply) => (200, None, reply),
        Err(Failure { code, problem: Problem { status, detail, retry_after_seconds, .. } }) => {
            // YOURLS says 403 for a missing key, and 400 for a taken keyword.
            let status = match status {
                401 => 403,
                409 => 400,
                other => other,
            };
            let message = format!("Error: {detail}");
            let number = status.to_string();
            let fields =
                json!({"status": "fail", "code": code, "message": message, "errorCode": number, "statusCode": number});
            (status, retry_after_seconds, Reply::new(fields, message))
        }
    };
    let (kind, text) = match format {
        "json" => ("application/json", serde_json::to_string(&reply).expect("a reply is plain data")),
        "simple" => ("text/plain; charset=utf-8", reply.simple),
        _ => ("application/xml", reply.to_xml()),
    };
    let status = StatusCode::from_u16(status).expect("a problem has a status");
    Ok((status, [(CONTENT_TYPE, kind)], AppendHeaders(wait.map(|seconds| (RETRY_AFTER, seconds))), text)
        .into_response())
}

async fn run_action(app: &App, parts: &Parts, given: &Parameters) -> Result<Reply, Failure> {
    let get = |name: &str| given.get(name).map(String::as_str);
    if get("timestamp").is_some() || get("signature").is_none() && get("username").is_some() {
        return Err(Problem::new(
            403,
            "send a Carom key as `signature`; passwords and time-limited signatures are not supported",
        )
        .into());
    }
    let caller = app.authenticator.identify(parts, get("signature")).await?;
    let access = if get("action") == Some("shorturl") { Access::Creator } else { Access::Reader };
    if app.services.access.check(&caller, access).is_err() {
        return Err(Problem::new(403, "send an admin or user key as `signature`").into());
    }
    // YOURLS clients have no setting for the domain, so the host that they call picks it, unless the key has only one.
    let has_one_domain = caller.domains().is_some_and(|all| all.len() == 1);
    let request_host = caller.origin.request_host.as_ref().filter(|_| !has_one_domain);
    let request_host = request_host.and_then(|url| Host::of(url.url()));
    match get("action") {
        Some("shorturl") => {
            let (custom_alias, title) = (get("keyword").map(Into::into), get("title").and_then(labels::sanitize_title));
            let new = NewLink {
                long_url: get("url").unwrap_or_default().into(),
                domain: registered(app, request_host),
                custom_alias,
                title,
                reuse: Some(true),
                ..NewLink::default()
            };
            let link = app.services.creator.create_one(&caller, new, None).await?;
            let (message, link_fields) = (format!("{} added to database", link.long_url), link_fields(&link));
            Ok(Reply::new(
                json!({"status": "success", "statusCode": "200", "message": message, "title": link_fields["title"], "shorturl": link.short_url, "url": link_fields}),
                link.short_url,
            ))
        }
        Some("expand") => {
            let link = find(app, &caller, request_host, get("shorturl")).await?;
            let Link { short_code, short_url, long_url, title, .. } = link;
            Ok(Reply::new(
                json!({"statusCode": "200", "message": "success", "keyword": short_code, "shorturl": short_url, "longurl": long_url, "title": title}),
                long_url,
            ))
        }
        Some("url-stats") => {
            let link = find(app, &caller, request_host, get("shorturl")).await?;
            Ok(Reply::new(
                json!({"statusCode": "200", "message": "success", "link": link_fields(&link)}),
                link.click_count.to_string(),
            ))
        }
        Some(action @ ("db-stats" | "stats")) => {
            let (links, clicks) = app.services.stats.totals(&caller).await?;
            let totals = json!({"total_links": links, "total_clicks": clicks});
            let fields = json!({"statusCode": "200", "message": "success", action: totals});
            let mut reply = Reply::new(fields, format!("{links} {clicks}"));
            if action == "stats" {
                reply.links = ranked_links(app, &caller, given).await?;
            }
            Ok(reply)
        }
        Some("version") => {
            let mut fields = json!({"version": YOURLS_VERSION});
            if get("db") == Some("1") {
                fields["db_version"] = YOURLS_DB_VERSION.into();
            }
            Ok(Reply::new(fields, YOURLS_VERSION.into()))
        }
        _ => {
            Err(Problem::field("action", "the action must be shorturl, expand, url-stats, stats, db-stats or version")
                .into())
        }
    }
}

/// The `links` of `action=stats`. As in YOURLS, there are none without a `limit`, and an unknown `filter` is `top`.
async fn ranked_links(app: &App, caller: &Caller, given: &Parameters) -> Result<Vec<(String, Value)>, ServiceError> {
    let number = |name: &str| given.get(name).and_then(|text| text.parse::<i64>().ok()).unwrap_or(0).max(0);
    let limit = number("limit").min(PAGE_LINKS_MAX.into());
    if limit == 0 {
        return Ok(Vec::new());
    }
    let ranking = match given.get("filter").map(String::as_str) {
        Some("bottom") => Ranking::LeastClicked,
        Some("last") => Ranking::Newest,
        Some("rand" | "random") => Ranking::Random,
        _ => Ranking::MostClicked,
    };
    let ranked = app.services.search.ranked(caller, ranking, number("start"), limit).await?;

    let (mut links, mut bytes) = (Vec::new(), STATS_FRAME_BYTES);
    for link in ranked {
        let (name, link) = (format!("link_{}", links.len() + 1), link_fields(&link));
        bytes += xml(&name, &link).len().max(json!({&name: link}).to_string().len());
        if bytes > PAGE_BYTES_MAX {
            break;
        }
        links.push((name, link));
    }
    Ok(links)
}

fn registered(app: &App, host: Option<Host>) -> Option<String> {
    host.filter(|host| app.services.domains.has_host(host)).map(|host| host.to_string())
}

/// `name` is a code or a whole short URL.
async fn find(
    app: &App,
    caller: &Caller,
    request_host: Option<Host>,
    name: Option<&str>,
) -> Result<Link, ServiceError> {
    let (host, code) = crate::link::split_short_url(
        name.ok_or_else(|| ServiceError::field("shorturl", "this parameter is missing; give a code or a short URL"))?,
    );
    let domain = registered(app, host.or(request_host));
    let (link, _) = app.services.links.read(caller, domain.as_deref(), &code, &IfMatch::Any).await?;
    Ok(link)
}

fn link_fields(link: &Link) -> Value {
    let (date, title) =
        (link.created_at.timestamp().strftime("%F %T").to_string(), link.title.as_ref().unwrap_or(&link.long_url));
    json!({"keyword": link.short_code, "shorturl": link.short_url, "url": link.long_url, "title": title, "date": date, "timestamp": date, "ip": "", "clicks": link.click_count})
}

fn xml(name: &str, value: &Value) -> String {
    format!("<{name}>{}</{name}>", xml_content(value))
}

fn xml_content(value: &Value) -> String {
    match value {
        Value::Object(fields) => fields.iter().map(|(name, value)| xml(name, value)).collect(),
        Value::String(text) => maud::html! { (text) }.into_string(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}
