//! Files of separated values, with a header or without.

use std::collections::BTreeSet;
use std::io::Read;

use anyhow::{Context, bail, ensure};
use csv::StringRecord;

use super::cells::{count, flag, is_url, short_link};
use super::fields::{Column, Field, Layout, absolute, simplify, status};
use super::source::END;
use super::{Format, Reading, Row, Sink, Source};
use crate::link::RedirectStatus;
use crate::protocol::api::Line;

const SEPARATORS: [u8; 4] = *b",;\t|";
/// How far down a header is looked for, past titles and notes.
const PREAMBLE_ROWS_MAX: usize = 30;

fn reader<R: Read>(text: R, separator: u8) -> csv::Reader<R> {
    csv::ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(text)
}

fn first_rows(sample: &str, separator: u8) -> impl Iterator<Item = StringRecord> {
    reader(sample.as_bytes(), separator).into_records().map_while(Result::ok).take(PREAMBLE_ROWS_MAX)
}

pub(super) struct Header {
    separator: u8,
    /// The rows up to and including it.
    rows: usize,
    names: StringRecord,
}

/// The row that names the most fields, a destination among them, and comes before any URL.
pub(super) fn find_header(sample: &str, columns: &[Column]) -> Option<Header> {
    let before_data = |separator| {
        (1..)
            .zip(first_rows(sample, separator))
            .take_while(|(_, row)| !row.iter().any(|cell| cell.contains("://")))
            .map(move |(rows, names)| Header { separator, rows, names })
    };
    let known = |header: &Header| {
        Some(header.layout(columns, false))
            .filter(|layout| layout.has(Field::Url))
            .map(|layout| layout.fields.iter().flatten().count())
    };
    let scored = SEPARATORS.into_iter().flat_map(before_data).filter_map(|header| Some((known(&header)?, header)));
    scored.min_by_key(|(known, _)| usize::MAX - known).map(|(_, header)| header)
}

impl Header {
    fn layout(&self, columns: &[Column], is_own: bool) -> Layout {
        Layout::new(&self.names.iter().collect::<Vec<_>>(), columns, is_own)
    }

    pub fn format(&self) -> Format {
        let has = |names: &[&str]| names.iter().all(|&name| self.names.iter().any(|found| simplify(found) == name));
        match () {
            _ if has(&["shortcode", "clickcount", "origin"]) => Format::Carom,
            _ if has(&["shortcode", "longurl", "domain", "tags"]) => Format::Shlink,
            _ if has(&["engagements"]) || has(&["bitlink"]) => Format::Bitly,
            _ if has(&["keyword", "url"]) || has(&["source", "target", "hits"]) => Format::Yourls,
            _ if has(&["shortlink", "destinationurl"]) => Format::Dub,
            _ => Format::Csv,
        }
    }
}

