//! What a run found.

use std::collections::BTreeSet;
use std::io::Write;
use std::time::Duration;

use hdrhistogram::Histogram;
use indicatif::HumanCount;
use rustls::HandshakeKind;
use serde::Serialize;

use crate::options::{Mix, Options};
use crate::tls::Negotiated;
use crate::usage::Usage;

const EXAMPLES_MAX: usize = 5;

/// One thread's results.
pub struct Counts {
    pub redirects: u64,
    pub misses: u64,
    pub creates: u64,
    pub wrong: u64,
    pub unavailable: u64,
    pub broken: u64,
    pub unsent: u64,
    pub connections: u64,
    pub latency_ns: Histogram<u64>,
    pub elapsed: Duration,
    /// How many handshakes had each outcome.
    handshakes: Vec<(Negotiated, u64)>,
    examples: Vec<String>,
}

impl Default for Counts {
    fn default() -> Self {
        Self {
            redirects: 0,
            misses: 0,
            creates: 0,
            wrong: 0,
            unavailable: 0,
            broken: 0,
            unsent: 0,
            connections: 0,
            latency_ns: Histogram::new_with_bounds(100, 3_600_000_000_000, 2).expect("the bounds are valid"),
            elapsed: Duration::ZERO,
            handshakes: Vec::new(),
            examples: Vec::new(),
        }
    }
}

impl Counts {
    pub fn responses(&self) -> u64 {
        self.redirects + self.misses + self.creates + self.wrong + self.unavailable
    }

    pub fn add_handshake(&mut self, negotiated: Negotiated) {
        match self.handshakes.iter_mut().find(|(known, _)| *known == negotiated) {
            Some((_, count)) => *count += 1,
            None => self.handshakes.push((negotiated, 1)),
        }
    }

    /// Keeps the first few things that went wrong.
    pub fn note(&mut self, example: impl FnOnce() -> String) {
        if self.examples.len() < EXAMPLES_MAX {
            self.examples.push(example());
        }
    }
}

#[derive(Serialize)]
pub struct Report {
    seconds: f64,
    links: usize,
    pipeline: u16,
    connections_opened: u64,
    /// Correct responses per second.
    rate: f64,
    redirects: u64,
    misses: u64,
    creates: u64,
    wrong: u64,
    /// Answered with 503.
    unavailable: u64,
    /// Never answered.
    broken: u64,
    /// Due at the fixed rate, but never sent, because every connection was waiting.
    unsent: u64,
    latency_us: Latency,
    #[serde(skip_serializing_if = "Option::is_none")]
    tls: Option<Handshakes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    server: Option<Usage>,
    examples: Vec<String>,
}

#[derive(Default, Serialize)]
struct Handshakes {
    full: u64,
    resumed: u64,
    /// Those of the full ones in which the server asked for a second hello, with another key exchange.
    retried: u64,
    versions: BTreeSet<String>,
    key_exchanges: BTreeSet<String>,
    ciphers: BTreeSet<String>,
}

impl Handshakes {
    fn of(threads: &[Counts]) -> Self {
        let mut all = Self::default();
        for (negotiated, count) in threads.iter().flat_map(|thread| &thread.handshakes) {
            if negotiated.kind == HandshakeKind::Resumed {
                all.resumed += count;
            } else {
                all.full += count;
            }
            if negotiated.kind == HandshakeKind::FullWithHelloRetryRequest {
                all.retried += count;
            }
            all.versions.insert(format!("{:?}", negotiated.version).replace('_', "."));
            all.key_exchanges.extend(negotiated.group.map(|group| format!("{group:?}")));
            all.ciphers.insert(format!("{:?}", negotiated.cipher).replace("TLS13_", "TLS_"));
        }
        all
    }
}

#[derive(Serialize)]
struct Latency {
    p50: f64,
    p90: f64,
    p99: f64,
    p99_9: f64,
    max: f64,
}

