//! The endpoints for links.

use axum::Json;
use axum::http::header::{ETAG, IF_MATCH};
use axum::http::{HeaderMap, HeaderName, StatusCode, Uri};
use serde_json::value::RawValue;

use super::openapi::IfMatchHeader;
use crate::wire::Problem;
use crate::wire::api::{
    BULK_LINKS_MAX, Bulk, BulkResult, BulkResults, DeleteQuery, InDomain, Link, LinkChange, LinkPage, LinkQuery,
    NewLink, Route, RouteQuery,
};
use crate::writer::error::ServiceError;
use crate::writer::service::auth::Caller;
use crate::writer::service::json::parse_object;
use crate::writer::service::links::{ETag, IdempotencyKey, IfMatch};
use crate::writer::web::callers::{Creator, LinkReader, Manager, Member, Reader};
use crate::writer::web::extract::{Body, Query, RawBody, Segment};
use crate::writer::web::state::State;

const IDEMPOTENCY_KEY_BYTES_MAX: usize = 255;

fn idempotency(
    caller: &Caller,
    headers: &HeaderMap,
    uri: &Uri,
    body: &[u8],
) -> Result<Option<IdempotencyKey>, Problem> {
    let Some(key) = headers.get("idempotency-key") else { return Ok(None) };
    if !(1..=IDEMPOTENCY_KEY_BYTES_MAX).contains(&key.len()) {
        return Err(Problem::field("Idempotency-Key", "the key must be 1 to 255 bytes, such as a UUID"));
    }
    // A client may write the same JSON differently when it retries.
    let body = parse_object::<serde_json::Value>(body)?.to_string();
    Ok(Some(IdempotencyKey::new(
        caller,
        key.as_bytes(),
        &[uri.path().as_bytes(), uri.query().unwrap_or_default().as_bytes(), body.as_bytes()],
    )))
}

/// The query's `domain` applies to a link that names no domain of its own.
fn parse_link(json: &[u8], query: &InDomain) -> Result<NewLink, ServiceError> {
    parse_object(json).map(|new: NewLink| NewLink { domain: new.domain.or_else(|| query.domain.clone()), ..new })
}

/// Create a link
#[utoipa::path(post, path = "/api/v1/urls", tag = "links", operation_id = "create_link", request_body = NewLink, security(("key" = []), ()),
    params(InDomain, ("Idempotency-Key" = Option<String>, Header, nullable = false, min_length = 1, max_length = 255)),
    responses((status = 201, description = "The link, which works on every edge from now on.", body = Link)))]
pub async fn create(
    app: State,
    Creator(caller): Creator,
    Query(query): Query<InDomain>,
    headers: HeaderMap,
    uri: Uri,
    RawBody(body): RawBody,
) -> Result<(StatusCode, Json<Link>), Problem> {
    let new = parse_link(&body, &query)?;
    let mut link = app.services.creator.create_one(&caller, new, idempotency(&caller, &headers, &uri, &body)?).await?;
    app.services.countries.warn(vec![&mut link]).await;
    Ok((StatusCode::CREATED, Json(link)))
}

/// Create up to 1,000 links
#[utoipa::path(post, path = "/api/v1/bulk", tag = "links", operation_id = "create_links", request_body = inline(Bulk<NewLink>),
    params(InDomain, ("Idempotency-Key" = Option<String>, Header, nullable = false, min_length = 1, max_length = 255)),
    responses((status = 200, description = "A link or a problem for each, in order.", body = BulkResults)))]
pub async fn bulk(
    app: State,
    Member(caller): Member,
    Query(query): Query<InDomain>,
    headers: HeaderMap,
    uri: Uri,
    RawBody(body): RawBody,
) -> Result<Json<BulkResults>, Problem> {
    let Bulk::<Box<RawValue>> { links } = parse_object(&body)?;
    if links.len() > BULK_LINKS_MAX {
        return Err(Problem::field(
            "links",
            format!("there are {}, and a request takes at most {BULK_LINKS_MAX}", links.len()),
        ));
    }
    let links = links.iter().map(|json| parse_link(json.get().as_bytes(), &query)).collect();
    let mut results =
        app.services.creator.create_many(&caller, links, idempotency(&caller, &headers, &uri, &body)?).await?;

    let mut created = Vec::new();
    for result in &mut results {
        if let BulkResult::Link(link) = result {
            created.push(&mut **link);
        }
    }
    app.services.countries.warn(created).await;
    Ok(Json(BulkResults { results }))
}

/// List or search the caller's links
#[utoipa::path(get, path = "/api/v1/urls", tag = "links", operation_id = "list_links", params(LinkQuery),
    responses((status = 200, description = "A page of links.", body = LinkPage)))]
pub async fn list(
    app: State,
    Reader(caller): Reader,
    Query(query): Query<LinkQuery>,
) -> Result<Json<LinkPage>, Problem> {
    Ok(Json(app.services.search.list(&caller, query).await?))
}

