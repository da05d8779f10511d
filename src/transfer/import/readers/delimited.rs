//! Files of separated values, with a header or without.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use csv::StringRecord;

use super::delimited_rows::{Dialect, TableRow, each_row, is_blank};
use crate::link::{RedirectStatus, quoted};
use crate::transfer::import::format::Format;
use crate::transfer::import::matcher::{Matcher, Reach, Route};
use crate::transfer::import::options::ReadOptions;
use crate::transfer::import::products;
use crate::transfer::import::record::RecordReader;
use crate::transfer::import::row::{Links, Losses, PREFIX_LOSS, Row, Sink, forward_path, mark_given};
use crate::transfer::import::source::Source;
use crate::transfer::import::values::cells::{count, flag, is_url};
use crate::transfer::import::values::columns::{
    Column, Field, Layout, check_nothing_unread, list_names, normalize_name,
};
use crate::transfer::import::values::paths::{link_at, old_address, route};
use crate::transfer::import::values::status::Status;
use crate::wire::api::LinkField;

const SEPARATORS: [u8; 4] = *b",;\t|";
/// How far down a header is looked for, past titles and notes.
const PREAMBLE_ROWS_MAX: usize = 30;

fn sample_rows(sample: &str, separator: u8) -> impl Iterator<Item = StringRecord> {
    Dialect::quoted(separator).reader(sample.as_bytes()).into_records().map_while(Result::ok)
}

fn first_rows(sample: &str, separator: u8) -> impl Iterator<Item = StringRecord> {
    sample_rows(sample, separator).take(PREAMBLE_ROWS_MAX)
}

pub struct Header {
    separator: u8,
    /// The number of rows up to and including the header.
    rows: usize,
    names: StringRecord,
}

/// The row that names the most fields, a destination among them, and comes before any URL.
pub fn find_header(sample: &str, columns: &[Column]) -> Option<Header> {
    let before_data = |separator| {
        (1..)
            .zip(first_rows(sample, separator))
            .take_while(|(_, row)| !row.iter().any(|cell| cell.contains("://")))
            .map(move |(rows, names)| Header { separator, rows, names })
    };
    let known = |header: &Header| {
        Some(header.layout(columns, header.format(), &[]))
            .filter(|layout| layout.has(Field::Url))
            .map(|layout| layout.fields.iter().flatten().count())
    };
    let scored = SEPARATORS.into_iter().flat_map(before_data).filter_map(|header| Some((known(&header)?, header)));
    scored.min_by_key(|(known, _)| usize::MAX - known).map(|(_, header)| header)
}

impl Header {
    fn layout(&self, columns: &[Column], format: Format, examples: &[StringRecord]) -> Layout {
        let examples: Vec<Vec<&str>> = examples.iter().map(|row| row.iter().collect()).collect();
        Layout::new(self.names.iter().map(String::from).collect(), columns, format, &examples)
    }

    pub fn format(&self) -> Format {
        let has =
            |names: &[&str]| names.iter().all(|&name| self.names.iter().any(|found| normalize_name(found) == name));
        match () {
            _ if has(&["shortcode", "clickcount", "origin"]) => Format::Carom,
            _ if has(&["shortcode", "longurl", "domain", "tags"]) => Format::Shlink,
            _ if has(&["engagements"]) || has(&["bitlink"]) => Format::Bitly,
            _ if has(&["source", "target", "regex", "code"]) => Format::Redirection,
            _ if has(&["shortlink", "deeplink"]) || has(&["shortlink", "link", "apn"]) => Format::Firebase,
            _ if has(&["address", "target", "visitcount"]) => Format::Kutt,
            _ if has(&["keyword", "url"]) || has(&["source", "target", "hits"]) => Format::Yourls,
            _ if has(&["shortlink", "destinationurl"]) => Format::Dub,
            _ => Format::Csv,
        }
    }
}

/// The separator and the format of a file whose rows are a source and then a URL.
pub fn find_headerless(sample: &str) -> Option<(u8, Format)> {
    SEPARATORS.into_iter().find_map(|separator| {
        let rows: Vec<StringRecord> = first_rows(sample, separator).filter(|row| !is_blank(row)).collect();
        let leads_to_url = |row: &StringRecord| row.get(1).is_some_and(|target| is_url(target.trim()));
        // One URL may have another in its query, after a comma, but not on every line of a list.
        let are_all_pairs = rows.len() > 1 && rows.iter().all(leads_to_url);
        let is_pair = |row: &&StringRecord| {
            let source = row[0].trim();
            let may_be_one_url = source.contains('?') && !source.starts_with('/') && !are_all_pairs;
            leads_to_url(row) && !source.contains(' ') && !may_be_one_url
        };
        let pairs: Vec<&StringRecord> = rows.iter().filter(is_pair).collect();
        let has_bare_host = |row: &StringRecord| {
            let path = row[0].trim().split('?').next().unwrap_or_default();
            !is_url(path) && path.contains('/') && route(path, true).is_ok_and(|route| route.domain.is_some())
        };
        let is_cloudflare = |row: &&StringRecord| {
            has_bare_host(row)
                || !row[0].starts_with('/')
                    && row.get(2).is_some_and(|status| matches!(count(status.trim()), Ok(301..=308)))
        };
        (!pairs.is_empty() && pairs.len() * 3 >= rows.len())
            .then(|| (separator, if pairs.iter().any(is_cloudflare) { Format::Cloudflare } else { Format::Pairs }))
    })
}

