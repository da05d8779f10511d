//! A link's QR code, and the page that chooses its size and colours.

use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use maud::{Markup, html};

use super::address::{code, find};
use crate::wire::Problem;
use crate::wire::api::{QrFormat, QrQuery};
use crate::writer::console::fields::Fields;
use crate::writer::console::layout::Page;
use crate::writer::console::request::{ConsoleRequest, LINK_PARAMS};
use crate::writer::console::widgets::{Form, url_text, without_scheme};
use crate::writer::service::auth::Access;
use crate::writer::web::extract::Segment;

const PAGE_PATH: &str = "/-/link/qr";
const STYLE_PARAMS: [&str; 3] = ["size", "color", "background"];

fn image_url(request: &ConsoleRequest, format: QrFormat, params: &[&str]) -> String {
    request.url_keeping(&format!("{PAGE_PATH}/{format}"), params)
}

pub fn figure(request: &ConsoleRequest) -> Markup {
    let [svg, png] = [QrFormat::Svg, QrFormat::Png].map(|format| image_url(request, format, &LINK_PARAMS));
    html! {
        figure {
            img src=(svg) alt="The link’s QR code" width="132" height="132";
            figcaption {
                a href=(svg) download { "SVG" } " · " a href=(png) download { "PNG" } br;
                a #qr-style href=(request.url_keeping(PAGE_PATH, &LINK_PARAMS)) { "Size and colours" }
            }
        }
    }
}

/// `disposition` is `inline` or `attachment`.
async fn draw(request: &ConsoleRequest, format: &str, disposition: &str) -> Result<Response, Problem> {
    let (caller, given) = (request.require(Access::LinkReader)?, &request.query);
    let query = QrQuery {
        domain: given.text("domain"),
        format: format.parse().ok(),
        size: given.parsed("size", "a whole number of pixels")?,
        color: given.text("color"),
        background: given.text("background"),
    };
    let image = request.services.links.qr_code(caller, code(request), &query).await?;
    let disposition = image.disposition(disposition);
    Ok(([(CONTENT_TYPE, image.media_type), (CONTENT_DISPOSITION, disposition.as_str())], image.bytes).into_response())
}

pub async fn qr(Segment(format): Segment, request: ConsoleRequest) -> Page {
    Ok(draw(&request, &format, "inline").await?)
}

/// The form's download buttons lead here too, so that a refused size or colour is shown beside its field.
pub async fn qr_page(request: ConsoleRequest) -> Page {
    let (link, _) = find(&request).await?;
    let download = request.query.get("download");
    let problem = match draw(&request, download.unwrap_or("svg"), "attachment").await {
        Ok(file) if download.is_some() => return Ok(file),
        outcome => outcome.err(),
    };

    let defaults = [("size", "1024"), ("color", "#000000"), ("background", "#ffffff")];
    let values = Fields::filled(defaults.map(|(name, value)| (name, request.query.text(name).or(Some(value.into())))));
    let form = Form { values: &values, problem: problem.as_ref() };
    let preview_params =
        if problem.is_none() { [&LINK_PARAMS[..], &STYLE_PARAMS].concat() } else { LINK_PARAMS.to_vec() };

    let content = html! {
        a.back href=(request.url_keeping("/-/link", &LINK_PARAMS)) { "← Back to the link" }
        section.card.share {
            form #qr-form action=(PAGE_PATH) {
                h1 { "QR code for " (url_text(without_scheme(&link.short_url))) }
                @for name in LINK_PARAMS {
                    @if let Some(value) = request.query.get(name) { input type="hidden" name=(name) value=(value); }
                }
                div.grid.compact {
                    (form.field("size", "Size in pixels", "number", ""))
                    (form.field("color", "Colour", "color", ""))
                    (form.field("background", "Background", "color", ""))
                }
                p.help { "Dark on light scans best. For print take the SVG, which stays sharp at any size." }
                (form.other_error(&STYLE_PARAMS))
                div.actions {
                    button.quiet { "Preview" }
                    button name="download" value="png" { "Download PNG" }
                    button name="download" value="svg" { "Download SVG" }
                }
            }
            figure { img #qr-preview src=(image_url(&request, QrFormat::Svg, &preview_params)) alt="The link’s QR code" width="240" height="240"; }
        }
    };
    Ok(request.page("QR code", problem.as_ref(), content))
}
