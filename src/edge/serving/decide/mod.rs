//! The decide stage: choosing the response to a request, once what it names is known. These are pure functions of a
//! link or a domain, the request and the time.

use rand::Rng;

use crate::edge::shared::domains::ServedDomain;
use crate::http::{Method, RequestHead};
use crate::link::spelling::trimmed_forms;
use crate::link::{Code, RedirectStatus, ServedFile};
use crate::routing::{Platform, Visitor, added_path, draw_variant, is_safe_to_add, matching_rule};
use crate::wire::routing::{Prefix, Routing};
use crate::wire::{Guard, Provenance, Record};

const DEFAULT_ROBOTS_TXT: &str = "User-agent: *\nAllow: /\n";

/// What a request names, if that is not a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Root,
    Robots,
    Favicon,
    /// A file that says which apps may open the domain's links.
    AppLinks(ServedFile),
    /// A path at which a CA checks who controls the domain.
    CaChallenge,
    /// Any path on a domain that has been removed.
    RemovedDomain,
    /// A code that no link has.
    Unknown,
}

/// A response that is the same for every request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Page {
    Home,
    Favicon,
    NotFound,
    MethodNotAllowed,
    Gone,
    /// The edge cannot tell whether the link exists.
    Unavailable,
}

#[derive(Debug, PartialEq, Eq)]
pub enum LinkDecision<'a> {
    /// The same for every visitor.
    Redirect {
        destination: &'a [u8],
    },
    Routed(Routed<'a>),
    Expired {
        expired_url: &'a [u8],
    },
    /// The link has a password, a click limit or a warning page, or the path may ask for a preview of a link below it.
    AskWriter {
        added: Option<&'a [u8]>,
    },
    Page(Page),
}

/// A redirect that depends on the visitor, on chance, or on the path below a prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Routed<'a> {
    long_url: &'a [u8],
    pub routing: Routing<'a>,
    pub added: Option<&'a [u8]>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum ResourceDecision<'a> {
    /// To the domain's root URL or "not found" URL. `keep_path` appends the request's path and query.
    Redirect {
        target: &'a str,
        keep_path: bool,
        status: RedirectStatus,
    },
    AppLinks(&'a str),
    Robots(&'a str),
    Page(Page),
}

/// A hit in the hot cache skips this function. So a redirect that depends on more than the record and the time must
/// not be offered to the hot cache.
#[inline]
pub fn for_link<'a>(record: &Record<'a>, head: &RequestHead<'a>, now_ms: i64) -> LinkDecision<'a> {
    let Some(destination) = record.destination else { return for_record_without_destination(record, head, now_ms) };
    refusal(record, head, now_ms).map_or(LinkDecision::Redirect { destination }, LinkDecision::Page)
}

/// The page for a link that is open, if it does not redirect this request.
#[inline]
fn refusal(record: &Record, head: &RequestHead, now_ms: i64) -> Option<Page> {
    if record.expires_at_ms.is_some_and(|expiry| expiry <= now_ms) {
        Some(Page::Gone)
    } else if record.starts_at_ms.is_some_and(|start| now_ms < start) {
        Some(Page::NotFound)
    } else if head.method == Method::Other && !record.status.keeps_method() {
        Some(Page::MethodNotAllowed)
    } else {
        None
    }
}

/// The link is closed, or its optional fields say how it is served.
#[inline(never)]
fn for_record_without_destination<'a>(record: &Record<'a>, head: &RequestHead<'a>, now_ms: i64) -> LinkDecision<'a> {
    let prefix = Prefix::of(record);
    let added = prefix.and_then(|_| added_path(head.path, record.key.code));
    if added.is_some_and(|added| !is_safe_to_add(added)) {
        return LinkDecision::Page(Page::NotFound);
    }
    // Even if the link has expired, since only the writer knows its `expired_url`.
    if Guard::of(record).is_some() && Provenance::of(record).is_some_and(|link| !link.is_closed()) {
        return LinkDecision::AskWriter { added };
    }
    let may_be_preview = added.is_some_and(|added| added.ends_with(b"+")) && head.method != Method::Other;
    if may_be_preview && prefix.is_some_and(|prefix| prefix.has_links_below) {
        return LinkDecision::AskWriter { added };
    }
    let Some(routing @ Routing { long_url: Some(long_url), .. }) = Routing::of(record) else {
        let is_warned = Provenance::of(record).is_some_and(|link| link.warned && !link.is_closed());
        return if is_warned { LinkDecision::AskWriter { added } } else { LinkDecision::Page(Page::Gone) };
    };

    match (refusal(record, head, now_ms), routing.expired_url) {
        (Some(Page::Gone), Some(expired_url)) if head.method != Method::Other => LinkDecision::Expired { expired_url },
        (Some(page), _) => LinkDecision::Page(page),
        _ if routing.varies() || added.is_some() => LinkDecision::Routed(Routed { long_url, routing, added }),
        _ => LinkDecision::Redirect { destination: long_url },
    }
}

/// The URL of the first rule that matches, or else one of the split's, or else the link's own.
pub fn destination<'a>(
    Routed { long_url, routing, .. }: &Routed<'a>,
    head: &RequestHead,
    country: &dyn Fn() -> Option<[u8; 2]>,
    random: &mut impl Rng,
) -> &'a [u8] {
    let platform = &|| Platform::of(head.visitor.agent);
    let visitor = Visitor { platform, country, accept_language: head.visitor.accept_language, query: head.query };
    match matching_rule(routing, &visitor) {
        Some((_, url)) => url,
        None => draw_variant(routing, random).unwrap_or(long_url),
    }
}

