//! `carom-loadgen`: loads any HTTP or HTTPS redirector and checks every response. Each core has a thread and an io_uring.

mod links;
mod options;
mod progress;
mod report;
mod requests;
mod response;
mod seed;
mod server;
mod tls;
mod usage;
mod worker;

use std::process::ExitCode;
use std::sync::atomic::Ordering;
use std::time::Duration;

use carom::config::{Cores, pin_this_thread};
use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use indicatif::HumanCount;

use links::Links;
use options::Options;
use progress::progress_bar;
use report::Report;
use server::Server;
use worker::SharedState;

fn main() -> ExitCode {
    let options = Options::parse();
    if let Err(mistake) = options.check() {
        Options::command().error(ErrorKind::ArgumentConflict, mistake).exit();
    }
    run(&options).unwrap_or_else(|error| {
        eprintln!("carom-loadgen: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(options: &Options) -> anyhow::Result<ExitCode> {
    let cores = Cores::choose(options.cores.as_ref())?;
    pin_this_thread(cores.numbers())?;
    let saved = links::Saved::open(options.save.as_deref())?;
    // A wrong process id should not cost a whole run.
    usage::thread_times_ns(&options.server_pid)?;
    let server = Server::find(options)?;
    let links = match (&options.links, options.seed) {
        (Some(file), _) => Links::read(file, options.status)?,
        (None, Some(count)) => seed::seed(options, &server, count as usize, &saved)?,
        (None, None) => Links::default(),
    };
    if options.duration.is_zero() {
        return Ok(ExitCode::SUCCESS);
    }
    let report = load(options, &cores, &server, &links, &saved)?;
    report.print(options.json)?;
    Ok(if report.passes(options) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn load(
    options: &Options,
    cores: &Cores,
    server: &Server,
    links: &Links,
    saved: &links::Saved,
) -> anyhow::Result<Report> {
    let files = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit { current: files.maximum, ..files },
    )?;
    let cores = &cores.numbers()[..cores.numbers().len().min(options.connections as usize)];
    let shared = SharedState::new(cores.len());
    for signal in [libc::SIGINT, libc::SIGTERM] {
        signal_hook::flag::register(signal, shared.stop.clone())?;
    }
    std::thread::scope(|scope| {
        let start = |(number, &core): (usize, &usize)| {
            let job = worker::Job { options, links, saved, shared: &shared, server, core, number, of: cores.len() };
            scope.spawn(move || worker::run(job))
        };
        let workers: Vec<_> = cores.iter().enumerate().map(start).collect();
        shared.connected.wait();

        let (running, finished) = std::sync::mpsc::channel();
        let usage = (!options.server_pid.is_empty())
            .then(|| scope.spawn(|| usage::measure(options, &shared.responses, finished)));
        let bar = progress_bar(options.duration.as_millis() as u64, "{bar:30} {elapsed} {msg}");
        while !bar.is_hidden() && !workers.iter().all(|worker| worker.is_finished()) {
            std::thread::sleep(Duration::from_millis(200));
            let responses = shared.responses.load(Ordering::Relaxed);
            bar.set_position(bar.elapsed().as_millis() as u64);
            bar.set_message(format!(
                "{} responses, {}/s",
                HumanCount(responses),
                HumanCount((responses as f64 / bar.elapsed().as_secs_f64()) as u64)
            ));
        }
        bar.finish_and_clear();

        let counts = workers.into_iter().map(|worker| worker.join().expect("a worker does not panic"));
        let counts = counts.collect::<anyhow::Result<_>>()?;
        drop(running);
        let usage = usage.map(|usage| usage.join().expect("measuring does not panic")).transpose()?;
        Ok(Report::new(options, counts, usage, links.len()))
    })
}
