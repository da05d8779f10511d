//! A link's QR code.

use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use maud::{Markup, html};

use super::address::code;
use crate::writer::console::layout::Page;
use crate::writer::console::request::{ConsoleRequest, LINK_PARAMS};
use crate::writer::service::auth::Access;
use crate::writer::service::links::QrFormat;
use crate::writer::web::extract::Segment;

pub fn figure(request: &ConsoleRequest) -> Markup {
    let qr = |format: &str| request.url_keeping(&format!("/-/link/qr/{format}"), &LINK_PARAMS);
    html! {
        figure {
            img src=(qr("svg")) alt="The link’s QR code" width="132" height="132";
            figcaption { a href=(qr("svg")) download="qr.svg" { "SVG" } " · " a href=(qr("png")) download="qr.png" { "PNG" } }
        }
    }
}

pub async fn qr(Segment(format): Segment, request: ConsoleRequest) -> Page {
    let caller = request.require(Access::Manager)?;
    let format = if format == "png" { QrFormat::Png } else { QrFormat::Svg };
    let image = request.services.links.qr_code(caller, request.query.get("domain"), code(&request), format).await?;
    Ok(([(CONTENT_TYPE, image.media_type)], image.bytes).into_response())
}
