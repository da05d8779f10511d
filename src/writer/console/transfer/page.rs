//! The page for import and export.

use clap::ValueEnum;
use maud::{Markup, html};

use super::download;
use crate::transfer::import::Format;
use crate::wire::Problem;
use crate::writer::console::fields::ZONE_FIELD;
use crate::writer::console::import_wording::in_form_terms;
use crate::writer::console::layout::Page;
use crate::writer::console::request::ConsoleRequest;
use crate::writer::console::widgets::{Form, number};
use crate::writer::service::auth::Access;
use crate::writer::service::bulk::UPLOAD_LINKS_MAX;

pub const TITLE: &str = "Import and export";
/// Where signing in leads, if the session had ended when a file was sent.
pub const AFTER_LOST_UPLOAD: &str = "/-/transfer?lost=file";
const READING_FIELDS: [&str; 7] = ["format", "encoding", "date_order", "timezone", "base_url", "columns", "status"];

fn import_form(request: &ConsoleRequest, problem: Option<&Problem>) -> Markup {
    let reworded = problem.map(|problem| Problem { detail: in_form_terms(&problem.detail), ..problem.clone() });
    let names_field = reworded.as_ref().zip(problem).is_some_and(|(new, old)| new.detail != old.detail);
    let form = Form { values: &request.form, problem: reworded.as_ref() };
    let hosts = request.services.domains.hosts_open_to(&request.caller);
    let names = Vec::from_iter(Format::value_variants().iter().map(Format::to_string));
    let formats = Vec::from_iter([("", "Detect")].into_iter().chain(names.iter().map(|name| (&**name, &**name))));
    let date_orders = [("", "Detect"), ("dmy", "Day first"), ("mdy", "Month first"), ("ymd", "Year first")];
    let statuses = [("", "The format’s usual one"), ("301", "301"), ("302", "302"), ("307", "307"), ("308", "308")];

    html! {
        form.card method="post" action="/-/transfer/upload" enctype="multipart/form-data" {
            h1 { (TITLE) }
            h2 { "Import a file" }
            @if request.query.get("lost").is_some() {
                p.notice role="status" { "Your session had ended, so your file was not imported. Choose it again." }
            }
            (form.other_error(&["file", "encoding", "timezone", "base_url", "columns"]))
            div.field {
                label for="file" { "File" }
                input #file name="file" type="file" required aria-invalid=[form.error("file").map(|_| "true")]
                    aria-describedby=[form.error("file").map(|_| "file-error")] autofocus[form.error("file").is_some()];
                (form.field_error("file"))
            }
            p.help {
                "A CSV file, a list of URLs, a web server’s redirects, or an export from Carom, Bitly, Dub, Shlink, YOURLS "
                "and others, of up to 4 MiB and " (number(UPLOAD_LINKS_MAX as u64)) " links. "
                "You will see what would happen before anything changes. "
                "A time that names no zone is read in yours " span.zone { "(" (request.zone.name()) ")" }
                ", unless you enter another under “How to read the file”."
            }
            input type="hidden" name=(ZONE_FIELD) value=(request.zone.name());
            div.grid { (form.domain_choice("Short domain", Some("As the file says"), &hosts)) }
            (form.checkbox("overwrite", "Overwrite links that exist"))
            (form.checkbox("ignore_owners", "Ignore the owners in the file"))
            details open[names_field || READING_FIELDS.iter().any(|name| request.form.get(name).is_some())] {
                summary { "How to read the file" }
                div.grid.pairs {
                    (form.labelled_choice("format", "Format", &formats))
                    (form.field("columns", "Columns, with commas between", "text", "code=Slug, url=Target"))
                    (form.field("encoding", "Encoding", "text", "UTF-8"))
                    (form.labelled_choice("date_order", "Order of dates, such as 03/04", &date_orders))
                    (form.field("timezone", "Time zone of its times", "text", "yours"))
                    (form.field("base_url", "Site of relative destinations", "text", "https://example.com"))
                    (form.labelled_choice("status", "Status, if a row has none", &statuses))
                }
            }
            button { "Check the file" }
        }
    }
}

pub async fn page(request: &ConsoleRequest, problem: Option<&Problem>) -> Page {
    let content = html! {
        @if request.may_edit() { (import_form(request, problem)) } @else { h1 { (TITLE) } }
        (download::section(request).await?)
    };
    Ok(request.page(TITLE, problem, content))
}

pub async fn show(request: ConsoleRequest) -> Page {
    request.require(Access::Reader)?;
    page(&request, None).await
}