impl Report {
    pub fn new(options: &Options, threads: Vec<Counts>, server: Option<Usage>, links: usize) -> Self {
        let sum = |field: fn(&Counts) -> u64| threads.iter().map(field).sum::<u64>();
        let latency = threads.iter().fold(Counts::default().latency_ns, |all, thread| all + &thread.latency_ns);
        let at = |quantile| latency.value_at_quantile(quantile) as f64 / 1000.0;
        let seconds = threads.iter().map(|thread| thread.elapsed).max().unwrap_or_default().as_secs_f64();
        Self {
            seconds,
            links,
            pipeline: options.pipeline,
            connections_opened: sum(|thread| thread.connections),
            rate: sum(|thread| thread.redirects + thread.misses + thread.creates) as f64 / seconds,
            redirects: sum(|thread| thread.redirects),
            misses: sum(|thread| thread.misses),
            creates: sum(|thread| thread.creates),
            wrong: sum(|thread| thread.wrong),
            unavailable: sum(|thread| thread.unavailable),
            broken: sum(|thread| thread.broken),
            unsent: sum(|thread| thread.unsent),
            latency_us: Latency { p50: at(0.5), p90: at(0.9), p99: at(0.99), p99_9: at(0.999), max: at(1.0) },
            tls: options.url.is_https().then(|| Handshakes::of(&threads)),
            server,
            examples: threads.into_iter().flat_map(|thread| thread.examples).take(EXAMPLES_MAX).collect(),
        }
    }

    pub fn passes(&self, options: &Options) -> bool {
        let skipped_links = options.mix == Mix::Each && self.redirects < self.links as u64;
        self.wrong == 0 && !skipped_links && (options.allow_outages || self.unavailable + self.broken == 0)
    }

    pub fn print(&self, as_json: bool) -> anyhow::Result<()> {
        let mut out = std::io::stdout();
        if as_json {
            return Ok(writeln!(out, "{}", serde_json::to_string_pretty(self)?)?);
        }
        let kind = if self.pipeline == 1 { "unpipelined".into() } else { format!("pipelined {} deep", self.pipeline) };
        writeln!(out, "rate      {}/s, {kind}, over {:.1} s", HumanCount(self.rate as u64), self.seconds)?;
        let [redirects, misses, creates, wrong, unavailable, broken, unsent] =
            [self.redirects, self.misses, self.creates, self.wrong, self.unavailable, self.broken, self.unsent]
                .map(HumanCount);
        writeln!(out, "right     {redirects} redirects, {misses} misses, {creates} creates")?;
        writeln!(out, "failed    {wrong} wrong, {unavailable} unavailable, {broken} unanswered")?;
        if self.unsent > 0 {
            writeln!(out, "behind    {unsent} requests were due and never sent")?;
        }
        let Latency { p50, p90, p99, p99_9, max } = self.latency_us;
        let [p50, p90, p99, p99_9, max] = [p50, p90, p99, p99_9, max].map(|us| us / 1000.0);
        writeln!(
            out,
            "latency   p50 {p50:.3} ms, p90 {p90:.3} ms, p99 {p99:.3} ms, p99.9 {p99_9:.3} ms, max {max:.3} ms"
        )?;
        if let Some(tls) = &self.tls {
            let [full, resumed] = [tls.full, tls.resumed].map(HumanCount);
            let agreed = tls.versions.iter().chain(&tls.key_exchanges).chain(&tls.ciphers);
            let agreed = Vec::from_iter(agreed.map(String::as_str)).join(", ");
            writeln!(out, "tls       {full} full and {resumed} resumed handshakes; {agreed}")?;
        }
        if let Some(server) = self.server.as_ref().filter(|server| server.responses > 0) {
            let cost_us = server.cpu_seconds * 1e6 / server.responses as f64;
            let percent = server.cpu_seconds / server.seconds * 100.0;
            writeln!(out, "server    {cost_us:.2} µs of CPU a response, {percent:.0}% of a core")?;
        }
        self.examples.iter().for_each(|example| eprintln!("  {example}"));
        Ok(())
    }
}
