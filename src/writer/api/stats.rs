//! The endpoints for reports of clicks.

use axum::Json;
use axum::http::header::CONTENT_TYPE;
use axum::response::{AppendHeaders, IntoResponse, Response};
use utoipa::IntoParams;
use utoipa::openapi::path::{Parameter, ParameterIn};

use crate::wire::Problem;
use crate::wire::api::{CSV_MEDIA_TYPE, NEXT_CURSOR_HEADER, NOTE_HEADER, Overview, Stats, StatsFormat, StatsQuery};
use crate::writer::service::stats::Csv;
use crate::writer::web::callers::{LinkReader, Reader};
use crate::writer::web::extract::{Query, Segment};
use crate::writer::web::state::State;

/// Describes the parameters that a report on one link takes.
struct LinkStatsParams;

impl IntoParams for LinkStatsParams {
    fn into_params(place: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        let (mut params, refused) = (StatsQuery::into_params(place), StatsQuery::default().overview_params());
        params.retain(|param| refused.iter().all(|(name, _)| param.name != *name));
        params
    }
}

fn csv_response(Csv { bytes, notes, next_cursor }: Csv) -> Response {
    let notes = AppendHeaders(notes.into_iter().map(|note| (NOTE_HEADER, note)));
    let next_cursor = AppendHeaders(next_cursor.map(|cursor| (NEXT_CURSOR_HEADER, cursor)));
    ([(CONTENT_TYPE, CSV_MEDIA_TYPE)], notes, next_cursor, bytes).into_response()
}

/// Read a link's clicks
#[utoipa::path(get, path = "/api/v1/urls/{code}/stats", tag = "links", operation_id = "read_stats",
    params(("code" = String, Path), LinkStatsParams),
    responses((status = 200,
        description = "The link's clicks. The CSV is the series, in the columns at, local_time, clicks and bot_clicks.",
        content((Stats = "application/json"), (String = "text/csv")),
        headers(("Carom-Note" = String, description = "With CSV: one header for each of the report's notes.")))))]
pub async fn link(
    app: State,
    LinkReader(caller): LinkReader,
    Query(query): Query<StatsQuery>,
    Segment(code): Segment,
) -> Result<Response, Problem> {
    let stats = &app.services.stats;
    Ok(match query.format.unwrap_or_default() {
        StatsFormat::Json => Json(stats.for_link(&caller, &code, &query).await?).into_response(),
        StatsFormat::Csv => csv_response(stats.series_csv(&caller, &code, &query).await?),
    })
}

/// Read the clicks on many links
#[utoipa::path(get, path = "/api/v1/stats", tag = "links", operation_id = "read_overview", params(StatsQuery),
    responses((status = 200,
        description = "The clicks on the links that pass the filters. The CSV has a row for each link that had clicks, \
            in the columns short_code, domain, short_url, clicks and bot_clicks, and a last row for any deleted links.",
        content((Overview = "application/json"), (String = "text/csv")),
        headers(
            ("Carom-Note" = String, description = "With CSV: one header for each thing that is rounded or left out."),
            ("Carom-Next-Cursor" = String, description = "With `cursor`: absent on the last chunk.")))))]
pub async fn overview(
    app: State,
    Reader(caller): Reader,
    Query(query): Query<StatsQuery>,
) -> Result<Response, Problem> {
    let stats = &app.services.stats;
    Ok(match query.format.unwrap_or_default() {
        StatsFormat::Json => Json(stats.overview(&caller, &query).await?).into_response(),
        StatsFormat::Csv => csv_response(stats.links_csv(&caller, &query).await?),
    })
}