/// The code whose preview `path` asks for, if no link has the whole path as its code. Punctuation may follow the `+`.
pub fn previewed_code<'a>(path: &'a [u8], head: &RequestHead) -> Option<&'a str> {
    if head.method == Method::Other || !path.contains(&b'+') {
        return None;
    }
    trimmed_forms(str::from_utf8(path).ok()?).find_map(|form| form.strip_suffix('+')).filter(|code| !code.is_empty())
}

pub fn for_resource<'a>(resource: Resource, served: &'a ServedDomain, head: &RequestHead) -> ResourceDecision<'a> {
    match resource {
        Resource::RemovedDomain => ResourceDecision::Page(Page::Gone),
        // Whoever answers under these paths can get a certificate for the domain, so they are never redirected.
        Resource::CaChallenge => ResourceDecision::Page(Page::NotFound),
        Resource::Unknown => for_unknown_code(served, head),
        _ if head.method == Method::Other => ResourceDecision::Page(Page::MethodNotAllowed),
        Resource::Root => match &served.domain.root_url {
            Some(target) => ResourceDecision::Redirect {
                target,
                keep_path: false,
                status: served.domain.root_status.unwrap_or_default(),
            },
            None => ResourceDecision::Page(Page::Home),
        },
        Resource::Robots => ResourceDecision::Robots(served.domain.robots_txt.as_deref().unwrap_or(DEFAULT_ROBOTS_TXT)),
        Resource::AppLinks(file) => ResourceDecision::AppLinks(served.domain.file(file).unwrap_or_default()),
        Resource::Favicon => ResourceDecision::Page(Page::Favicon),
    }
}

fn for_unknown_code<'a>(served: &'a ServedDomain, head: &RequestHead) -> ResourceDecision<'a> {
    // The "not found" URL may have a host that points at this edge and is not registered as a domain. A request for
    // that host has been redirected once already, and would loop.
    let is_loop = served.not_found_host.as_bytes().eq_ignore_ascii_case(head.host);
    let is_reserved = str::from_utf8(&head.path[1..]).is_ok_and(Code::is_reserved);

    match &served.domain.not_found_url {
        Some(target) if head.method != Method::Other && !is_loop && !is_reserved => ResourceDecision::Redirect {
            target,
            keep_path: served.domain.keep_path,
            status: served.domain.not_found_status.unwrap_or_default(),
        },
        _ => ResourceDecision::Page(Page::NotFound),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::edge::serving::testing::{DESTINATION, link, parse, request};
    use crate::link::{Domain, RedirectStatus};

    const REDIRECT: LinkDecision = LinkDecision::Redirect { destination: DESTINATION.as_bytes() };

    #[test]
    fn a_link_redirects_from_its_start_until_its_expiry_unless_it_is_disabled() {
        let get = request("GET", "/sale");
        let record = Record { starts_at_ms: Some(100), expires_at_ms: Some(200), ..link("sale") };

        assert_eq!(for_link(&record, &parse(&get), 99), LinkDecision::Page(Page::NotFound));
        assert_eq!(for_link(&record, &parse(&get), 100), REDIRECT);
        assert_eq!(for_link(&record, &parse(&get), 199), REDIRECT);
        assert_eq!(for_link(&record, &parse(&get), 200), LinkDecision::Page(Page::Gone));
        assert_eq!(for_link(&Record { destination: None, ..record }, &parse(&get), 99), LinkDecision::Page(Page::Gone));
    }

    #[test]
    fn a_post_is_redirected_only_with_a_status_that_keeps_the_method() {
        let post = request("POST", "/sale");
        let temporary = Record { status: RedirectStatus::Temporary, ..link("sale") };

        assert_eq!(for_link(&link("sale"), &parse(&post), 0), LinkDecision::Page(Page::MethodNotAllowed));
        assert_eq!(for_link(&temporary, &parse(&post), 0), REDIRECT);
    }

    #[test]
    fn an_unknown_code_goes_to_the_not_found_url_unless_that_is_unsafe() {
        let target = "https://old.example/";
        let domain = Domain { not_found_url: Some(target.into()), keep_path: true, ..Domain::default() };
        let served =
            ServedDomain { domain: Arc::new(domain), not_found_host: "old.example".into(), ..Default::default() };
        let decide = |resource, request: &str| for_resource(resource, &served, &parse(request));
        let get = request("GET", "/sale");

        assert_eq!(
            decide(Resource::Unknown, &get),
            ResourceDecision::Redirect { target, keep_path: true, status: RedirectStatus::Found }
        );
        for (resource, request) in [
            (Resource::Unknown, request("POST", "/sale")),
            (Resource::Unknown, request("GET", "/api/v1/urls")),
            (Resource::Unknown, get.replace("go.example", "OLD.example")),
            (Resource::CaChallenge, request("GET", "/.well-known/acme-challenge/token")),
        ] {
            assert_eq!(decide(resource, &request), ResourceDecision::Page(Page::NotFound), "{request}");
        }
    }
}
