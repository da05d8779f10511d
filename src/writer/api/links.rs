//! Creating and reading links.

use axum::Json;
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::State;
use super::caller::Admin;
use super::extract::{Body, Query, Segment, parse_object};
use crate::link::Code;
use crate::protocol::Problem;
use crate::protocol::api::{BULK_LINKS_MAX, Bulk, BulkResult, BulkResults, Link, NewLink, Stats};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct InDomain {
    domain: Option<String>,
}

impl InDomain {
    /// The query's domain holds for a link that names none of its own.
    fn apply(&self, new: NewLink) -> NewLink {
        NewLink { domain: new.domain.or_else(|| self.domain.clone()), ..new }
    }
}

pub async fn create(
    writer: State,
    Admin(caller): Admin,
    Query(query): Query<InDomain>,
    Body(new): Body<NewLink>,
) -> Result<(StatusCode, Json<Link>), Problem> {
    let draft = writer.rules.draft(query.apply(new), caller.owner)?;
    let link = writer.committer.create(vec![draft]).await?.remove(0)?;
    Ok((StatusCode::CREATED, Json(writer.rules.show(link))))
}

pub async fn bulk(
    writer: State,
    Admin(caller): Admin,
    Query(query): Query<InDomain>,
    Body(bulk): Body<Bulk<Box<RawValue>>>,
) -> Result<Json<BulkResults>, Problem> {
    if bulk.links.len() > BULK_LINKS_MAX {
        return Err(Problem::field(
            "links",
            format!("there are {}, and a call takes at most {BULK_LINKS_MAX}", bulk.links.len()),
        ));
    }
    let mut drafts = Vec::new();
    let mut check = |json: &RawValue| {
        writer
            .rules
            .draft(query.apply(parse_object(json.get().as_bytes())?), caller.owner)
            .map(|draft| drafts.push(draft))
    };
    let checks: Vec<Result<(), Problem>> = bulk.links.iter().map(|json| check(json)).collect();
    let mut stored = writer.committer.create(drafts).await?.into_iter();
    let results =
        checks.into_iter().map(|check| match check.and_then(|()| stored.next().expect("each draft has an outcome")) {
            Ok(link) => BulkResult::Link(writer.rules.show(link).into()),
            Err(problem) => BulkResult::Problem(problem),
        });
    Ok(Json(BulkResults { results: results.collect() }))
}

pub async fn read(
    writer: State,
    _: Admin,
    Query(query): Query<InDomain>,
    Segment(code): Segment,
) -> Result<Json<Link>, Problem> {
    let domain = writer.rules.domain(query.domain.as_deref())?;
    let unknown = || Problem::new(404, format!("there is no link with the code {code:.300?}"));
    let link = writer.store.link(domain, &Code::parse(&code).map_err(|_| unknown())?).await?.ok_or_else(unknown)?;
    Ok(Json(writer.rules.show(link)))
}

pub async fn stats(
    writer: State,
    caller: Admin,
    query: Query<InDomain>,
    code: Segment,
) -> Result<Json<Stats>, Problem> {
    let Json(Link { short_code, short_url, long_url, created_at, click_count, .. }) =
        read(writer, caller, query, code).await?;
    Ok(Json(Stats { short_code, short_url, long_url, created_at, clicks: click_count }))
}
