//! Reading an uploaded file into rows, with the readers that `carom import` uses.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::{Duration, Instant};

use anyhow::{anyhow, ensure};
use encoding_rs::Encoding;

use crate::link::prefixes_of;
use crate::transfer::import::{Format, Matcher, ReadOptions, Row, Source, detect, read, read_combined};
use crate::wire::api::Line;
use crate::writer::model::UploadedRow;

/// A short row can make a long link, as with a long base URL.
const LINK_BYTES_MAX: usize = 16 << 20;
const READING_TIME_MAX: Duration = Duration::from_secs(10);

/// How to read and import a file.
#[derive(Default)]
pub struct UploadOptions {
    pub name: String,
    pub format: Option<Format>,
    pub encoding: Option<&'static Encoding>,
    pub reading: ReadOptions,
    /// Put every link on this domain, whatever hosts the file names.
    pub domain: Option<String>,
    /// Make every link the caller's, whatever owners the file names.
    pub ignore_owners: bool,
    pub overwrite: bool,
}

#[derive(Default)]
pub struct UploadedFile {
    pub format: String,
    pub rows: Vec<UploadedRow>,
    /// What the user should know about the file as a whole.
    pub notes: Vec<String>,
    /// Each feature that Carom does not support, with the lines that use it.
    pub losses: BTreeMap<&'static str, BTreeSet<u64>>,
    link_bytes: usize,
}

/// The one thread whose panic does not end the process. It shares nothing, and reads whatever any user sends.
pub const UPLOAD_THREAD: &str = "read upload";

/// This blocks, and keeps its working data in temporary files.
pub fn read_file_apart(bytes: &[u8], options: &mut UploadOptions, links_max: usize) -> anyhow::Result<UploadedFile> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().name(UPLOAD_THREAD.into());
        let reading = thread.spawn_scoped(scope, || read_file(bytes, options, links_max))?;
        reading.join().map_err(|_| anyhow!("the file could not be read, because of a fault in Carom"))?
    })
}

fn read_file(bytes: &[u8], options: &mut UploadOptions, links_max: usize) -> anyhow::Result<UploadedFile> {
    let source = Source::of_upload(options.name.clone(), bytes, options.encoding, Instant::now() + READING_TIME_MAX)?;
    let format = options.format.map_or_else(|| detect(&source, &options.reading), Ok)?;
    let too_large = || format!("{} has more than {links_max} links; split it, or use `carom import`", source.name);

    // As in the command, a first pass finds the order of the dates, and whether rows depend on each other.
    let (mut rows, mut needs_combining) = (0, false);
    read(&source, format, &mut options.reading, &mut |row| {
        rows += 1;
        needs_combining |= matches!(row.matcher, Matcher::Route(_));
        ensure!(rows <= links_max, too_large());
        Ok(())
    })?;
    options.reading.dates.resolve_order().map_err(|cause| anyhow!("{}: {cause}", source.name))?;

    let (mut file, mut reading) = (UploadedFile::default(), options.reading.clone());
    let mut sink = |row| {
        file.add(row, options)?;
        ensure!(file.rows.len() <= links_max, too_large());
        ensure!(file.link_bytes <= LINK_BYTES_MAX, "the links are too large for one upload; use `carom import`");
        Ok(())
    };
    let notes = if needs_combining {
        read_combined(&source, format, &mut reading, rows as u64, &mut sink)?
    } else {
        read(&source, format, &mut reading, &mut sink)?
    };
    ensure!(!file.rows.is_empty(), "{} has no links to import", source.name);

    file.format = format.to_string();
    file.notes.extend(notes);
    file.mark_rows_below_prefixes();
    Ok(file)
}

impl UploadedFile {
    fn add(&mut self, row: Row, options: &UploadOptions) -> anyhow::Result<()> {
        for part in std::iter::once(&row).chain(&row.merged) {
            for loss in &part.losses {
                self.losses.entry(loss).or_default().insert(part.line);
            }
        }
        let mut push = |link| self.rows.push(UploadedRow { line: row.line, link, is_below_prefix: false });
        if row.front_page.is_some() {
            push(Err("this row is a domain's front page, which an admin can set on the domain's page".into()));
        }
        let links = row.links.unwrap_or_else(|cause| {
            push(Err(cause));
            Vec::new()
        });

        for mut link in links {
            ensure!(link.edge.is_none(), "this is the table of an edge; an admin can recover it with `carom import`");
            if link.register.is_some() {
                self.losses.entry("a domain's settings (`carom import` brings them)").or_default().insert(row.line);
                continue;
            }
            link.domain = options.domain.clone().or(link.domain);
            link.owner = link.owner.filter(|_| !options.ignore_owners);
            link.keep = link.keep.filter(|_| options.overwrite);
            self.link_bytes += serde_json::to_vec(&link)?.len();
            push(Ok(link));
        }
        Ok(())
    }

    fn mark_rows_below_prefixes(&mut self) {
        let mut prefixes = HashSet::new();
        for link in self.rows.iter().flat_map(|row| &row.link) {
            if link.forward_path && !link.disabled && !link.deleted {
                prefixes.extend(link.short_code.clone().map(|code| (link.domain.clone(), code.into_bytes())));
            }
        }

        for row in &mut self.rows {
            if let Ok(Line { short_code: Some(code), domain, .. }) = &row.link {
                row.is_below_prefix =
                    prefixes_of(code.as_bytes()).any(|prefix| prefixes.contains(&(domain.clone(), prefix.to_vec())));
            }
        }
    }
}
