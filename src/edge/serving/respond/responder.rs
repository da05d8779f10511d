//! One core's writer of responses.

use std::net::IpAddr;
use std::sync::Arc;

use arc_swap::ArcSwap;
use rand::SeedableRng;
use rand::rngs::SmallRng;

use super::counter::ClickCounter;
use super::pages::{DomainText, Pages};
use super::recorder::{ClickRecorder, SentTo};
use super::redirect::{self, Caching, Target};
use crate::edge::serving::decide::{self, Page, Resource, ResourceDecision, Routed};
use crate::edge::shared::Shared;
use crate::edge::shared::country::CountryFinder;
use crate::edge::shared::domains::{Domains, ServedDomain};
use crate::edge::shared::visit::{AdmittedVisit, GuardedLink};
use crate::http::response::{DateHeader, end_head};
use crate::http::{Method, RequestHead};
use crate::link::{LinkKey, NO_DESTINATION};
use crate::table::KeyHash;
use crate::wire::{Provenance, Record};

pub struct Responder {
    pub counter: ClickCounter,
    /// Set, in place of a response, if the request is for a link on which only a writer can decide.
    pub guarded_link: Option<Box<GuardedLink>>,
    recorder: ClickRecorder,
    countries: Arc<CountryFinder>,
    domains: Arc<ArcSwap<Domains>>,
    /// For splits.
    random: SmallRng,
    pages: Pages,
    date: DateHeader,
    now_ms: i64,
}

impl Responder {
    pub fn new(shared: &Shared, core: usize) -> Self {
        Self {
            counter: ClickCounter::new(shared, core),
            guarded_link: None,
            recorder: ClickRecorder::new(shared, core),
            countries: shared.countries.clone(),
            domains: shared.domains.clone(),
            random: SmallRng::seed_from_u64(rand::random()),
            pages: Pages::new(shared),
            date: DateHeader::new(0),
            now_ms: 0,
        }
    }

    #[inline]
    pub fn set_time(&mut self, unix_ms: i64) {
        self.now_ms = unix_ms;
        self.date.set(unix_ms as u64 / 1000);
    }

    /// Sets the address that is recorded with the following clicks.
    #[inline]
    pub fn set_peer(&mut self, peer: Option<IpAddr>) {
        self.recorder.peer = peer;
    }

    #[inline]
    pub fn now_ms(&self) -> i64 {
        self.now_ms
    }

    pub fn date(&self) -> &DateHeader {
        &self.date
    }

    /// Sends the clicks so far to the collector. Returns false if some are left because a channel is full.
    pub fn flush(&mut self) -> bool {
        let details_sent = self.recorder.flush();
        let totals_sent = self.counter.flush();
        details_sent && totals_sent
    }

    /// Writes a redirect from the hot cache, and records the click's details. The hot cache has counted the click.
    #[inline]
    pub fn cached_redirect(&mut self, cached: &[u8], key: LinkKey, head: &RequestHead, out: &mut Vec<u8>) {
        if head.method != Method::Head {
            self.recorder.record(key, &head.visitor, cached, self.now_ms);
        }
        out.extend_from_slice(cached);
        end_head(out, &self.date, head.persistence);
    }