/// The separator and the format of a file whose rows are a source and then a URL.
pub(super) fn find_bare(sample: &str) -> Option<(u8, Format)> {
    SEPARATORS.into_iter().find_map(|separator| {
        let rows: Vec<StringRecord> = first_rows(sample, separator).filter(|row| !is_blank(row)).collect();
        let is_pair = |row: &&StringRecord| {
            row.get(1).is_some_and(|target| is_url(target.trim())) && !row[0].trim().contains([' ', '?'])
        };
        let pairs: Vec<&StringRecord> = rows.iter().filter(is_pair).collect();
        let has_bare_host = |row: &StringRecord| {
            !is_url(row[0].trim())
                && row[0].contains('/')
                && short_link(row[0].trim(), true).is_ok_and(|link| link.domain.is_some())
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

fn is_blank(row: &StringRecord) -> bool {
    row.iter().all(|cell| cell.trim().is_empty())
}

/// Calls `visit` with the line, the text and the cells of each row after the first `skipped` that is not blank.
fn each_row(
    source: &Source,
    separator: u8,
    skipped: usize,
    mut visit: impl FnMut(u64, String, &StringRecord) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let (mut rows, mut row) = (reader(source.text()?, separator), StringRecord::new());
    for number in 0.. {
        if !rows.read_record(&mut row)? {
            break;
        }
        let line = rows.position().line() - 1 - memchr::memchr_iter(b'\n', row.as_slice().as_bytes()).count() as u64;
        let holds_rows = |cell: &str| {
            cell.lines().skip(1).any(|inner| inner.contains("://") && inner.contains(char::from(separator)))
        };
        if row.as_slice().contains('\n') && (row.as_slice().ends_with(END) || row.iter().any(holds_rows)) {
            let line = line + u64::from(row.as_slice().ends_with(END));
            bail!("{}, line {line}: a quote is opened and not closed, which would swallow what follows", source.name);
        }
        if number >= skipped && !is_blank(&row) {
            visit(line, row.iter().collect::<Vec<_>>().join(&char::from(separator).to_string()), &row)?;
        }
    }
    Ok(())
}

pub(super) fn read(
    source: &Source,
    sample: &str,
    format: Format,
    reading: &mut Reading,
    sink: Sink,
) -> anyhow::Result<Vec<String>> {
    // Columns that are given by number need no header.
    let numbered = || {
        let widest = |&separator: &u8| first_rows(sample, separator).map(|row| row.len()).max();
        let separator = SEPARATORS.into_iter().rev().max_by_key(widest)?;
        Some(Header { separator, rows: 0, names: (1..=widest(&separator)?).map(|number| number.to_string()).collect() })
    };
    let header = find_header(sample, &reading.columns)
        .or_else(numbered)
        .filter(|header| header.layout(&reading.columns, false).has(Field::Url));
    let header = header.with_context(|| {
        format!("cannot find the column of destinations in {}; name it, as in --column url=Target", source.name)
    })?;
    for Column { name, .. } in &reading.columns {
        let is_there = header.names.iter().any(|found| simplify(found) == simplify(name))
            || name.parse().is_ok_and(|number| (1..=header.names.len()).contains(&number));
        ensure!(
            is_there,
            "{} has no column {name:?}; it has {:?}",
            source.name,
            header.names.iter().collect::<Vec<_>>()
        );
    }
    let (layout, mut unread) = (header.layout(&reading.columns, format == Format::Carom), BTreeSet::new());
    each_row(source, header.separator, header.rows, |line, text, row| {
        // Files that have been joined repeat their header.
        if *row == header.names {
            return Ok(());
        }
        let used = || row.iter().enumerate().filter(|(_, cell)| !cell.trim().is_empty()).map(|(place, _)| place);
        unread.extend(used().filter(|&place| layout.fields.get(place) == Some(&None)));
        let is_too_wide = used().any(|place| place >= header.names.len());
        sink(Row::new(line, text, |losses| match is_too_wide {
            true => Err("it has more cells than the header; put quotes round a value that holds the separator".into()),
            false => layout.links(row.iter(), format, reading, losses),
        }))
    })?;
    let unread: Vec<&str> = unread.into_iter().map(|place| header.names[place].trim()).collect();
    // Making up codes for links that have their own would leave every old one dead.
    let has_codes = [Field::Code, Field::ShortUrl, Field::CustomUrls].into_iter().any(|field| layout.has(field));
    ensure!(
        has_codes || unread.is_empty(),
        "cannot find the column of codes in {}; name it, as in --column code={:?}, or for new codes leave each of {unread:?} out with --column ignore=NAME",
        source.name,
        unread[0]
    );
    let mut notes =
        Vec::from_iter((!unread.is_empty()).then(|| format!("These columns were not carried over: {unread:?}.")));
    if format == Format::Shlink && !layout.has(Field::Expires) {
        notes.push("Shlink's CSV leaves out expiry, limits on visits and query forwarding, so every link arrives open. Pages of its API (/rest/v3/short-urls) have them.".into());
    }
    Ok(notes)
}

/// Cloudflare's columns are source, target, status, keep the query, subdomains, subpaths and keep the suffix.
pub(super) fn read_bare(
    source: &Source,
    sample: &str,
    format: Format,
    reading: &mut Reading,
    sink: Sink,
) -> anyhow::Result<Vec<String>> {
    let (separator, skipped) = find_header(sample, &[]).map_or_else(
        || (find_bare(sample).map_or(b',', |(separator, _)| separator), 0),
        |header| (header.separator, header.rows),
    );
    each_row(source, separator, skipped, |line, text, row| {
        let cell = |place: usize| row.get(place).unwrap_or_default().trim();
        if cell(0).starts_with('#') {
            return Ok(());
        }
        sink(Row::new(line, text, |losses| {
            let is_cloudflare = format == Format::Cloudflare;
            if cell(1).is_empty() || !is_cloudflare && (3..row.len()).any(|place| !cell(place).is_empty()) {
                return Err(
                    "expected a source and a destination; put quotes round a value that holds the separator".into()
                );
            }
            let given = if cell(2).is_empty() { None } else { status(cell(2), losses)?.0 };
            losses.extend(flag(cell(4))?.then_some("matching subdomains (only the host itself is carried)"));
            losses.extend(flag(cell(5))?.then_some("a prefix rule for subpaths (only the exact path is carried)"));
            let redirect_status = given.or(is_cloudflare.then_some(RedirectStatus::Moved));
            Ok(vec![Line {
                long_url: Some(absolute(cell(1), reading)?),
                redirect_status,
                forward_query: flag(cell(3))?,
                ..short_link(cell(0), is_cloudflare)?
            }])
        }))
    })?;
    Ok(Vec::new())
}
