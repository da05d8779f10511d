//! An edge that cannot hold every link in memory, or on its disk, answers as a simple model of the links says it may.
//!
//! Visitors request links all the time, while a seeded sequence of changes and faults runs. Each response must be a
//! version that the link had, and none older than the last one that the edge was seen to have caught up with.

use std::io::{BufRead, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::harness::*;

const FIRST_LINKS: usize = 6000;
const VISITORS: u64 = 4;
const LIMIT: &str = "CAROM_TABLE_BYTES_MAX";
const MEMORY: &str = "CAROM_TEST_TABLE_MEMORY_BYTES";

#[derive(Clone, Debug, PartialEq, Eq)]
enum Version {
    Missing,
    Open(String),
    Disabled,
    Deleted,
}

#[derive(Debug)]
struct History {
    versions: Vec<Version>,
    /// The edge may answer with this version or a later one.
    oldest_allowed: usize,
}

/// By the links' numbers.
struct Model(Mutex<Vec<History>>);

impl Version {
    fn matches(&self, response: &Response) -> bool {
        match self {
            Self::Missing => response.status == 404,
            Self::Open(long_url) => response.status == 302 && response.header("location") == Some(long_url),
            Self::Disabled | Self::Deleted => response.status == 410,
        }
    }
}

impl Model {
    fn len(&self) -> usize {
        self.0.lock().unwrap().len()
    }

    fn latest(&self, number: usize) -> Version {
        self.0.lock().unwrap()[number].versions.last().unwrap().clone()
    }

    /// Call this before making the change.
    fn push(&self, number: usize, version: Version) {
        let mut links = self.0.lock().unwrap();
        if number == links.len() {
            links.push(History { versions: vec![Version::Missing], oldest_allowed: 0 });
        }
        links[number].versions.push(version);
    }

    /// A link that has been acknowledged never gets a 404, whether or not the edge has caught up.
    fn acknowledge_creates(&self) {
        for history in self.0.lock().unwrap().iter_mut() {
            history.oldest_allowed = history.oldest_allowed.max(1);
        }
    }

    fn catch_up(&self, edge: &Edge) {
        edge.catch_up();
        for history in self.0.lock().unwrap().iter_mut() {
            history.oldest_allowed = history.versions.len() - 1;
        }
    }

    fn oldest_allowed(&self, number: usize) -> usize {
        self.0.lock().unwrap()[number].oldest_allowed
    }

    /// `oldest_allowed` is from before the request was sent.
    fn check(&self, number: usize, oldest_allowed: usize, response: &Response) {
        let allowed = self.0.lock().unwrap()[number].versions[oldest_allowed..].to_vec();
        assert!(
            allowed.iter().any(|version| version.matches(response)),
            "n{number}: {response:?} is not in {allowed:?}"
        );
    }

    fn check_all(&self, edge: &Edge, numbers: impl IntoIterator<Item = usize>) {
        check_numbered(edge.address, numbers, |number, response| {
            self.check(number, self.oldest_allowed(number), &response);
        });
    }
}

/// A few links get most of the requests and the changes, and the newest get some too.
fn pick(random: &mut StdRng, links: usize) -> usize {
    match random.random_range(0..4) {
        0 => random.random_range(0..links),
        1 => links - 1 - random.random_range(0..20),
        _ => (links as f64).powf(random.random::<f64>()) as usize - 1,
    }
}

/// Returns how many responses it has checked. The edge may be dead, or answer 503, at any time.
fn visit_until_done(address: SocketAddr, model: &Model, is_done: &AtomicBool, seed: u64) -> u64 {
    let (mut random, mut checked) = (StdRng::seed_from_u64(seed), 0);
    while !is_done.load(Relaxed) {
        std::thread::sleep(Duration::from_millis(5));
        let Ok(mut client) = TcpStream::connect(address).map(Client::over) else { continue };
        while !is_done.load(Relaxed) {
            std::thread::sleep(Duration::from_millis(1));
            let number = pick(&mut random, model.len());
            let (oldest_allowed, request) =
                (model.oldest_allowed(number), format!("GET /n{number} HTTP/1.1\r\nHost: h\r\n\r\n"));
            let is_sent = client.0.get_mut().write_all(request.as_bytes()).is_ok();
            if !is_sent || !client.0.fill_buf().is_ok_and(|bytes| !bytes.is_empty()) {
                break;
            }

            let response = client.read();
            if response.status != 503 {
                model.check(number, oldest_allowed, &response);
                checked += 1;
            }
        }
    }
    checked
}

struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

fn long_url(number: usize, step: u64, padding: usize) -> Version {
    Version::Open(format!("https://shop.example/{number}/{step}/{}", "x".repeat(padding)))
}

fn long_url_sql(step: u64, padding: usize) -> String {
    format!("'https://shop.example/' || number::text || '/{step}/' || repeat('x', {padding})")
}

struct Run<'a> {
    stack: Stack,
    model: &'a Model,
    random: StdRng,
    /// The values of `--table-bytes-max` among which restarts choose.
    limits: &'a [Option<&'a str>],
    /// Counters that must not stay at zero, each with its sum over the edge's earlier processes.
    counters: Vec<(&'a str, f64)>,
}

