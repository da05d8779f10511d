//! `carom import`. A first pass over the file finds whatever should stop the import before anything has changed.

mod args;
mod chunks;
mod front_pages;
mod losses;
mod placeholders;
mod prescan;
mod recover;
mod report;
mod sender;

use anyhow::Context;
use indicatif::{ProgressBar, ProgressStyle};
use reqwest::Method;
use tokio::sync::mpsc;

use super::usage::UsageError;
use crate::client::ApiClient;
use crate::link::Code;
use crate::transfer::import::{Dates, ReadOptions, Source, detect};
use crate::wire::api::{ImportMode, Line, Link, RecoveryMode};
pub use args::ImportArgs;
use chunks::{CHUNK_LINES, Chunk, Encoder, InputFile};
use front_pages::FrontPages;
use placeholders::{Placeholder, Placeholders};
use prescan::Prescan;
use report::Report;
use sender::Sender;

const CHUNK_PLACEHOLDERS: usize = 500;

async fn recover_from_table(args: &ImportArgs, api: &ApiClient, source: &Source) -> anyhow::Result<()> {
    let name = &source.name;
    if args.domain.is_some() || args.owner.is_some() {
        let why = "whose links keep their domains and owners; leave out --domain and --owner";
        return Err(UsageError(format!("{name} is an edge's table, {why}")).into());
    }
    if !args.overwrite && !args.dry_run {
        let (trial, _) = recover::send_all(api, source.text()?, RecoveryMode { dry_run: true }).await?;
        anyhow::ensure!(
            trial.updated == 0,
            "nothing was imported, because {name} would change {} links that exist here; add --overwrite",
            trial.updated
        );
    }
    recover::run(api, source.text()?, RecoveryMode { dry_run: args.dry_run }, args.connect.json).await
}

pub async fn run(args: &ImportArgs) -> anyhow::Result<()> {
    let api = args.connect.client()?;
    let source = Source::open(&args.file, args.encoding)?;
    if recover::is_table_export(source.text()?)? {
        return recover_from_table(args, &api, &source).await;
    }
    let mode = ImportMode { dry_run: args.dry_run, overwrite: args.overwrite, create_domains: args.create_domains };
    let (sender, registered) = Sender::connect(&api, mode).await?;
    let is_user = sender.user_lines_max.is_some();
    if is_user && args.create_domains {
        return Err(UsageError("only an admin can register domains; leave out --create-domains".into()).into());
    }
    let mut options = ReadOptions {
        columns: args.column.clone(),
        dates: Dates::new(args.timezone.clone(), args.date_order),
        base_url: args.base_url.as_ref().map(|base| base.url().clone()),
        status: args.status,
        ..ReadOptions::default()
    };
    let format = args.format.map_or_else(|| detect(&source, &options), Ok)?;
    let prescan = Prescan::run(&source, format, &mut options, args)?;
    // A user can register nothing, and the server refuses each link that is on a domain that they may not use.
    let registrations = if is_user { Vec::new() } else { prescan.registrations(&registered, args)? };
    options.own_hosts = &prescan.known_hosts(&registered) | &prescan.hosts;
    let mut report = Report::new(args, format, &prescan)?;

    let file = InputFile { source, format, options, rows_to_combine: prescan.needs_combining.then_some(prescan.rows) };
    let mut notes = match send_file(args, &sender, file, &prescan, &registrations, &mut report).await {
        Ok(notes) => notes,
        Err(error) => return Err(report.explain_failure(error)),
    };
    if is_user && !prescan.hosts.is_subset(&prescan.known_hosts(&registered)) {
        notes.push("The file names domains that your key cannot use. --domain HOST puts all its links on one.".into());
    }
    if let Some(line) = &report.country_link {
        notes.extend(country_warning(&api, line).await);
    }
    if let Some(edge) = prescan.edge.filter(|_| report.left_out() == 0 && !args.dry_run) {
        // The server answers 404 if the edge does not need dismissing, which is fine.
        if api.send(api.request(Method::POST, &format!("edges/{edge}/dismiss"))).await.is_ok() {
            eprintln!(
                "The database now has every change that the edge {edge} had, so that edge will copy its links again."
            );
        }
    }
    report.finish(notes, args.connect.json)
}

