//! Accounting for every row of an import.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use indicatif::{HumanCount, ProgressBar};
use serde::Serialize;

use super::args::ImportArgs;
use super::losses::LossLog;
use super::placeholders::Placeholders;
use super::prescan::Prescan;
use crate::cli::output;
use crate::transfer::import::{Format, FrontPage, PLACEHOLDER_LOSS, Row};
use crate::transfer::{DiskMap, as_spreadsheet_text};
use crate::wire::api::{ImportOutcome, Imported, Line};

const EXAMPLES_MAX: usize = 5;
/// A reason may quote a value of any length.
const REASON_BYTES_MAX: usize = 600;

#[derive(Default, Serialize)]
struct Summary {
    format: String,
    dry_run: bool,
    created: u64,
    updated: u64,
    unchanged: u64,
    conflicts: u64,
    refused: u64,
    /// The rows that went into another row's link, and are not counted above.
    merged: u64,
    domains_created: Vec<String>,
    /// The domains that got new settings, or that had been removed and are back.
    domains_updated: Vec<String>,
    /// Each feature that Carom does not support, and the number of rows that used it.
    not_carried: BTreeMap<String, u64>,
    /// The first few of those rows' lines.
    not_carried_lines: BTreeMap<String, Vec<u64>>,
    notes: Vec<String>,
    /// The first few rows that were not imported.
    examples: Vec<String>,
    rejects_file: Option<PathBuf>,
}

pub struct Report {
    summary: Summary,
    losses: LossLog,
    overwrite: bool,
    /// In a dry run, the links that earlier requests would have created. The server does not remember them.
    simulated: Option<DiskMap>,
    /// The domains that were registered for the file's links, and have had none so far.
    empty_domains: BTreeSet<String>,
    rejects_path: Option<PathBuf>,
    rejects: Option<csv::Writer<File>>,
    /// Whether new short URLs were printed to stdout, as for a list of URLs. The summary then goes to stderr.
    prints_links: bool,
    /// The first link with a rule by country that was stored.
    pub country_link: Option<Line>,
}

impl Report {
    pub fn new(args: &ImportArgs, format: Format, prescan: &Prescan) -> anyhow::Result<Self> {
        let name = args.file.file_name().filter(|&name| name != "-").unwrap_or("import".as_ref());
        Ok(Self {
            summary: Summary { format: format.to_string(), dry_run: args.dry_run, ..Summary::default() },
            losses: LossLog::default(),
            overwrite: args.overwrite,
            simulated: args.dry_run.then(|| DiskMap::new(prescan.links)).transpose()?,
            empty_domains: BTreeSet::new(),
            rejects_path: args
                .rejects
                .clone()
                .or_else(|| (!args.dry_run).then(|| PathBuf::from(name).with_added_extension("rejects.csv"))),
            rejects: None,
            prints_links: false,
            country_link: None,
        })
    }

    pub fn record_domains(&mut self, lines: &[Line], results: Vec<Imported>, prescan: &Prescan) -> anyhow::Result<()> {
        let mut refusal = None;
        for (domain, result) in lines.iter().filter_map(|line| line.register.as_ref()).zip(results) {
            match result.outcome {
                ImportOutcome::Created => {
                    self.summary.domains_created.push(domain.host.clone());
                    self.empty_domains.extend(prescan.hosts.get(&domain.host).cloned());
                }
                ImportOutcome::Updated => self.summary.domains_updated.push(domain.host.clone()),
                ImportOutcome::Refused => refusal = refusal.or(Some((&domain.host, result.detail.unwrap_or_default()))),
                ImportOutcome::Unchanged | ImportOutcome::Conflict => {}
            }
        }
        if let Some((host, reason)) = refusal {
            bail!("no links were imported, because the domain {host} cannot be set up: {reason}");
        }
        Ok(())
    }

    /// Extends the error that ended an import with the domains that had already been registered.
    pub fn explain_failure(&self, error: anyhow::Error) -> anyhow::Error {
        let hosts = [&self.summary.domains_created[..], &self.summary.domains_updated].concat();
        if hosts.is_empty() || self.summary.dry_run {
            return error;
        }
        anyhow::anyhow!("{error:#}\nThese domains had been set up by then, and stay registered: {}", hosts.join(", "))
    }