fn if_match(headers: &HeaderMap) -> IfMatch {
    let mut tags = Vec::new();
    for header in headers.get_all(IF_MATCH) {
        let list = String::from_utf8_lossy(header.as_bytes());
        tags.extend(list.split(',').map(|tag| tag.trim().to_owned()));
    }
    IfMatch::from_tags(tags)
}

/// A link, with its `ETag` header.
type Tagged = ([(HeaderName, String); 1], Json<Link>);

fn tagged(link: Link, tag: &ETag) -> Tagged {
    ([(ETAG, tag.as_str().into())], Json(link))
}

/// Read a link
#[utoipa::path(get, path = "/api/v1/urls/{code}", tag = "links", operation_id = "read_link",
    params(("code" = String, Path), InDomain, IfMatchHeader),
    responses(
        (status = 200, description = "The link.", body = Link,
            headers(("ETag" = String, description = "Changes when the link is edited, but not when it is clicked."))),
        (status = 412, description = "The link does not match If-Match.", body = Problem, content_type = "application/problem+json")))]
pub async fn read(
    app: State,
    LinkReader(caller): LinkReader,
    Query(query): Query<InDomain>,
    Segment(code): Segment,
    headers: HeaderMap,
) -> Result<Tagged, Problem> {
    let (mut link, tag) = app.services.links.read(&caller, query.domain.as_deref(), &code, &if_match(&headers)).await?;
    app.services.countries.warn(vec![&mut link]).await;
    Ok(tagged(link, &tag))
}

/// Show where a link would send a visitor
#[utoipa::path(get, path = "/api/v1/urls/{code}/route", tag = "links", operation_id = "read_route",
    params(("code" = String, Path), RouteQuery),
    responses((status = 200, description = "The status, the rule that matches, and the destinations. No click is counted.", body = Route)))]
pub async fn route(
    app: State,
    LinkReader(caller): LinkReader,
    Query(query): Query<RouteQuery>,
    Segment(code): Segment,
) -> Result<Json<Route>, Problem> {
    Ok(Json(app.services.links.route(&caller, &code, &query).await?))
}

/// Edit, disable or enable a link
#[utoipa::path(patch, path = "/api/v1/urls/{code}", tag = "links", operation_id = "edit_link",
    params(("code" = String, Path), InDomain, IfMatchHeader), request_body = LinkChange,
    responses(
        (status = 200, description = "The link as it is now.", body = Link,
            headers(("ETag" = String, description = "The tag of the link as it is now."))),
        (status = 412, description = "The link does not match If-Match, and was not changed.", body = Problem, content_type = "application/problem+json")))]
pub async fn edit(
    app: State,
    Manager(caller): Manager,
    Query(query): Query<InDomain>,
    Segment(code): Segment,
    headers: HeaderMap,
    Body(change): Body<LinkChange>,
) -> Result<Tagged, Problem> {
    let condition = if_match(&headers);
    let (mut link, tag) = app.services.links.edit(&caller, query.domain.as_deref(), &code, change, &condition).await?;
    app.services.countries.warn(vec![&mut link]).await;
    Ok(tagged(link, &tag))
}

/// Delete a link, which can be restored for 30 days, or erase it at once
#[utoipa::path(delete, path = "/api/v1/urls/{code}", tag = "links", operation_id = "delete_link",
    params(("code" = String, Path), DeleteQuery, IfMatchHeader),
    responses(
        (status = 204, description = "The link is deleted."),
        (status = 412, description = "The link does not match If-Match, and was not deleted.", body = Problem, content_type = "application/problem+json")))]
pub async fn delete(
    app: State,
    Manager(caller): Manager,
    Query(query): Query<DeleteQuery>,
    Segment(code): Segment,
    headers: HeaderMap,
) -> Result<StatusCode, Problem> {
    let (links, domain, condition) = (&app.services.links, query.domain.as_deref(), if_match(&headers));
    if query.permanent == Some(true) {
        links.erase(&caller, domain, &code, &condition).await?;
    } else {
        links.delete(&caller, domain, &code, &condition).await?;
    }
    Ok(StatusCode::NO_CONTENT)
}

/// Bring back a deleted link, with its options and statistics
#[utoipa::path(post, path = "/api/v1/urls/{code}/restore", tag = "links", operation_id = "restore_link",
    params(("code" = String, Path), InDomain),
    responses((status = 200, description = "The link as it is now.", body = Link,
        headers(("ETag" = String, description = "The tag of the link as it is now.")))))]
pub async fn restore(
    app: State,
    Manager(caller): Manager,
    Query(query): Query<InDomain>,
    Segment(code): Segment,
) -> Result<Tagged, Problem> {
    let (mut link, tag) = app.services.links.restore(&caller, query.domain.as_deref(), &code).await?;
    app.services.countries.warn(vec![&mut link]).await;
    Ok(tagged(link, &tag))
}
