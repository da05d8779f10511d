//! The address of a link's page, and finding the link that an address names.

use crate::wire::Problem;
use crate::wire::api::Link;
use crate::writer::console::fields::{Fields, url_with_query};
use crate::writer::console::request::{ConsoleRequest, LINK_PARAMS};
use crate::writer::service::auth::Access;
use crate::writer::service::links::{ETag, IfMatch};

fn url(link: &Link, token: Option<&str>, list_query: Option<&str>) -> String {
    let values = [Some(link.short_code.as_str()), link.domain.as_deref(), token, list_query];
    url_with_query("/-/link", LINK_PARAMS.into_iter().zip(values))
}

pub fn link_page_url(link: &Link, token: Option<&str>) -> String {
    url(link, token, None)
}

/// The page leads back to `list_url`, and so does deleting the link.
pub fn link_page_url_from_list(link: &Link, list_url: &str) -> String {
    url(link, None, list_url.split_once('?').map(|(_, query)| query))
}

/// The page of the list from which the link was opened.
pub fn list_url(request: &ConsoleRequest) -> String {
    let query = Fields::parse(request.query.get("back").unwrap_or_default().as_bytes());
    url_with_query("/-/", query.0.iter().map(|(name, value)| (name.as_str(), Some(value.as_str()))))
}

pub fn code(request: &ConsoleRequest) -> &str {
    request.query.get("code").unwrap_or_default()
}

pub async fn find(request: &ConsoleRequest) -> Result<(Link, ETag), Problem> {
    let caller = request.require(Access::LinkReader)?;
    let (mut link, tag) =
        request.services.links.read(caller, request.query.get("domain"), code(request), &IfMatch::Any).await?;
    request.services.countries.warn(vec![&mut link]).await;
    Ok((link, tag))
}