pub fn read(
    source: &Source,
    sample: &str,
    format: Format,
    options: &mut ReadOptions,
    sink: Sink,
) -> anyhow::Result<Vec<String>> {
    // Columns that are given by number need no header.
    let numbered = || {
        let widest = |&separator: &u8| first_rows(sample, separator).map(|row| row.len()).max();
        let separator = SEPARATORS.into_iter().rev().max_by_key(widest)?;
        Some(Header { separator, rows: 0, names: (1..=widest(&separator)?).map(|number| number.to_string()).collect() })
    };
    let no_destinations =
        || format!("cannot find the column of destinations in {}; name it, as in --column url=Target", source.name);
    let header = find_header(sample, &options.columns).or_else(numbered).with_context(no_destinations)?;
    let examples = sample_rows(sample, header.separator).skip(header.rows).filter(|row| *row != header.names);
    let layout = header.layout(&options.columns, format, &examples.take(PREAMBLE_ROWS_MAX).collect::<Vec<_>>());
    ensure!(layout.has(Field::Url), no_destinations());
    for column in &options.columns {
        let is_there = column.index(&layout.names).is_some();
        ensure!(is_there, "{} has no column {:?}; it has {}", source.name, column.name, list_names(&layout.names));
    }

    let dialect = Dialect::of(source, header.separator, header.rows, header.names.len())?;
    let (records, mut unread) = (RecordReader::new(layout), BTreeSet::new());
    let layout = &records.layout;
    each_row(source, dialect, header.rows, |TableRow { line, text, cells }| {
        let Some(cells) = cells else { return sink(Row::too_long(line, text)) };
        // Files that have been joined repeat their header.
        if *cells == header.names {
            return Ok(());
        }
        let cells: Vec<&str> = cells.iter().collect();
        let used = || (0..cells.len()).filter(|&index| !cells[index].trim().is_empty());
        unread.extend(used().filter(|&index| layout.fields.get(index) == Some(&None)));
        if used().any(|index| index >= layout.names.len()) {
            let why = "the row has more cells than the header; put quotes around any value that contains the separator";
            return sink(Row::new(line, text, |_| Err(why.into())));
        }
        sink(records.row(line, text, &cells, format, options)?)
    })?;

    let unread: Vec<&str> = unread.into_iter().map(|index| header.names[index].trim()).collect();
    if !layout.has_codes() {
        check_nothing_unread(&source.name, &unread)?;
    }
    let mut notes = Vec::new();
    if !unread.is_empty() {
        notes.push(format!("These columns were not carried over: {}.", list_names(&unread)));
    }
    if !layout.has(Field::Expires) {
        notes.extend(products::note_on_csv(format).map(String::from));
    }
    Ok(notes)
}

/// A file with no header, whose rows are a source, a target and an optional status.
pub fn read_headerless(
    source: &Source,
    sample: &str,
    format: Format,
    options: &mut ReadOptions,
    sink: Sink,
) -> anyhow::Result<Vec<String>> {
    let (separator, skipped) = find_header(sample, &[]).map_or_else(
        || (find_headerless(sample).map_or(b',', |(separator, _)| separator), 0),
        |header| (header.separator, header.rows),
    );
    each_row(source, Dialect::quoted(separator), skipped, |TableRow { line, text, cells }| match cells {
        None => sink(Row::too_long(line, text)),
        Some(cells) if cells[0].trim().starts_with('#') => Ok(()),
        Some(cells) => sink(Row::with_matcher(line, text, |losses, matcher| {
            headerless_row(cells, format, options, losses, matcher)
        })),
    })?;
    Ok(Vec::new())
}

/// Cloudflare's columns are source, target, status, keep the query, subdomains, subpaths and keep the suffix.
fn headerless_row(
    cells: &StringRecord,
    format: Format,
    options: &ReadOptions,
    losses: &mut Losses,
    matcher: &mut Matcher,
) -> Links {
    let cell = |index: usize| cells.get(index).unwrap_or_default().trim();
    let is_cloudflare = format == Format::Cloudflare;
    let width = if is_cloudflare { 7 } else { 3 };
    if cell(1).is_empty() || (width..cells.len()).any(|index| !cell(index).is_empty()) {
        return Err(
            "expected a source and a destination; put quotes around any value that contains the separator".into()
        );
    }

    let has_subpaths = flag(cell(5))?;
    let mut link = if has_subpaths {
        let reach = if cell(0).ends_with('/') { Reach::Below } else { Reach::Prefix };
        let route = Route { reach, ..route(cell(0), true)? };
        *matcher = Matcher::Route(route.clone());
        link_at(&route)?
    } else {
        old_address(cell(0), is_cloudflare, matcher)?
    };
    link.long_url = Some(options.absolute(cell(1))?);
    match cell(2) {
        "" if is_cloudflare => link.redirect_status = Some(RedirectStatus::Moved),
        "" => {}
        // With no header, these could mean "active" or "disabled".
        unclear @ ("0" | "1") => {
            return Err(format!("the third cell, {}, is not a status; give the file a header", quoted(unclear)));
        }
        status => Status::parse(status, format, losses)?.apply(&mut link),
    }
    if !cell(3).is_empty() {
        link.forward_query = flag(cell(3))?;
        mark_given(&mut link, LinkField::ForwardQuery);
    }
    losses.extend(flag(cell(4))?.then_some("matching subdomains (only the host itself is imported)"));
    // In the CSV, unlike in Cloudflare's API, the suffix is dropped unless the row says otherwise.
    if has_subpaths && flag(cell(6))? {
        forward_path(&mut link);
    } else if has_subpaths {
        losses.push(PREFIX_LOSS);
    }
    Ok(vec![link])
}
