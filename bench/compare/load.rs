//! Runs of the load generator, and what the server's core did meanwhile.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use indicatif::HumanCount;

use crate::harness::{Edge, LOADGEN, Process, Signal, Value, command, descendants, run, scratch, wait_for};
use crate::machine::Machine;
use crate::servers::Target;

const SPINNERS: usize = 3;
/// Accepting the connections takes any server some milliseconds, which would be all of a short run's tail.
const WARM_UP_SECONDS: f64 = 0.2;

#[derive(Clone)]
pub struct Run {
    pub rate: f64,
    /// The share of the CPU time available to the server that it used.
    pub busy: f64,
    /// The server's CPU time for a request.
    pub cost_us: f64,
    pub p99_ms: f64,
    pub p99_9_ms: f64,
    /// All that the load generator said.
    pub report: Value,
}

impl Run {
    /// Also adds the run's redirects to the target's. If the report has the server's CPU time, the rate and the cost
    /// are those after the warm-up.
    fn read(target: &Target, output: &str) -> Self {
        let report: Value = output.parse().unwrap();
        let number = |path: &str| report.pointer(path).and_then(Value::as_f64).unwrap();
        target.redirects.update(|redirects| redirects + number("/redirects") as u64);

        let (mut rate, mut busy) = (number("/rate"), 0.0);
        if report.get("server").is_some() {
            rate = number("/server/responses") / number("/server/seconds");
            busy = number("/server/cpu_seconds") / number("/server/seconds");
        }
        let [p99_ms, p99_9_ms] = ["/latency_us/p99", "/latency_us/p99_9"].map(|path| number(path) / 1000.0);
        Self { rate, busy, cost_us: busy * 1e6 / rate, p99_ms, p99_9_ms, report }
    }
}

/// One server's runs under one load.
#[derive(Clone)]
pub struct Runs {
    pub server: String,
    pub runs: Vec<Run>,
}

impl Runs {
    pub fn median(&self, of: fn(&Run) -> f64) -> f64 {
        median(self.runs.iter().map(of))
    }

    pub fn rate(&self) -> f64 {
        self.median(|run| run.rate)
    }

    pub fn cost_us(&self) -> f64 {
        self.median(|run| run.cost_us)
    }
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    (values[values.len() / 2] + values[(values.len() - 1) / 2]) / 2.0
}

/// A count to three significant figures, which is more than the runs agree on.
pub fn count(number: f64) -> HumanCount {
    let unit = 10f64.powf((number.max(100.0).log10().floor()) - 2.0);
    HumanCount(((number / unit).round() * unit) as u64)
}

fn idle_seconds(core: &str) -> f64 {
    let stat = std::fs::read_to_string("/proc/stat").unwrap();
    let line = stat.lines().find_map(|line| line.strip_prefix(&format!("cpu{core} "))).unwrap();
    // Idle, and idle while waiting for a disk.
    line.split(' ').skip(3).take(2).map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>()
        / rustix::param::clock_ticks_per_second() as f64
}

/// Does `work` while `threads` threads run `background`, which must return once its flag is set.
pub fn with_threads<T, R: Send>(
    threads: usize,
    background: impl Fn(&AtomicBool) -> R + Sync,
    work: impl FnOnce() -> T,
) -> (T, Vec<R>) {
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..threads).map(|_| scope.spawn(|| background(&done))).collect();
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        done.store(true, Ordering::Relaxed);
        let results = threads.into_iter().map(|thread| thread.join().unwrap()).collect();
        (result.unwrap_or_else(|panic| std::panic::resume_unwind(panic)), results)
    })
}

/// Measures the servers in turn, forwards and then backwards, so that drift in the machine's speed affects all alike.
pub fn take_turns(label: &str, targets: &[&Target], rounds: usize, measure: impl Fn(&Target) -> Run) -> Vec<Runs> {
    let mut all = Vec::from_iter(targets.iter().map(|target| Runs { server: target.name.clone(), runs: Vec::new() }));
    let mut order: Vec<usize> = (0..targets.len()).collect();
    for _ in 0..rounds {
        order.iter().for_each(|&place| all[place].runs.push(measure(targets[place])));
        order.reverse();
    }

    for runs in &all {
        eprintln!(
            "{label:28} {:24} {:9.0}/s {:8.2} µs {:3.0}% busy  p99 {:.3} ms  p99.9 {:.3} ms",
            runs.server,
            runs.rate(),
            runs.cost_us(),
            runs.median(|run| run.busy) * 100.0,
            runs.median(|run| run.p99_ms),
            runs.median(|run| run.p99_9_ms),
        );
    }
    all
}

/// Calls `measure` with the baseline, if there is one, next to Carom, which is the first of `targets`. The two then run
/// one after the other in every round. Returns the runs of `targets` in their order, and the baseline's apart.
pub fn with_baseline(
    targets: &[&Target],
    baseline: Option<&Target>,
    measure: impl FnOnce(&[&Target]) -> Vec<Runs>,
) -> (Vec<Runs>, Option<Runs>) {
    let Some(baseline) = baseline else { return (measure(targets), None) };
    let mut targets = targets.to_vec();
    targets.insert(1, baseline);

    let mut all = measure(&targets);
    let baseline_runs = all.remove(1);
    (all, Some(baseline_runs))
}

