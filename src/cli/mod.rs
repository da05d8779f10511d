//! The `carom` command line: its arguments and its output. Results go to stdout, and everything else to stderr.

mod abuse;
mod arguments;
mod audit;
mod backup;
mod blocklist;
mod bulk;
mod certificates;
mod connect;
mod database;
mod doctor;
mod domains;
mod edges;
mod events;
mod export;
mod guard_options;
mod import;
mod import_logs;
mod keys;
mod link_options;
mod links;
mod output;
mod qr;
mod routing_options;
mod servers;
mod shorten;
mod sinks;
mod stats;
mod table;
mod usage;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};
use tracing_subscriber::EnvFilter;

use crate::config::sources;
use usage::UsageError;

/// A URL shortener built as a redirect appliance
#[derive(Parser)]
#[command(name = "carom", version, after_help = EXAMPLES)]
struct Cli {
    /// A TOML file of settings. Each key is the name of an option, as in: listen = "0.0.0.0:8080"
    #[arg(
        long,
        global = true,
        value_name = "FILE",
        env = "CAROM_CONFIG",
        hide_env_values = true,
        help_heading = "General"
    )]
    config: Option<PathBuf>,

    /// The least severe messages to log: error, warn, info or debug
    #[arg(
        long,
        global = true,
        value_name = "LEVEL",
        env = "CAROM_LOG",
        hide_env_values = true,
        default_value = "info",
        help_heading = "General"
    )]
    log: tracing::Level,

    /// The format of the log, which goes to standard error
    #[arg(
        long,
        global = true,
        value_enum,
        env = "CAROM_LOG_FORMAT",
        hide_env_values = true,
        default_value = "text",
        help_heading = "General"
    )]
    log_format: LogFormat,

    #[command(subcommand)]
    command: Command,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

const EXAMPLES: &str = "Examples:
  carom serve                              run everything on this machine
  carom shorten https://example.com/page   print a short URL
  carom stats 7fK2mQx                      show its clicks";

#[derive(Subcommand)]
enum Command {
    /// Run everything on one machine: an edge, a writer and a private Postgres
    Serve(servers::Serve),
    /// Run only a writer, which serves the API and the web console and stores links in Postgres
    Writer(servers::Writer),
    /// Run only an edge, which redirects visitors from its own copy of the links
    Edge(servers::Edge),
    /// Create a link, and print its short URL
    Shorten(shorten::Shorten),
    /// Show the clicks on a link, or on many links
    Stats(stats::Stats),
    /// List, show, edit, disable, enable, delete and restore links
    Links(links::Links),
    /// Edit, delete or restore many links at once
    Bulk(bulk::Bulk),
    /// Create, list and revoke API keys
    Keys(keys::Keys),
    /// Show who changed links, keys, domains, sinks and the blocklist
    Audit(audit::Audit),
    /// List, add, edit and remove domains
    Domains(domains::Domains),
    /// List and renew the certificates of --acme
    Certificates(certificates::Certificates),
    /// List, add and remove blocked hosts and URLs
    Blocklist(blocklist::Blocklist),
    /// List, add, edit, test and remove the webhooks, Kafka topics and ClickHouse tables that get events
    Sinks(sinks::Sinks),
    /// Watch clicks and changes of links as they happen
    Events(events::Events),
    /// Review the links that are suspected of abuse
    Abuse(abuse::Abuse),
    /// List the edges, and how far each is behind the database
    Edges(edges::Edges),
    /// Print a single-use link that signs you in to the web console
    LoginLink(keys::LoginLink),
    /// Import links from another shortener, a web server's redirect rules or a spreadsheet
    Import(import::ImportArgs),
    /// Read a CDN's logs, and count the clicks that it served from its cache
    ImportLogs(import_logs::ImportLogs),
    /// Write your links, or as an admin everyone's, to standard output: as JSON Lines, CSV, or a map for nginx or HAProxy
    Export(export::Export),
    /// Back up the database and keys to one file, for `carom serve --restore`
    Backup(backup::Backup),
    /// Spread the database over the workers of a Citus cluster
    Database(database::Database),
    /// Verify or export an edge's table, which is its local copy of the links
    Table(table::Table),
    /// Print a tab-completion script for your shell
    #[command(after_help = "Example:\n  carom completions bash > ~/.local/share/bash-completion/completions/carom")]
    Completions {
        /// The shell to write the script for
        shell: clap_complete::Shell,
    },
    /// Check this machine's kernel settings, limits and disk, and suggest fixes; changes nothing
    Doctor(doctor::Doctor),
}