    pub fn record_front_page(&mut self, row: &Row, page: &FrontPage, result: Imported) -> anyhow::Result<()> {
        if matches!(result.outcome, ImportOutcome::Created | ImportOutcome::Updated)
            && self.summary.notes.len() < EXAMPLES_MAX
        {
            let domain = page.domain.as_deref().unwrap_or("default");
            self.summary.notes.push(format!("Line {} is the front page of the domain {domain}.", row.line));
        }
        self.count(row, page.domain.as_ref(), &result)
    }

    fn count(&mut self, row: &Row, domain: Option<&String>, result: &Imported) -> anyhow::Result<()> {
        let total = match result.outcome {
            ImportOutcome::Created => &mut self.summary.created,
            ImportOutcome::Updated => &mut self.summary.updated,
            ImportOutcome::Unchanged => &mut self.summary.unchanged,
            ImportOutcome::Conflict => &mut self.summary.conflicts,
            ImportOutcome::Refused => &mut self.summary.refused,
        };
        *total += 1;

        if let Some(domain) = domain.filter(|_| result.outcome == ImportOutcome::Created) {
            self.empty_domains.remove(domain);
        }
        match &result.detail {
            None => Ok(()),
            Some(remark) if matches!(result.outcome, ImportOutcome::Created | ImportOutcome::Updated) => {
                self.losses.add(remark, row.line)
            }
            Some(reason) => std::iter::once(row).chain(&row.merged).try_for_each(|row| self.reject(row, reason)),
        }
    }

    pub fn record_rows(
        &mut self,
        rows: Vec<Row>,
        mut results: impl Iterator<Item = Imported>,
        placeholders: &mut Placeholders,
        progress: &ProgressBar,
    ) -> anyhow::Result<()> {
        let mut short_urls = String::new();
        for row in rows {
            self.summary.merged += row.merged.len() as u64;
            for part in std::iter::once(&row).chain(&row.merged) {
                for loss in BTreeSet::from_iter(&part.losses) {
                    self.losses.add(loss, part.line)?;
                }
            }
            if let Err(reason) = &row.links {
                self.summary.refused += 1;
                self.reject(&row, reason)?;
            }
            for link in row.links.iter().flatten() {
                let result = self.simulate(link, results.next().context("the server gave too few results")?)?;
                self.count(&row, link.domain.as_ref(), &result)?;
                placeholders.note(row.line, link, result.outcome)?;
                if self.country_link.is_none()
                    && !matches!(result.outcome, ImportOutcome::Conflict | ImportOutcome::Refused)
                    && link.rules.iter().flatten().any(|rule| !rule.conditions.country.is_empty())
                {
                    self.country_link = Some(link.clone());
                }
                if let Some(short_url) = result.short_url {
                    short_urls += &format!("{short_url}\t{}\n", link.long_url.as_deref().unwrap_or_default());
                }
            }
        }
        self.prints_links |= !short_urls.is_empty();
        short_urls.strip_suffix('\n').map_or(Ok(()), |lines| progress.suspend(|| output::line(lines)))
    }

    /// The row has been counted as refused already.
    pub fn record_placeholder(&mut self, line: u64, result: &Imported) -> anyhow::Result<()> {
        let loss = match result.outcome {
            ImportOutcome::Refused => "a refused row below a prefix, whose path cannot be closed (the prefix takes it)",
            _ => PLACEHOLDER_LOSS,
        };
        self.losses.add(loss, line)
    }

    /// Corrects a dry run's result for a code that an earlier row of the same file would have taken.
    fn simulate(&mut self, link: &Line, result: Imported) -> anyhow::Result<Imported> {
        let Some(simulated) = self.simulated.as_mut().filter(|_| result.outcome == ImportOutcome::Created) else {
            return Ok(result);
        };
        let key = format!("{:?} {:?}", link.domain, link.short_code.as_ref().or(link.long_url.as_ref()));
        let destination = xxhash_rust::xxh3::xxh3_64(link.long_url.as_deref().unwrap_or_default().as_bytes());
        let kept = |earlier: Option<u64>| earlier.filter(|_| !self.overwrite).unwrap_or(destination);
        let earlier = simulated.update(key.as_bytes(), kept)?;

        Ok(match earlier {
            None => result,
            Some(earlier) if earlier == destination => ImportOutcome::Unchanged.into(),
            Some(_) if self.overwrite => ImportOutcome::Updated.into(),
            Some(_) => Imported {
                detail: Some("an earlier row gives the code another destination; --overwrite replaces it".into()),
                ..ImportOutcome::Conflict.into()
            },
        })
    }