/// What the server says of a stored link with a rule by country, if it has no source of countries. The import is done
/// by now, so a failure to ask is not an error.
async fn country_warning(api: &ApiClient, line: &Line) -> Option<String> {
    let code = Code::parse(line.short_code.as_ref()?).ok()?;
    let request = api.request(Method::GET, &format!("urls/{}", code.as_segment()));
    let link: Link = api.call(request.query(&[("domain", &line.domain)])).await.ok()?;
    Some(format!("Warning: {}", link.warning?))
}

/// Sends the domains and then the rows, and returns the notes on the file.
async fn send_file(
    args: &ImportArgs,
    sender: &Sender<'_>,
    file: InputFile,
    prescan: &Prescan,
    registrations: &[Line],
    report: &mut Report,
) -> anyhow::Result<Vec<String>> {
    for chunk in registrations.chunks(10) {
        report.record_domains(chunk, sender.send(encode(chunk)).await?, prescan)?;
    }
    // A dry run does not register the domains, so every request has to repeat them.
    let domain_lines = if args.dry_run { prescan.bare_registrations(registrations) } else { Vec::new() };

    let encoder = Encoder {
        domain: args.domain.clone(),
        owner: args.owner.clone(),
        overwrite: args.overwrite,
        is_edge_table: prescan.edge.is_some(),
        chunk_lines: CHUNK_LINES.saturating_sub(domain_lines.len()),
    };
    let (chunks, mut ready) = mpsc::channel(1);
    let reader = std::thread::spawn(move || encoder.read_chunks(file, &chunks));
    let style = ProgressStyle::with_template("{bar:30} {human_pos}/{human_len} rows, {eta} left")
        .expect("the template is valid");
    let progress = ProgressBar::new(prescan.rows).with_style(style);
    let mut front_pages = FrontPages::new(sender.api, sender.mode);
    let mut placeholders = Placeholders::new(prescan.links)?;
    while let Some(Chunk { rows, body, .. }) = ready.recv().await {
        let stopped = || format!("stopped at line {}; it is safe to run the import again", rows[0].line);
        let mut results = Vec::new();
        if !body.is_empty() {
            results = sender.send([encode(&domain_lines), body].concat()).await.with_context(stopped)?;
        }
        for row in &rows {
            if let Some(page) = &row.front_page {
                report.record_front_page(row, page, front_pages.set(page).await.with_context(stopped)?)?;
            }
        }
        progress.inc(rows.iter().map(|row| 1 + row.merged.len() as u64).sum());
        report.record_rows(rows, results.into_iter().skip(domain_lines.len()), &mut placeholders, &progress)?;
    }
    progress.finish_and_clear();
    let notes = reader.join().expect("no thread panics")?;

    let sent = send_placeholders(sender, &domain_lines, placeholders, report).await;
    sent.context("stopped while closing the paths of refused rows; it is safe to run the import again")?;
    Ok(notes)
}

async fn send_placeholders(
    sender: &Sender<'_>,
    domain_lines: &[Line],
    placeholders: Placeholders,
    report: &mut Report,
) -> anyhow::Result<()> {
    let mut needed = placeholders.into_needed()?;
    loop {
        let chunk: Vec<Placeholder> = needed.by_ref().take(CHUNK_PLACEHOLDERS).collect::<Result<_, _>>()?;
        if chunk.is_empty() {
            return Ok(());
        }

        let mut body = encode(domain_lines);
        chunk.iter().for_each(|placeholder| placeholder.link.write(&mut body));
        let results = sender.send(body).await?;
        for (placeholder, result) in chunk.iter().zip(results.iter().skip(domain_lines.len())) {
            report.record_placeholder(placeholder.line, result)?;
        }
    }
}

fn encode(lines: &[Line]) -> Vec<u8> {
    let mut body = Vec::new();
    lines.iter().for_each(|line| line.write(&mut body));
    body
}
