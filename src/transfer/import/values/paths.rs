//! The old address in a row: a path or a short URL, perhaps with a query.

use crate::link::{Host, quoted, split_short_url};
use crate::transfer::import::matcher::{Matcher, Reach, Route, query_conditions};
use crate::transfer::import::row::blank_link;
use crate::transfer::import::values::cells::is_url;
use crate::wire::api::Line;

/// With `may_omit_scheme`, `go.example/a` has a host too.
pub fn route(text: &str, may_omit_scheme: bool) -> Result<Route, String> {
    let (path, query) = text.split_once('?').unwrap_or((text, ""));
    let has_bare_host = may_omit_scheme
        && !is_url(path)
        && path.split('/').next().is_some_and(|first| first.contains('.') && first.parse::<Host>().is_ok());
    let refuse = |why: &str| Err(format!("{} {why}", quoted(text)));
    if path.split_once("://").map_or(path, |(_, rest)| rest).contains("//") {
        return refuse("has two slashes in a row, which no code can have");
    }
    if percent_encoding::percent_decode_str(path).decode_utf8().is_err() {
        return refuse("has escapes that are not UTF-8, which no code can have");
    }

    let (host, code) = split_short_url(&if has_bare_host { format!("https://{path}") } else { path.into() });
    let domain = host.map(|host| host.to_string());
    Ok(Route { domain, code, conditions: query_conditions(query)?, ..Route::default() })
}

/// A link with the route's code and domain.
pub fn link_at(route: &Route) -> Result<Line, String> {
    if !route.code.is_empty() {
        return Ok(Line { short_code: Some(route.code.clone()), domain: route.domain.clone(), ..blank_link() });
    }
    Err(String::from(if route.is_conditional() {
        "the row is a rule for the front page, which cannot have rules"
    } else if route.reach == Reach::Exact {
        "the row is a front page; set that with `carom domains edit HOST --root-url URL`"
    } else {
        "the row covers the whole site; set that with \
         `carom domains edit HOST --root-url URL --not-found-url URL --keep-path`"
    }))
}

/// The link for an address that may have a query, which then goes in `matcher`.
pub fn old_address(text: &str, may_omit_scheme: bool, matcher: &mut Matcher) -> Result<Line, String> {
    let route = route(text, may_omit_scheme)?;
    let link = link_at(&route)?;
    if route.is_conditional() {
        *matcher = Matcher::Route(route);
    }
    Ok(link)
}

/// The link for an address that may not have a query.
pub fn short_link(text: &str, may_omit_scheme: bool) -> Result<Line, String> {
    if text.contains('?') {
        return Err(format!("{} has a query, which a short URL cannot have", quoted(text)));
    }
    link_at(&route(text, may_omit_scheme)?)
}
