//! Showing where a link would send a visitor, with the code that edges run. No I/O.

use url::Url;

use crate::link::{Country, LinkOptions, NO_DESTINATION};
use crate::routing::{Platform, Visitor, added_path, first_language, is_safe_to_add, matching_rule, write_location};
use crate::wire::api::{Link, Route, RouteDestination, RouteQuery};
use crate::wire::routing::Routing;
use crate::writer::error::ServiceError;

pub fn route_of(link: &Link, visit: &RouteQuery) -> Result<Route, ServiceError> {
    let (path, query) = (visit.path.as_deref(), as_sent(visit.query.as_deref().unwrap_or_default()));
    if path.is_some() && !link.forward_path {
        return Err(ServiceError::field("path", "only a link with forward_path answers the paths below it"));
    }
    let path = path.map(|path| format!("/prefix/{path}"));
    let added = path.as_ref().and_then(|path| added_path(path.as_bytes(), b"prefix"));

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
    weighted.retain(|&(url, weight)| weight > 0 && url != NO_DESTINATION && added.is_none_or(is_safe_to_add));

    let total: u32 = weighted.iter().map(|(_, weight)| weight).sum();
    let mut destinations = Vec::new();
    for (url, weight) in weighted {
        let mut location = Vec::new();
        write_location(&mut location, url.as_bytes(), added, if link.forward_query { visitor.query } else { b"" });
        let url = String::from_utf8_lossy(&location).into_owned();
        destinations.push(RouteDestination { url, share: f64::from(weight) / f64::from(total) });
    }

    Ok(Route {
        state: link.state,
        os: platform.os,
        device: platform.device,
        country: visit.country,
        language: first_language(visitor.accept_language).map(|language| String::from_utf8_lossy(language).into()),
        rule: rule.map(|index| index as u32 + 1),
        destinations,
    })
}

/// A query as a browser would send it.
fn as_sent(typed: &str) -> String {
    let mut url = Url::parse("https://example.com/").expect("the URL is valid");
    url.set_query(Some(typed.strip_prefix('?').unwrap_or(typed)));
    url.query().unwrap_or_default().into()
}