impl Run<'_> {
    fn api(&self) -> Api {
        Api::new(self.stack.writer.address, &self.stack.admin_key)
    }

    fn step(&mut self, step: u64) {
        let links = self.model.len();
        match self.random.random_range(0..20) {
            0..=6 => (0..4).for_each(|_| self.change_one_link(step)),
            7..=8 => self.create_one_link(step),
            9 => self.create_many_links(step),
            10..=11 => self.edit_many_links(step),
            12..=14 => {
                let numbers = Vec::from_iter((0..600).map(|_| self.random.random_range(0..links)));
                self.model.check_all(&self.stack.edge, numbers);
            }
            15..=16 => self.kill_edge(),
            17..=18 => self.upgrade_edge(),
            _ => self.stack.writer.restart(),
        }
        self.model.acknowledge_creates();
        if self.random.random_bool(0.5) {
            self.model.catch_up(&self.stack.edge);
        }
    }

    fn change_one_link(&mut self, step: u64) {
        let number = pick(&mut self.random, self.model.len());
        let (api, path) = (self.api(), format!("urls/n{number}"));
        match self.random.random_range(0..10) {
            _ if self.model.latest(number) == Version::Deleted => {}
            0 => {
                self.model.push(number, Version::Deleted);
                api.delete(&path).is(204);
            }
            1..=3 => {
                self.model.push(number, Version::Disabled);
                api.patch(&path, json!({"disabled": true})).is(200);
            }
            // Some edits make a link too large for a small table.
            choice => {
                let version = long_url(number, step, if choice == 4 { 9000 } else { 100 * choice });
                self.model.push(number, version.clone());
                let Version::Open(long_url) = version else { unreachable!() };
                api.patch(&path, json!({"long_url": long_url, "disabled": false})).is(200);
            }
        }
    }

    fn create_one_link(&mut self, step: u64) {
        let number = self.model.len();
        let Version::Open(long_url) = long_url(number, step, 50) else { unreachable!() };
        self.model.push(number, Version::Open(long_url.clone()));
        self.api().create(json!({"long_url": long_url, "custom_alias": format!("n{number}")}));
        self.model.acknowledge_creates();
        self.model.check_all(&self.stack.edge, [number]);
    }

    fn create_many_links(&mut self, step: u64) {
        let numbers = self.model.len()..self.model.len() + 400;
        numbers.clone().for_each(|number| self.model.push(number, long_url(number, step, 300)));
        self.stack.postgres.add_numbered(numbers, &long_url_sql(step, 300));
    }

    fn edit_many_links(&mut self, step: u64) {
        let (remainder, padding) = (self.random.random_range(0..7), self.random.random_range(200..700));
        for number in (remainder..self.model.len()).step_by(7) {
            if matches!(self.model.latest(number), Version::Open(_)) {
                self.model.push(number, long_url(number, step, padding));
            }
        }
        let condition = format!("number % 7 = {remainder} AND NOT disabled");
        self.stack.postgres.edit_numbered(&condition, &long_url_sql(step, padding));
    }

    fn add_up_counters(&mut self) {
        for (name, sum) in &mut self.counters {
            *sum += self.stack.edge.metric(name);
        }
    }

    fn kill_edge(&mut self) {
        self.add_up_counters();
        let limit = self.limits[self.random.random_range(0..self.limits.len())];
        self.stack.edge.set_variable(LIMIT, limit);
        self.stack.edge.restart();
        self.stack.edge.process.wait_for_log("the edge is ready");
    }

    fn upgrade_edge(&mut self) {
        self.add_up_counters();
        let process = &self.stack.edge.process;
        let starts = || process.log().matches("the edge is ready").count();
        let before = starts();
        process.signal(Signal::USR2);
        wait_for("the upgrade", || starts() > before);
    }
}

