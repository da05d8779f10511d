//! Showing where a link would send a visitor, with the code that edges run. No I/O.

use percent_encoding::percent_decode_str;
use url::Url;

use crate::link::spelling::fold_case;
use crate::link::{Code, Country, LinkOptions, NO_DESTINATION, prefixes_of};
use crate::routing::{Platform, Visitor, added_path, first_language, is_safe_to_add, matching_rule, write_location};
use crate::wire::api::{Link, LinkState, Route, RouteDestination, RouteQuery};
use crate::wire::routing::Routing;
use crate::writer::error::ServiceError;

/// A code that would take a path from the link above it.
pub struct Candidate {
    pub code: Code,
    /// The code is the whole path. Otherwise it answers only if it is a prefix.
    pub is_exact: bool,
}

/// A link that takes a path from the link above it.
pub struct LinkBelow {
    pub link: Link,
    pub is_exact: bool,
    pub is_deleted: bool,
}

fn without_slash(path: &str) -> &str {
    path.strip_prefix('/').unwrap_or(path)
}

/// The codes that could answer `path` below `code`, in the order in which they win.
pub fn candidates(code: &Code, path: &str, ignores_case: bool) -> Vec<Candidate> {
    let whole = format!("{code}/{}", percent_decode_str(without_slash(path)).decode_utf8_lossy());
    let prefixes = prefixes_of(whole.as_bytes()).filter(|prefix| prefix.len() > code.as_str().len());

    let mut candidates = Vec::new();
    for len in [whole.len()].into_iter().chain(prefixes.map(<[u8]>::len)) {
        let mut spellings = vec![whole[..len].to_owned()];
        if ignores_case {
            spellings.push(fold_case(&whole[..len]).collect());
        }
        for code in spellings.iter().filter_map(|spelling| Code::parse(spelling).ok()) {
            candidates.push(Candidate { code, is_exact: len == whole.len() });
        }
    }
    candidates
}

pub fn route_of(asked: &Link, below: Option<&LinkBelow>, visit: &RouteQuery) -> Result<Route, ServiceError> {
    let link = below.map_or(asked, |below| &below.link);
    let path = visit.path.as_deref().filter(|_| !below.is_some_and(|below| below.is_exact));
    if path.is_some() && !link.forward_path {
        return Err(ServiceError::field("path", "only a link with forward_path answers the paths below it"));
    }

    // `added_path` only counts the code's segments, so a stand-in saves percent-encoding the code.
    let path =
        path.map(|path| format!("/x/{}{}", "x/".repeat(asked.short_code.matches('/').count()), without_slash(path)));
    let added = path.as_ref().and_then(|path| added_path(path.as_bytes(), link.short_code.as_bytes()));
    let query = as_sent(visit.query.as_deref().unwrap_or_default());

    let detected = Platform::of(visit.user_agent.as_deref().unwrap_or_default().as_bytes());
    let platform = Platform { os: visit.os.or(detected.os), device: visit.device.or(detected.device) };
    let visitor = Visitor {
        platform: &|| platform,
        country: &|| visit.country.map(Country::letters),
        accept_language: visit.language.as_deref().unwrap_or_default().as_bytes(),
        query: query.as_bytes(),
    };

    let mut field = Vec::new();
    Routing::encode(None, &LinkOptions { rules: link.rules.clone(), ..LinkOptions::default() }, &mut field);
    let rule = matching_rule(&Routing::find(&field).expect("it was just encoded"), &visitor).map(|(index, _)| index);
    let mut weighted = match rule {
        Some(index) => vec![(&link.rules[index].url, 1)],
        None if link.split.is_empty() => vec![(&link.long_url, 1)],
        None => link.split.iter().map(|variant| (&variant.url, variant.weight)).collect(),
    };
    weighted.retain(|&(url, weight)| weight > 0 && url != NO_DESTINATION);

    let total: u32 = weighted.iter().map(|(_, weight)| weight).sum();
    let mut destinations = Vec::new();
    for (url, weight) in weighted {
        let mut location = Vec::new();
        write_location(&mut location, url.as_bytes(), added, if link.forward_query { visitor.query } else { b"" });
        let url = String::from_utf8_lossy(&location).into_owned();
        destinations.push(RouteDestination { url, share: f64::from(weight) / f64::from(total) });
    }

    let mut route = Route {
        state: asked.state,
        answered_by: below.map(|below| below.link.short_code.clone()),
        status: 404,
        os: platform.os,
        device: platform.device,
        country: visit.country,
        language: first_language(visitor.accept_language).map(|language| String::from_utf8_lossy(language).into()),
        rule: None,
        destinations: Vec::new(),
    };
    match (link.state, &link.expired_url) {
        _ if added.is_some_and(|added| !is_safe_to_add(added)) => {}
        _ if below.is_some_and(|below| below.is_deleted) => route.status = 410,
        (LinkState::Deleted, _) => route.status = 410,
        (LinkState::Scheduled, _) => {}
        (LinkState::Expired, Some(url)) if !link.has_warning_page => {
            route.status = 302;
            route.destinations.push(RouteDestination { url: url.clone(), share: 1.0 });
        }
        (LinkState::Expired | LinkState::Disabled | LinkState::Blocked | LinkState::DomainRemoved, _) => {
            route.status = 410;
        }
        (LinkState::Active, _) => {
            if link.has_password || link.has_warning_page {
                route.status = 200;
            } else if !destinations.is_empty() {
                route.status = link.redirect_status.number();
            }
            route.rule = rule.map(|index| index as u32 + 1);
            route.destinations = destinations;
        }
    }
    Ok(route)
}

/// A query as a browser would send it.
fn as_sent(typed: &str) -> String {
    let mut url = Url::parse("https://example.com/").expect("the URL is valid");
    url.set_query(Some(typed.strip_prefix('?').unwrap_or(typed)));
    url.query().unwrap_or_default().into()
}
