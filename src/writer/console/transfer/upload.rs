//! Receiving a file, showing what importing it would do, and starting the import.

use std::convert::Infallible;

use axum::body::{Body, Bytes};
use axum::extract::{FromRequest, Request};
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use clap::ValueEnum;
use encoding_rs::Encoding;
use jiff::fmt::temporal::DateTimeParser;
use maud::{Markup, html};

use super::page::{TITLE, page};
use crate::link::{Host, PublicUrl, RedirectStatus};
use crate::transfer::import::{Dates, RULES_ONLY, ReadOptions};
use crate::wire::Problem;
use crate::wire::api::BULK_REFUSALS_MAX;
use crate::writer::console::bulk::{refusals_table, start_following};
use crate::writer::console::fields::{Fields, ZONE_FIELD};
use crate::writer::console::import_wording::in_form_terms;
use crate::writer::console::layout::Page;
use crate::writer::console::request::ConsoleRequest;
use crate::writer::console::times::Zone;
use crate::writer::console::widgets::number;
use crate::writer::service::auth::Access;
use crate::writer::service::bulk::{UploadOptions, UploadPreview};
use crate::writer::web::extract::RawBody;
use crate::writer::web::state::State;

const FORM_FIELDS_MAX: usize = 20;
const FIELD_BYTES_MAX: usize = 2000;
const SHOWN_LINES_MAX: usize = 20;

#[derive(Default)]
struct Upload {
    name: String,
    bytes: Bytes,
}

async fn read_form(parts: &Parts, body: Bytes, fields: &mut Fields) -> multer::Result<Upload> {
    let media_type = parts.headers.get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
    let boundary = multer::parse_boundary(media_type.unwrap_or_default())?;
    let mut form = multer::Multipart::new(futures_util::stream::iter([Ok::<_, Infallible>(body)]), boundary);

    let mut upload = Upload::default();
    for _ in 0..FORM_FIELDS_MAX {
        let Some(field) = form.next_field().await? else { break };
        let name = field.name().unwrap_or_default().to_owned();
        if name == "file" {
            upload.name = format!("{:.200}", field.file_name().unwrap_or("the file"));
            upload.bytes = field.bytes().await?;
        } else {
            fields.0.insert(name, format!("{:.FIELD_BYTES_MAX$}", field.text().await?));
        }
    }
    Ok(upload)
}

/// Reads a field with a parser whose error says what to give.
fn read<T, E: std::fmt::Display>(
    form: &Fields,
    name: &str,
    parse: impl Fn(&str) -> Result<T, E>,
) -> Result<Option<T>, Problem> {
    form.get(name).map(parse).transpose().map_err(|cause| Problem::field(name, cause))
}

fn options_of(form: &Fields, name: String, browser_zone: &Zone) -> Result<UploadOptions, Problem> {
    let encoding = |name: &str| Encoding::for_label(name.as_bytes()).ok_or("give a name such as windows-1252");
    let zone =
        |name: &str| DateTimeParser::new().parse_time_zone(name).map_err(|_| "give a name such as Europe/Berlin");
    // The messages put a column's name in quotes, as a shell needs it.
    let columns = |list: &str| {
        list.split(',').map(|column| column.trim().replace('"', "").parse()).collect::<Result<Vec<_>, _>>()
    };
    let status = form.parsed::<i64>("status", "a number")?.map(RedirectStatus::try_from).transpose();

    Ok(UploadOptions {
        name,
        format: read(form, "format", |name| ValueEnum::from_str(name, true))?,
        encoding: read(form, "encoding", encoding)?,
        reading: ReadOptions {
            columns: read(form, "columns", columns)?.unwrap_or_default(),
            dates: Dates::new(
                Some(read(form, "timezone", zone)?.unwrap_or_else(|| browser_zone.time_zone())),
                read(form, "date_order", |name| ValueEnum::from_str(name, true))?,
            ),
            base_url: read(form, "base_url", str::parse::<PublicUrl>)?.map(|base| base.url().clone()),
            status: status.map_err(|cause| Problem::field("status", cause))?,
            ..ReadOptions::default()
        },
        domain: read(form, "domain", str::parse::<Host>)?.map(|host| host.to_string()),
        ignore_owners: form.get("ignore_owners").is_some(),
        overwrite: form.get("overwrite").is_some(),
    })
}