fn check_against_the_model(memory_bytes: Option<&str>, limits: &[Option<&str>], counters: &[&str]) {
    let seed = std::env::var("CAROM_SEED").map_or(1, |seed| seed.parse().unwrap());
    eprintln!("CAROM_SEED={seed}");
    let (mut stack, model, is_done) = (Stack::start(), Model(Mutex::default()), AtomicBool::new(false));
    stack.edge.set_variable(MEMORY, memory_bytes);
    stack.edge.set_variable(LIMIT, limits[0]);
    (0..FIRST_LINKS).for_each(|number| model.push(number, long_url(number, 0, 400)));
    stack.postgres.add_numbered(0..FIRST_LINKS, &long_url_sql(0, 400));
    model.catch_up(&stack.edge);
    stack.edge.restart();
    stack.edge.process.wait_for_log("the edge is ready");

    let (address, counters) = (stack.edge.address, Vec::from_iter(counters.iter().map(|&name| (name, 0.0))));
    let mut run = Run { stack, model: &model, random: StdRng::seed_from_u64(seed), limits, counters };
    std::thread::scope(|scope| {
        let (stop_visitors, model, is_done) = (SetOnDrop(&is_done), &model, &is_done);
        let visit = |number| scope.spawn(move || visit_until_done(address, model, is_done, seed + number));
        let visitors = Vec::from_iter((1..=VISITORS).map(visit));

        model.check_all(&run.stack.edge, 0..FIRST_LINKS);
        for step in 1..=30 * soak() {
            run.step(step);
        }
        // Every seed ends with both kinds of restart, in the middle of edits.
        for (step, restart) in [(u64::MAX - 1, Run::kill_edge as fn(&mut _)), (u64::MAX, Run::upgrade_edge)] {
            run.edit_many_links(step);
            restart(&mut run);
        }
        model.catch_up(&run.stack.edge);
        model.check_all(&run.stack.edge, 0..model.len());

        drop(stop_visitors);
        assert!(visitors.into_iter().all(|visitor| visitor.join().unwrap() > 0));
    });

    run.add_up_counters();
    assert!(run.counters.iter().all(|&(_, sum)| sum > 0.0), "{:?}", run.counters);
    assert_eq!(run.stack.edge.metric("table_damaged_shards"), 0.0);
}

#[test]
fn a_bounded_edge_agrees_with_the_model_even_as_its_limit_comes_and_goes() {
    let limits = [Some("1048576"), Some("1048576"), Some("2000000"), None];
    check_against_the_model(None, &limits, &["table_evictions_total", r#"fetches_total{source="writer"}"#]);
}

#[test]
fn a_full_copy_that_is_larger_than_memory_agrees_with_the_model() {
    let counters = ["record_cache_evictions_total", "record_cache_hits_total", r#"fetches_total{source="disk"}"#];
    check_against_the_model(Some("2000000"), &[None], &counters);
}

#[test]
fn a_bounded_table_that_is_larger_than_memory_agrees_with_the_model() {
    let counters = ["table_evictions_total", r#"fetches_total{source="writer"}"#, r#"fetches_total{source="disk"}"#];
    check_against_the_model(Some("2000000"), &[Some("2600000")], &counters);
}