impl Machine {
    /// `args` may replace the duration and the cores.
    fn loadgen(&self, target: &Target, args: &[&str]) -> Command {
        let mut loadgen = command(LOADGEN, &["--json", "--url", &target.url, "--links"]);
        loadgen.arg(&target.links).args(&target.args).args(args);
        for (option, value) in [("--duration", &self.seconds.to_string()), ("--cores", &self.client)] {
            if !args.contains(&option) {
                loadgen.args([option, value]);
            }
        }
        loadgen
    }

    /// One run, in which any wrong response is fatal. All the time that the server's core is busy counts as the server's.
    pub fn load(&self, target: &Target, args: &[&str]) -> Run {
        let spinners = if args.contains(&"--reconnect") { SPINNERS } else { 0 };
        let (started, idle_before) = (Instant::now(), idle_seconds(&self.server));
        let (output, spinner_seconds) = self.with_spinners(spinners, || run(&mut self.loadgen(target, args)).success());
        // The server is idle while the generator reads its links, so all of the busy time belongs to the run.
        let busy_seconds = started.elapsed().as_secs_f64() - (idle_seconds(&self.server) - idle_before);

        let run = Run::read(target, &output);
        let own = ((busy_seconds - spinner_seconds) / run.report["seconds"].as_f64().unwrap()).min(1.0);
        Run { busy: (own * (spinners + 1) as f64).min(1.0), cost_us: own * 1e6 / run.rate, ..run }
    }

    /// One run of `seconds` after a warm-up. Only the CPU time of the server's own threads counts, so other processes
    /// may share its core.
    pub fn load_by_cpu(&self, target: &Target, seconds: f64, args: &[&str]) -> Run {
        let duration = (WARM_UP_SECONDS + seconds).to_string();
        let mut loadgen = self.loadgen(target, &[args, &["--duration", &duration]].concat());
        let pids = descendants(target.pid).into_iter().map(|(pid, _)| pid).chain([target.pid]);
        loadgen.arg(format!("--warm-up={WARM_UP_SECONDS}")).args(pids.map(|pid| format!("--server-pid={pid}")));
        Run::read(target, &run(&mut loadgen).success())
    }

    /// Does `work` during a run against `edge`, once that run has had `redirects` responses.
    pub fn during<T>(
        &self,
        (edge, target): (&Edge, &Target),
        args: &[&str],
        redirects: usize,
        work: impl FnOnce() -> T,
    ) -> (T, Run) {
        let answered = || edge.metric("answers_total{kind=\"visit\",status=\"302\"}");
        let (before, dir) = (answered(), scratch());
        let mut loadgen = self.loadgen(target, &[args, &["--duration", "1h"]].concat());
        let mut process = Process::start(&mut loadgen, dir.path().join("report"));
        wait_for("the load to begin", || answered() - before >= redirects as f64);

        let result = work();
        assert!(process.stop(Signal::TERM).success(), "the load failed");
        (result, Run::read(target, &process.log()))
    }

    /// On loopback the client does both sides of a TCP handshake, so no client keeps even half a core busy with new
    /// connections. Threads that spin on the server's core leave every server the same part of it, and make the
    /// server the limit. Returns the processor time that the spinning took.
    pub fn with_spinners<T>(&self, spinners: usize, work: impl FnOnce() -> T) -> (T, f64) {
        let spin = |done: &AtomicBool| {
            carom::config::pin_this_thread(&self.cores[..1]).unwrap();
            while !done.load(Ordering::Relaxed) {
                std::hint::spin_loop();
            }
            Duration::try_from(rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime)).unwrap().as_secs_f64()
        };
        let (result, seconds) = with_threads(spinners, spin, work);
        (result, seconds.iter().sum())
    }

    /// A tail is made of rare events, so it needs a longer run than a rate does.
    pub fn fixed_rate_seconds(&self) -> f64 {
        WARM_UP_SECONDS + 3.0 * self.seconds
    }

    /// `alternate` at a fixed rate, for latencies.
    pub fn at_rate(&self, targets: &[&Target], rounds: usize, rate: f64, args: &[&str]) -> Vec<Runs> {
        let pace = format!("--rate {rate:.0} --duration {} --warm-up {WARM_UP_SECONDS}", self.fixed_rate_seconds());
        self.alternate(targets, rounds, &[args, &pace.split(' ').collect::<Vec<_>>()].concat())
    }

    /// `alternate` with a generator that never sleeps.
    pub fn at_top_rate(&self, targets: &[&Target], args: &[&str]) -> Vec<Runs> {
        self.alternate(targets, self.runs, &[args, &["--spin"]].concat())
    }

    pub fn alternate(&self, targets: &[&Target], rounds: usize, args: &[&str]) -> Vec<Runs> {
        take_turns(&args.join(" "), targets, rounds, |target| self.load(target, args))
    }
}
