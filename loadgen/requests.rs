//! Choosing the next request, and writing it as a browser would.

use std::io::Write;

use rand::RngExt;
use rand::rngs::SmallRng;
use rand_distr::{Distribution, Zipf};

use crate::links::{Links, Target};
use crate::options::{Mix, Options};
use crate::seed;

/// Links are fetched this many at a time, so that their cache misses overlap.
const PICKS: usize = 128;

/// What a desktop browser sends when it follows a link: about 700 bytes with the request line.
const BROWSER_HEADERS: &str = include_str!("browser-fields.txt");

/// User agents, each after its share in a hundred.
const AGENTS: &str = include_str!("visitors.txt");

/// The headers of `count` visitors, in the order of their visits. Two in five have no referrer, and the rest come from
/// a few sites more than others. After the first hundred, browsers have other versions, and half of the referrers are
/// sites that no other visitor comes from.
fn visitors(count: usize) -> Vec<String> {
    let shares = AGENTS.lines().filter_map(|line| line.split_once(' '));
    let agents = shares.flat_map(|(share, agent)| std::iter::repeat_n(agent, share.parse().expect("it is a number")));
    let agents = Vec::from_iter(agents);

    let visitor = |place: usize| {
        let (number, hundred) = (place * 37 % 100, place / 100);
        let agent = agents[number].replace("140.0", &format!("{}.{}", 140 - hundred % 40, hundred / 40));
        let site = if hundred > 0 && place.is_multiple_of(2) { place } else { 100 / (number * 37 % 100 + 1) };
        let lines = BROWSER_HEADERS.lines().filter_map(|line| match line.split(':').next() {
            Some("User-Agent") => Some(format!("User-Agent: {agent}\r\n")),
            Some("Referer") => (number % 5 > 1).then(|| format!("Referer: https://site{site}.example/\r\n")),
            _ => Some(format!("{line}\r\n")),
        });
        String::from_iter(lines)
    };
    (0..count).map(visitor).collect()
}

#[derive(Clone, Copy)]
pub enum Request {
    Follow(Target),
    Miss(u64),
    /// Creates a link to the destination with this number.
    Create(u64),
}

pub struct Requests<'a> {
    options: &'a Options,
    links: &'a Links,
    random: SmallRng,
    zipf: Zipf<f64>,
    /// This thread's share of the links, for `Mix::Each`.
    unvisited: std::iter::StepBy<std::ops::Range<usize>>,
    picked: Vec<Target>,
    /// For each host, the end of the request line and the `Host` header.
    host_lines: Vec<String>,
    visitors: Vec<String>,
    /// The visitor who makes the next request.
    visitor: usize,
    create_fields: String,
}

impl<'a> Requests<'a> {
    pub fn new(options: &'a Options, links: &'a Links, hosts: &[String], number: usize, of: usize) -> Self {
        let key = options.key.as_ref().map(|key| key.reveal()).unwrap_or_default();
        Self {
            options,
            links,
            random: rand::make_rng(),
            zipf: Zipf::new(links.len().max(1) as f64, options.zipf_s).expect("the exponent is not negative"),
            unvisited: (number..links.len()).step_by(of),
            picked: Vec::with_capacity(PICKS),
            host_lines: hosts.iter().map(|host| format!(" HTTP/1.1\r\nHost: {host}\r\n")).collect(),
            visitors: visitors(options.visitors as usize),
            visitor: 0,
            create_fields: format!("Authorization: Bearer {key}\r\nContent-Type: application/json\r\n"),
        }
    }

    /// `None` once `Mix::Each` has been through its links.
    #[inline]
    pub fn next(&mut self) -> Option<Request> {
        let Options { misses, creates, .. } = *self.options;
        self.visitor = (self.visitor + 1) % self.visitors.len();
        match if misses + creates > 0.0 { self.random.random() } else { 1.0 } {
            draw if draw < misses => return Some(Request::Miss(self.random.random())),
            draw if draw < misses + creates => return Some(Request::Create(self.random.random())),
            _ => {}
        }
        if self.picked.is_empty() {
            self.pick();
        }
        self.picked.pop().map(Request::Follow)
    }

    fn pick(&mut self) {
        let places: [Option<usize>; PICKS] = std::array::from_fn(|_| match self.options.mix {
            Mix::Zipf => Some(self.zipf.sample(&mut self.random) as usize - 1),
            Mix::Uniform => Some(self.random.random_range(0..self.links.len())),
            Mix::One => Some(0),
            Mix::Each => self.unvisited.next(),
        });
        self.picked.extend(places.into_iter().flatten().map(|place| self.links.targets[place]));
    }

    #[inline]
    pub fn draws_reconnect(&mut self) -> bool {
        self.options.reconnect > 0.0 && self.random.random_bool(self.options.reconnect)
    }

    #[inline]
    pub fn write(&self, request: &Request, host: usize, closes: bool, out: &mut Vec<u8>) {
        let (host_line, visitor) = (&self.host_lines[host], &self.visitors[self.visitor]);
        let end: &[u8] = if closes { b"Connection: close\r\n\r\n" } else { b"Connection: keep-alive\r\n\r\n" };
        match request {
            Request::Follow(target) => {
                for part in [b"GET ", self.links.path(target), host_line.as_bytes(), visitor.as_bytes(), end] {
                    out.extend_from_slice(part);
                }
            }
            Request::Miss(_) => {
                write!(out, "GET {}{host_line}{visitor}", self.describe(request)).expect("a Vec takes any write");
                out.extend_from_slice(end);
            }
            Request::Create(number) => {
                let body = format!("{{\"long_url\":\"{}\"}}", seed::destination(*number));
                write!(out, "POST /api/v1/urls{host_line}{}Content-Length: {}\r\n", self.create_fields, body.len())
                    .expect("a Vec takes any write");
                out.extend_from_slice(end);
                out.extend_from_slice(body.as_bytes());
            }
        }
    }

    /// The request's path.
    pub fn describe(&self, request: &Request) -> String {
        match request {
            Request::Follow(target) => String::from_utf8_lossy(self.links.path(target)).into_owned(),
            Request::Miss(number) => format!("/missing-{number:x}"),
            Request::Create(_) => "/api/v1/urls".into(),
        }
    }
}