    fn reject(&mut self, row: &Row, reason: &str) -> anyhow::Result<()> {
        let reason = &reason[..reason.floor_char_boundary(REASON_BYTES_MAX)];
        if self.summary.examples.len() < EXAMPLES_MAX {
            self.summary.examples.push(format!("line {}: {}", row.line, reason.replace(char::is_control, " ")));
        }
        let Some(path) = &self.rejects_path else { return Ok(()) };
        let file = match &mut self.rejects {
            Some(file) => file,
            none => {
                let file = none.insert(create_private(path).map(csv::Writer::from_writer).with_context(|| {
                    format!("cannot write {}; choose another place with --rejects", path.display())
                })?);
                file.write_record(["line", "reason", "row"])?;
                file
            }
        };
        Ok(file.write_record([
            &row.line.to_string(),
            &*as_spreadsheet_text(reason),
            &*as_spreadsheet_text(&row.text),
        ])?)
    }

    pub fn left_out(&self) -> u64 {
        self.summary.conflicts + self.summary.refused
    }

    pub fn finish(mut self, notes: Vec<String>, as_json: bool) -> anyhow::Result<()> {
        self.rejects.as_mut().map(csv::Writer::flush).transpose()?;
        let left_out = self.left_out();
        let mut summary = self.summary;
        summary.not_carried = self.losses.counts();
        summary.not_carried_lines = self.losses.first_lines();
        if self.losses.is_abridged() {
            summary.notes.push(save_losses(&mut self.losses, self.rejects_path.as_deref()));
        }
        summary.rejects_file = self.rejects_path.filter(|_| self.rejects.is_some());
        summary.notes.extend(notes);
        if !self.empty_domains.is_empty() {
            summary.notes.push(format!(
                "These new domains got no links, but stay registered, so they do not serve the default domain's links: {}",
                Vec::from_iter(self.empty_domains).join(", ")
            ));
        }

        let text = if as_json { serde_json::to_string_pretty(&summary)? } else { summary.describe(&self.losses) };
        if self.prints_links {
            eprintln!("{text}");
        } else {
            output::line(text)?;
        }
        let place = summary.rejects_file.map_or("--rejects FILE lists them all".into(), |path| {
            format!("{} lists each such row, with its line number and the reason", path.display())
        });
        let verb = match left_out {
            _ if summary.dry_run => "would not be",
            1 => "was not",
            _ => "were not",
        };
        ensure!(left_out == 0, "{} {verb} imported; {place}", HumanCount(left_out));
        Ok(())
    }
}

/// Creates a file that only its owner can read, since a refused row may have a password.
fn create_private(path: &Path) -> io::Result<File> {
    let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
    // A file that was there keeps its mode, and a device such as /dev/null must.
    if file.metadata()?.is_file() {
        file.set_permissions(Permissions::from_mode(0o600))?;
    }
    Ok(file)
}

/// Puts the whole list beside the file of rejects, and returns a note on where it is.
fn save_losses(losses: &mut LossLog, rejects_path: Option<&Path>) -> String {
    let Some(rejects_path) = rejects_path else {
        return "With --rejects FILE, a file beside that one lists every line with something not carried over.".into();
    };
    let stem = rejects_path.to_string_lossy();
    let path = format!("{}.not-carried.csv", stem.trim_end_matches(".csv").trim_end_matches(".rejects"));
    match losses.save(path.as_ref()) {
        Ok(()) => format!("{path} lists every line with something not carried over."),
        Err(cause) => format!("Warning: cannot write {path}: {cause}. Choose another place with --rejects."),
    }
}

impl Summary {
    fn describe(&self, losses: &LossLog) -> String {
        let [created, updated, unchanged, conflicts, refused] =
            [self.created, self.updated, self.unchanged, self.conflicts, self.refused].map(HumanCount);
        let run = if self.dry_run { "Dry run, nothing changed. " } else { "" };
        let mut lines = vec![format!(
            "{run}Read as {}: {created} created, {updated} updated, {unchanged} unchanged, {conflicts} in conflict, {refused} refused.",
            self.format
        )];
        lines.extend(
            (!self.domains_created.is_empty()).then(|| format!("New domains: {}", self.domains_created.join(", "))),
        );
        if !self.domains_updated.is_empty() {
            lines.push(format!("Changed or restored domains: {}", self.domains_updated.join(", ")));
        }
        if self.merged > 0 {
            lines.push(format!("Rows merged into another row's link, for the same path: {}", HumanCount(self.merged)));
        }
        lines.extend(losses.describe());
        lines.extend(self.notes.iter().cloned());
        lines.extend(self.examples.iter().map(|example| format!("  {example}")));
        lines.join("\n")
    }
}