pub fn main() -> ExitCode {
    // A thread that has died leaves a server that looks alive, so a panic ends the process. The exception
    // is the thread that reads an upload, whose caller reports the failure.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        if std::thread::current().name() != Some(crate::writer::UPLOAD_THREAD) {
            std::process::abort();
        }
    }));
    // The Kafka client compiles in a second provider, so libraries that use rustls's default must be told which.
    rustls::crypto::aws_lc_rs::default_provider().install_default().expect("no provider is installed yet");
    match parse().and_then(|(cli, matches)| run(cli, &matches)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if output::is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("carom: {error:#}");
            ExitCode::from(if error.is::<UsageError>() { 2 } else { 1 })
        }
    }
}

fn command() -> clap::Command {
    ["serve", "writer", "edge"].into_iter().fold(Cli::command(), |command, server| {
        command.mut_subcommand(server, |server| server.mut_args(sources::with_variable))
    })
}

fn parse() -> anyhow::Result<(Cli, ArgMatches)> {
    // The configuration file can supply required options, so a first, lenient parse looks only for --config.
    let lenient = command().ignore_errors(true).try_get_matches().ok();
    let command = match lenient.as_ref().and_then(|matches| matches.get_one::<PathBuf>("config")) {
        Some(file) => sources::with_file(command(), file).map_err(|error| UsageError(format!("{error:#}")))?,
        None => command(),
    };
    let matches = command.get_matches();
    Ok((Cli::from_arg_matches(&matches)?, matches))
}

fn run(cli: Cli, matches: &ArgMatches) -> anyhow::Result<()> {
    // Libraries are held to `warn`, because at more verbose levels they log queries and their parameters.
    // The Kafka client would log each attempt of an outage that the sink's status already reports.
    let filter = EnvFilter::new(format!("{},rskafka=off,carom={}", cli.log.min(tracing::Level::WARN), cli.log));
    let log = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false)
        .with_ansi(std::io::stderr().is_terminal())
        .with_writer(std::io::stderr)
        .log_internal_errors(false);
    match cli.log_format {
        LogFormat::Text => log.init(),
        LogFormat::Json => log.json().flatten_event(true).with_span_list(false).init(),
    }
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build();
    match cli.command {
        Command::Doctor(doctor) => doctor.run(),
        Command::Edge(edge) => edge.run(),
        Command::Writer(writer) => writer.run(),
        Command::Serve(serve) => {
            runtime()?.block_on(serve.run(matches.subcommand_matches("serve").expect("it is the command")))
        }
        Command::Shorten(shorten) => runtime()?.block_on(shorten.run()),
        Command::Stats(stats) => runtime()?.block_on(stats.run()),
        Command::Links(links) => runtime()?.block_on(links.run()),
        Command::Audit(audit) => runtime()?.block_on(audit.run()),
        Command::Bulk(bulk) => runtime()?.block_on(bulk.run()),
        Command::Domains(domains) => runtime()?.block_on(domains.run()),
        Command::Certificates(certificates) => runtime()?.block_on(certificates.run()),
        Command::Blocklist(blocklist) => runtime()?.block_on(blocklist.run()),
        Command::Sinks(sinks) => runtime()?.block_on(sinks.run()),
        Command::Events(events) => runtime()?.block_on(events.run()),
        Command::Abuse(abuse) => runtime()?.block_on(abuse.run()),
        Command::Edges(edges) => runtime()?.block_on(edges.run()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command(), "carom", &mut script);
            output::line(String::from_utf8_lossy(&script))
        }
        Command::Import(args) => runtime()?.block_on(import::run(&args)),
        Command::ImportLogs(logs) => runtime()?.block_on(logs.run()),
        Command::Export(export) => runtime()?.block_on(export.run()),
        Command::LoginLink(link) => runtime()?.block_on(link.run()),
        Command::Backup(backup) => runtime()?.block_on(backup.run()),
        Command::Database(database) => runtime()?.block_on(database.run()),
        Command::Table(table) => table.run(),
        Command::Keys(keys) => runtime()?.block_on(keys.run()),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_arguments_are_consistent() {
        super::command().debug_assert();
    }
}