    /// Writes a link's redirect up to its `Date` header, and returns those bytes, which the hot cache may keep.
    /// `finish_redirect` must follow.
    #[inline]
    pub fn begin_redirect<'a>(
        &self,
        record: &Record,
        destination: &[u8],
        caching: Caching,
        head: &RequestHead,
        out: &'a mut Vec<u8>,
    ) -> &'a [u8] {
        let start = out.len();
        redirect::write(out, record, Target { destination, added: None }, head.query, self.now_ms, caching);
        &out[start..]
    }

    /// Ends the redirect, counts the click and records its details. A HEAD request is not a click. `begun_bytes` is
    /// the length of what `begin_redirect` returned.
    #[inline]
    pub fn finish_redirect(
        &mut self,
        hash: KeyHash,
        key: LinkKey,
        begun_bytes: usize,
        head: &RequestHead,
        out: &mut Vec<u8>,
    ) {
        if head.method != Method::Head {
            self.counter.add_one(hash, key);
            self.recorder.record(key, &head.visitor, &out[out.len() - begun_bytes..], self.now_ms);
        }
        end_head(out, &self.date, head.persistence);
    }

    /// Writes a whole redirect that depends on the visitor or on the path, and counts the click. No cache may keep it.
    #[inline(never)]
    pub fn routed_redirect(
        &mut self,
        record: &Record,
        routed: Routed,
        hash: KeyHash,
        head: &RequestHead,
        out: &mut Vec<u8>,
    ) {
        let country = || self.countries.of_request(&head.visitor, self.recorder.peer);
        let destination = decide::destination(&routed, head, &country, &mut self.random);
        if destination == NO_DESTINATION.as_bytes() {
            let domains = self.domains.load();
            return self.resource(decide::for_resource(Resource::Unknown, domains.find(head.host), head), head, out);
        }

        let (target, start) = (Target { destination, added: routed.added }, out.len());
        redirect::write(out, record, target, head.query, self.now_ms, Caching::Nobody);
        if head.method != Method::Head {
            self.counter.add_one(hash, record.key);
            let reported = if routed.routing.varies() { destination } else { b"" };
            self.recorder.record_routed(
                record.key,
                &head.visitor,
                reported,
                SentTo::Redirect(&out[start..]),
                self.now_ms,
            );
        }
        end_head(out, &self.date, head.persistence);
    }

    /// A visit to a link that has expired is not a click.
    pub fn expired_redirect(&self, expired_url: &[u8], head: &RequestHead, out: &mut Vec<u8>) {
        redirect::write_for_expired(out, expired_url);
        end_head(out, &self.date, head.persistence);
    }

    #[cold]
    pub fn leave_to_writer(&mut self, record: &Record, added: Option<&[u8]>) {
        self.guarded_link = Some(Box::new(GuardedLink {
            domain: record.key.domain,
            code: record.key.code.into(),
            extra_path: added.map(Into::into),
            changed_at_ms: Provenance::of(record).and_then(|link| link.changed_at_ms),
            is_preview: false,
        }));
    }

    /// Responds for a path that no link answers. A writer decides if the path asks for a preview.
    #[cold]
    pub fn unknown_code(&mut self, served: &ServedDomain, path: &[u8], head: &RequestHead, out: &mut Vec<u8>) {
        let Some(code) = decide::previewed_code(path, head) else {
            return self.resource(decide::for_resource(Resource::Unknown, served, head), head, out);
        };
        self.guarded_link = Some(Box::new(GuardedLink {
            domain: served.id,
            code: code.into(),
            extra_path: None,
            changed_at_ms: None,
            is_preview: true,
        }));
    }

    pub fn count_admitted(&mut self, hash: KeyHash, visit: &AdmittedVisit) {
        let mut head = RequestHead::parse(&visit.head).ok().flatten().expect("the core has parsed this head");
        head.visitor.referrer = visit.referrer.as_bytes();
        if head.method != Method::Head {
            self.set_peer(visit.peer);
            self.counter.add_one(hash, visit.link.key());
            let sent_to = SentTo::Sealed(visit.sealed_location.as_bytes());
            self.recorder.record_routed(
                visit.link.key(),
                &head.visitor,
                visit.destination.as_bytes(),
                sent_to,
                self.now_ms,
            );
        }
    }

    pub fn page(&self, page: Page, head: &RequestHead, out: &mut Vec<u8>) {
        self.pages.write(page, head, &self.date, out);
    }

    pub fn resource(&self, decision: ResourceDecision, head: &RequestHead, out: &mut Vec<u8>) {
        match decision {
            ResourceDecision::Page(page) => self.page(page, head, out),
            ResourceDecision::Robots(text) => DomainText::ROBOTS.write(text, head, &self.date, out),
            ResourceDecision::AppLinks(text) => DomainText::APP_LINKS.write(text, head, &self.date, out),
            ResourceDecision::Redirect { target, keep_path, status } => {
                redirect::write_for_domain(out, status, target, keep_path.then_some(head));
                end_head(out, &self.date, head.persistence);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::edge::serving::testing::{TestEdge, link, parse, request};
    use crate::link::RedirectStatus;
    use crate::wire::clicks::Rows;

    #[test]
    fn a_redirect_forwards_the_query_is_not_cached_past_its_expiry_and_counts_unless_it_is_a_head() {
        let edge = TestEdge::new();
        let mut responder = Responder::new(&edge.shared, 0);
        let record =
            Record { status: RedirectStatus::Moved, forward_query: true, expires_at_ms: Some(9_000), ..link("sale") };

        for method in ["GET", "HEAD", "GET"] {
            let request = request(method, "/sale?b=2");
            let (head, mut out) = (parse(&request), Vec::new());
            responder.begin_redirect(&record, b"https://shop.example/?a=1#top", Caching::Browsers, &head, &mut out);
            responder.finish_redirect(KeyHash(7), record.key, out.len(), &head, &mut out);

            assert_eq!(
                String::from_utf8(out).unwrap(),
                "HTTP/1.1 301 Moved Permanently\r\nLocation: https://shop.example/?a=1&b=2#top\r\n\
                 Cache-Control: private, max-age=9\r\nContent-Length: 0\r\nDate: Thu, 01 Jan 1970 00:00:00 GMT\r\n\r\n"
            );
        }

        assert!(responder.flush());
        let mut clicks = 0;
        edge.shared.totals.consume_each(|rows| clicks += Rows(rows).map(|row| row.clicks).sum::<u64>());
        assert_eq!(clicks, 2);
    }

    #[test]
    fn a_domains_redirect_keeps_the_path_and_query_only_if_asked_to() {
        let edge = TestEdge::new();
        let responder = Responder::new(&edge.shared, 0);
        let request = request("GET", "/sale?a=1");

        for (keep_path, location) in [(false, "https://old.example/"), (true, "https://old.example/sale?a=1")] {
            let mut out = Vec::new();
            let decision =
                ResourceDecision::Redirect { target: "https://old.example/", keep_path, status: RedirectStatus::Found };
            responder.resource(decision, &parse(&request), &mut out);
            assert!(out.starts_with(format!("HTTP/1.1 302 Found\r\nLocation: {location}\r\n").as_bytes()));
        }
    }
}
