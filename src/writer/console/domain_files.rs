//! The forms for the files that a domain serves. Each file has its own, because a form may have only 512 KiB.

use maud::{Markup, html};

use super::fields::Fields;
use super::merge::{Merge, Setting, original_values};
use super::request::ConsoleRequest;
use super::widgets::{Form, url_text};
use crate::link::ServedFile;
use crate::wire::Problem;
use crate::wire::api::{DomainChange, DomainSettings};

/// The hidden field that says which file a form is for.
const FILE_FIELD: &str = "file";

fn setting(file: ServedFile) -> Setting {
    let label = match file {
        ServedFile::RobotsTxt => "robots.txt",
        ServedFile::NotFoundHtml => "The 404 page, in HTML",
        ServedFile::GoneHtml => "The 410 page, in HTML",
        ServedFile::AppleAppSiteAssociation => "apple-app-site-association",
        ServedFile::AssetlinksJson => "assetlinks.json",
    };
    (file.field(), label)
}

/// A browser sends each line break of a text area as CRLF, whatever it was given.
fn as_form(file: ServedFile, text: Option<&str>) -> Fields {
    Fields::filled([(file.field(), text.map(|text| text.replace("\r\n", "\n")))])
}

/// The file whose form the request has sent, if any.
pub fn submitted(request: &ConsoleRequest) -> Option<ServedFile> {
    request.form.get(FILE_FIELD)?.parse().ok()
}

pub fn section(request: &ConsoleRequest, domain: &DomainSettings, problem: Option<&Problem>) -> Markup {
    html! {
        section.card {
            h2 { "Pages and files of " (url_text(&domain.host)) }
            p.muted { "Empty a file to go back to the default. Scripts in a page do not run." }
            @for file in ServedFile::ALL { (file_form(request, domain, file, problem)) }
        }
    }
}

fn file_form(request: &ConsoleRequest, domain: &DomainSettings, file: ServedFile, problem: Option<&Problem>) -> Markup {
    let (name, label) = setting(file);
    let stored = as_form(file, domain.file(file));
    let problem = problem.filter(|_| submitted(request) == Some(file));
    let form = Form { values: if problem.is_some() { &request.form } else { &stored }, problem };

    html! {
        details id={ (name) "-form" } open[problem.is_some()] {
            summary { (label) @if domain.file(file).is_some() { " " span.badge.plain { "set" } } }
            form method="post" data-keep=(name) {
                input type="hidden" name=(FILE_FIELD) value=(name);
                (original_values(&[setting(file)], &stored))
                textarea id=(name) name=(name) rows="10" aria-label=(label) spellcheck="false" {
                    (form.values.0.get(name).map_or("", String::as_str))
                }
                (form.other_error(&[]))
                button { "Save" }
            }
        }
    }
}

pub async fn save(request: &ConsoleRequest, host: &str, file: ServedFile) -> Result<(), Problem> {
    let name = file.field();
    let mut sent = request.form.clone();
    sent.0.extend(as_form(file, request.form.0.get(name).map(String::as_str)).0);

    let stored = as_form(file, request.services.domains.read(host).await?.file(file));
    let merge = Merge::new(&[setting(file)], &sent, &sent, &stored);
    merge.check_conflicts()?;
    if merge.has_edits() {
        let mut change = DomainChange::default();
        change.set_file(file, sent.text(name));
        request.services.domains.change(&request.caller, host, change).await?;
    }
    Ok(())
}