fn preview_page(name: &str, zone: &str, preview: &UploadPreview) -> Markup {
    let [created, updated, unchanged, refused] =
        [preview.created, preview.updated, preview.unchanged, preview.refusals.len()].map(|count| number(count as u64));
    html! {
        form.card method="post" action="/-/transfer" {
            h1 { "Import " bdi { (name) } "?" }
            p.notice role="status" tabindex="-1" autofocus {
                "Nothing has changed yet. Read as " (preview.format) ": " (created) " to create, " (updated) " to update, "
                (unchanged) " unchanged, " (refused) " refused."
            }
            p { "Times that name no zone are read in " strong { (zone) } "." }
            @for (what, lines) in &preview.losses {
                @let first = Vec::from_iter(lines.iter().take(SHOWN_LINES_MAX).map(u64::to_string)).join(", ");
                p { strong { @if what == RULES_ONLY { "Imported with rules only: " } @else { "Not carried over: " } } (in_form_terms(what)) ", on " @if lines.len() == 1 { "line " } @else { "lines " } (first)
                    @if lines.len() > SHOWN_LINES_MAX { " and others" } "." }
            }
            @for note in &preview.notes { p { (in_form_terms(note)) } }
            div.actions {
                @if let Some(job) = preview.job {
                    button name="job" value=(job) { "Import " (number((preview.created + preview.updated) as u64)) }
                }
                a.button.quiet href="/-/transfer" { @if preview.job.is_some() { "Cancel" } @else { "Choose another file" } }
            }
        }
        (refusals_table(&preview.refusals[..preview.refusals.len().min(BULK_REFUSALS_MAX)], preview.refusals.len() as u64))
    }
}

async fn check(request: &mut ConsoleRequest, body: Request) -> Result<Markup, Problem> {
    let RawBody(body) = RawBody::from_request(body, &()).await.map_err(|problem| match problem.status {
        413 => Problem::field("file", "the file is larger than 4 MiB; split it, or use `carom import`"),
        _ => problem,
    })?;
    let upload = read_form(&request.parts, body, &mut request.form).await;
    let Upload { name, bytes } =
        upload.map_err(|cause| Problem::new(400, format!("the form cannot be read: {cause}")))?;
    if let Some(zone) = request.form.get(ZONE_FIELD).and_then(|name| Zone::named(name).ok()) {
        request.zone = zone;
    }
    if bytes.is_empty() {
        return Err(Problem::field("file", "choose a file that has links in it"));
    }

    let options = options_of(&request.form, name.clone(), &request.zone)?;
    let zone = request.form.get("timezone").unwrap_or(request.zone.name());
    Ok(preview_page(&name, zone, &request.services.uploads.preview(&request.caller, &bytes, options).await?))
}

/// The body is read only once the caller is known, and not as an ordinary form.
pub async fn upload(app: State, request: Request) -> Page {
    let (parts, body) = request.into_parts();
    let mut request = ConsoleRequest::from_request(Request::from_parts(parts.clone(), Body::empty()), &app.0).await?;
    request.require(Access::Member)?;

    match check(&mut request, Request::from_parts(parts, body)).await {
        Ok(preview) => Ok(request.page(TITLE, None, preview)),
        Err(problem) => page(&request, Some(&problem)).await,
    }
}

pub async fn confirm(request: ConsoleRequest) -> Page {
    let caller = request.require(Access::Member)?;
    match request.services.uploads.confirm(caller, request.form.get("job").unwrap_or_default()).await {
        Ok(job) => Ok(start_following(&request, job).await),
        Err(error) => page(&request, Some(&error.into())).await,
    }
}
