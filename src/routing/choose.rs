//! Choosing among a link's rules, its split and its `long_url`.

use std::cell::LazyCell;

use rand::{Rng, RngExt};

use super::location::{is_safe_to_add, write_location};
use super::platform::Platform;
use super::request::{Parameters, decodes_to, first_language, is_variety_of};
use crate::link::{LinkOptions, NO_DESTINATION};
use crate::wire::routing::{Routing, StoredParameter};

/// What rules can ask about. Each function is called once at most, and only if a rule needs its result.
#[derive(Clone, Copy)]
pub struct Visitor<'a> {
    pub platform: &'a dyn Fn() -> Platform,
    pub country: &'a dyn Fn() -> Option<[u8; 2]>,
    pub accept_language: &'a [u8],
    pub query: &'a [u8],
}

/// The index and the URL of the first rule that the visitor matches. Allocates nothing.
pub fn matching_rule<'a>(routing: &Routing<'a>, visitor: &Visitor) -> Option<(usize, &'a [u8])> {
    let (platform, country) = (LazyCell::new(visitor.platform), LazyCell::new(visitor.country));
    let language = LazyCell::new(|| first_language(visitor.accept_language).unwrap_or_default());
    let parameters = LazyCell::new(|| Parameters::of(visitor.query));

    for (index, rule) in routing.rules().enumerate() {
        let is_match = (rule.os.is_empty() || platform.os.is_some_and(|os| rule.os.contains(&(os as u8))))
            && (rule.device.is_empty() || platform.device.is_some_and(|device| rule.device.contains(&(device as u8))))
            && (rule.language.is_empty() || rule.languages().any(|wanted| is_variety_of(*language, wanted)))
            && rule.query().all(|wanted| has_parameter(&parameters, wanted))
            && (rule.country.is_empty() || country.is_some_and(|code| rule.country.as_chunks().0.contains(&code)));
        if is_match {
            return Some((index, rule.url));
        }
    }
    None
}

fn has_parameter(parameters: &Parameters, wanted: StoredParameter) -> bool {
    let takes_any = wanted.values().next().is_none();
    parameters.values(wanted.name()).any(|given| takes_any || wanted.values().any(|value| decodes_to(given, value)))
}

/// One of the split's URLs at random, by weight. `None` if there is no split. Allocates nothing.
pub fn draw_variant<'a>(routing: &Routing<'a>, random: &mut impl Rng) -> Option<&'a [u8]> {
    let total: u64 = routing.split().map(|variant| u64::from(variant.weight)).sum();
    if total == 0 {
        return None;
    }

    let mut ticket = random.random_range(0..total);
    for variant in routing.split() {
        match ticket.checked_sub(variant.weight.into()) {
            Some(rest) => ticket = rest,
            None => return Some(variant.url),
        }
    }
    None
}

/// A visit that a writer answers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Visit<'a> {
    pub user_agent: &'a [u8],
    pub accept_language: &'a [u8],
    pub country: Option<[u8; 2]>,
    pub query: &'a [u8],
    /// As `added_path` returns it.
    pub extra_path: Option<&'a [u8]>,
}

pub struct Chosen {
    pub location: String,
    /// What reports call the choice, such as `rule 2` or `split 1`. Empty if the link has no rules and no split. It is
    /// not the URL, because it passes through an edge's spool, and an edge must not keep a guarded link's URLs.
    pub destination: String,
}

/// What an edge would give the visit, if the link is open. `None` if the path may not be added, or if
/// the visit gets `NO_DESTINATION`.
pub fn destination_for(long_url: &str, options: &LinkOptions, visit: &Visit) -> Option<Chosen> {
    if visit.extra_path.is_some_and(|added| !options.forward_path || !is_safe_to_add(added)) {
        return None;
    }

    let mut field = Vec::new();
    Routing::encode(None, options, &mut field);
    let routing = Routing::find(&field)?;
    let visitor = Visitor {
        platform: &|| Platform::of(visit.user_agent),
        country: &|| visit.country,
        accept_language: visit.accept_language,
        query: visit.query,
    };
    let (destination, name) = if let Some((index, url)) = matching_rule(&routing, &visitor) {
        (url, format!("rule {}", index + 1))
    } else if let Some(url) = draw_variant(&routing, &mut rand::rng()) {
        (url, format!("split {}", routing.split().position(|variant| variant.url == url)? + 1))
    } else {
        (long_url.as_bytes(), if routing.varies() { "long_url" } else { "" }.into())
    };
    if destination == NO_DESTINATION.as_bytes() {
        return None;
    }

    let mut location = Vec::new();
    write_location(&mut location, destination, visit.extra_path, if options.forward_query { visit.query } else { b"" });
    Some(Chosen { location: String::from_utf8(location).ok()?, destination: name })
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::rngs::SmallRng;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_query_rule_needs_every_parameter_and_any_of_its_values() {
        let wanted = json!({"page": ["faq", "Q & A+"], "é": true, "empty": ""});
        let options = serde_json::from_value(json!({"rules": [{"if": {"query": wanted}, "url": "rule"}]})).unwrap();
        for (query, expected) in [
            ("page=faq&%C3%A9=1&empty", "rule"),
            ("x&empty=&page=no&é&p%61ge=Q+%26%20A%2B", "rule"),
            ("page&page&page&page=faq&é&empty", "rule"),
            ("page&page&page&page&page=faq&é&empty", "default"),
            ("page=faq&é=1", "default"),
            ("page=faq&é=1&empty=1", "default"),
            ("page=FAQ&é=1&empty", "default"),
            ("page=faq2&é=1&empty", "default"),
            ("", "default"),
        ] {
            let visit = Visit { query: query.as_bytes(), ..Visit::default() };
            assert_eq!(destination_for("default", &options, &visit).unwrap().location, expected, "{query}");
        }
    }

    #[test]
    fn a_split_follows_its_weights() {
        let split = json!([{"url": "a", "weight": 4}, {"url": "b", "weight": 0}, {"url": "c", "weight": 1}]);
        let (mut field, mut random) = (Vec::new(), SmallRng::seed_from_u64(1));
        Routing::encode(None, &serde_json::from_value(json!({"split": split})).unwrap(), &mut field);

        let mut counts = [0; 3];
        for _ in 0..10_000 {
            let url = draw_variant(&Routing::find(&field).unwrap(), &mut random).unwrap();
            counts[usize::from(url[0] - b'a')] += 1;
        }
        assert!((7800..8200).contains(&counts[0]) && counts[1] == 0, "{counts:?}");
    }
}
