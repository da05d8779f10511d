//! The edge's fixed responses, prepared once, and the pages and files that a domain has of its own.

use std::sync::Arc;

use arc_swap::ArcSwap;

use super::redirect::write_domain_location;
use crate::edge::serving::decide::{self, Page, Resource, ResourceDecision};
use crate::edge::shared::Shared;
use crate::edge::shared::domains::Domains;
use crate::http::response::{DateHeader, NEVER_CACHE, Prepared, content_length, end_head, header, status_line};
use crate::http::{Method, RequestHead};
use crate::link::Domain;

/// A domain's page may have the same origin as the console. The sandbox gives it an origin of its own and runs none of
/// its scripts, so nothing in it or embedded by it can act as an admin who is signed in.
const OWN_PAGE_HEADERS: &[(&str, &str)] = &[
    ("Content-Type", "text/html; charset=utf-8"),
    ("Cache-Control", NEVER_CACHE),
    ("Content-Security-Policy", "sandbox allow-forms allow-popups allow-popups-to-escape-sandbox"),
];

/// How one of a domain's texts is served.
pub struct DomainText {
    status: u16,
    headers: &'static [(&'static str, &'static str)],
}

impl DomainText {
    pub const ROBOTS: Self = Self {
        status: 200,
        headers: &[("Content-Type", "text/plain; charset=utf-8"), ("Cache-Control", "public, max-age=3600")],
    };
    /// No CDN may keep it, so a change needs no purge.
    pub const APP_LINKS: Self =
        Self { status: 200, headers: &[("Content-Type", "application/json"), ("Cache-Control", NEVER_CACHE)] };
    const NOT_FOUND: Self = Self { status: 404, headers: OWN_PAGE_HEADERS };
    const GONE: Self = Self { status: 410, headers: OWN_PAGE_HEADERS };

    pub fn write(&self, text: &str, head: &RequestHead, date: &DateHeader, out: &mut Vec<u8>) {
        status_line(out, self.status);
        for (name, value) in self.headers {
            header(out, name, value.as_bytes());
        }
        content_length(out, text.len());
        end_head(out, date, head.persistence);

        if head.method != Method::Head {
            out.extend_from_slice(text.as_bytes());
        }
    }
}

fn own_page(page: Page, domain: &Domain) -> Option<(DomainText, &str)> {
    match page {
        Page::NotFound => Some((DomainText::NOT_FOUND, domain.not_found_html.as_deref()?)),
        Page::Gone => Some((DomainText::GONE, domain.gone_html.as_deref()?)),
        _ => None,
    }
}

pub struct Pages {
    domains: Arc<ArcSwap<Domains>>,
    home: Prepared,
    favicon: Prepared,
    not_found: Prepared,
    not_allowed: Prepared,
    gone: Prepared,
    unavailable: Prepared,
}

impl Pages {
    pub fn new(shared: &Shared) -> Self {
        const DAY: (&str, &str) = ("Cache-Control", "public, max-age=86400");
        Self {
            domains: shared.domains.clone(),
            home: Prepared::page(
                200,
                None,
                "Short links",
                "This address serves short links. Check that you have the whole link.",
            ),
            favicon: Prepared::new(204, &[DAY], ""),
            not_found: Prepared::page(
                404,
                None,
                "Link not found",
                "There is no link here. Check it for typing mistakes; capitals matter.",
            ),
            not_allowed: Prepared::page(
                405,
                Some(("Allow", "GET, HEAD")),
                "Method not allowed",
                "This link can only be opened, with GET or HEAD.",
            ),
            gone: Prepared::page(410, None, "Link no longer available", "This link has expired or has been removed."),
            unavailable: Prepared::page(
                503,
                Some(("Retry-After", "1")),
                "Try again in a moment",
                "This link cannot be looked up right now.",
            ),
        }
    }

    /// Writes the domain's own version of the page if it has one, and otherwise Carom's.
    pub fn write(&self, page: Page, head: &RequestHead, date: &DateHeader, out: &mut Vec<u8>) {
        match own_page(page, &self.domains.load().find(head.host).domain) {
            Some((kind, html)) => kind.write(html, head, date, out),
            None => self.get(page).write(out, date, head.persistence, head.method != Method::Head),
        }
    }

    /// The response that `write` would give on this host. Unlike `write`, this allocates.
    pub fn prepare(&self, page: Page, host: &[u8]) -> Prepared {
        match own_page(page, &self.domains.load().find(host).domain) {
            Some((kind, html)) => Prepared::new(kind.status, kind.headers, html),
            None => self.get(page).clone(),
        }
    }

    /// What opening an unknown code gets. If a link's form was sent, a redirect is a 303, which does not pass it on.
    pub fn prepare_for_unknown_code(&self, head: &RequestHead) -> Prepared {
        let (domains, mut opening) = (self.domains.load(), *head);
        opening.method = Method::Get;
        let decision = decide::for_resource(Resource::Unknown, domains.find(head.host), &opening);
        let ResourceDecision::Redirect { target, keep_path, status } = decision else {
            return self.prepare(Page::NotFound, head.host);
        };

        let mut location = Vec::new();
        write_domain_location(&mut location, target, keep_path.then_some(head));
        let status = if head.method == Method::Other { 303 } else { status.number() };
        Prepared::new(status, &[("Location", &*String::from_utf8_lossy(&location)), ("Cache-Control", NEVER_CACHE)], "")
    }

    fn get(&self, page: Page) -> &Prepared {
        match page {
            Page::Home => &self.home,
            Page::Favicon => &self.favicon,
            Page::NotFound => &self.not_found,
            Page::MethodNotAllowed => &self.not_allowed,
            Page::Gone => &self.gone,
            Page::Unavailable => &self.unavailable,
        }
    }
}
