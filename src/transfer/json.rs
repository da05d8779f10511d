//! JSON: our own lines, and other shorteners' API pages, which may be of any size and joined end to end.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::io::{BufRead, Read};

use anyhow::Context;
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::fields::{Layout, simplify};
use super::{Format, Reading, Row, Sink, Source};

/// The keys under which pages keep their lists of links.
const WRAPPERS: [&str; 5] = ["shortUrls", "data", "links", "results", "result"];
/// Fields that say nothing that the others do not.
const REDUNDANT: [&str; 5] = ["id", "updatedat", "crawlable", "visitssummarynonbots", "visitssummarybots"];

pub(super) fn read_own(source: &Source, sink: Sink) -> anyhow::Result<Vec<String>> {
    for (line, text) in (1..).zip(source.text()?.lines()) {
        let text = text?;
        if !text.trim().is_empty() {
            let links = serde_json::from_str(&text).map(|line| vec![line]).map_err(|error| error.to_string());
            sink(Row { line, text, links, losses: Vec::new() })?;
        }
    }
    Ok(Vec::new())
}

pub(super) fn read(source: &Source, format: Format, reading: &mut Reading, sink: Sink) -> anyhow::Result<Vec<String>> {
    let (line, mut unread, mut failure) = (Cell::new(1), BTreeSet::new(), None);
    let mut known: (Vec<String>, Layout) = Default::default();
    let mut visit = |line: u64, record: Value| {
        let mut cells = Vec::new();
        flatten(String::new(), &record, &mut cells);
        let (names, cells): (Vec<String>, Vec<String>) = cells.into_iter().unzip();
        if names != known.0 {
            known = (
                names.clone(),
                Layout::new(&names.iter().map(String::as_str).collect::<Vec<_>>(), &reading.columns, false),
            );
        }
        let layout = &known.1;
        let is_unread = |&place: &usize| {
            layout.fields[place].is_none()
                && !matches!(&*cells[place], "" | "false")
                && !REDUNDANT.contains(&&*simplify(&names[place]))
        };
        unread.extend(
            (0..names.len())
                .filter(is_unread)
                .map(|place| names[place].clone())
                .take(50 - unread.len())
                .collect::<Vec<_>>(),
        );
        let row = Row::new(line, record.to_string(), |losses| {
            layout.links(cells.iter().map(String::as_str), format, reading, losses)
        });
        sink(row).map_err(|error| failure = Some(error))
    };
    let mut json = serde_json::Deserializer::from_reader(CountingLines { text: source.text()?, line: &line });
    let mut outcome = Ok(());
    while outcome.is_ok() && json.end().is_err() {
        outcome = Records { line: &line, visit: &mut visit, is_wrapped: false }.deserialize(&mut json);
    }
    failure.map_or_else(|| outcome.with_context(|| format!("{} is not valid JSON", source.name)), Err)?;
    Ok(Vec::from_iter(
        (!unread.is_empty()).then(|| format!("These fields were not carried over: {:?}.", Vec::from_iter(unread))),
    ))
}

/// Gives nested fields names such as `meta.validUntil`, and every value as the text that a CSV would have.
fn flatten(name: String, value: &Value, cells: &mut Vec<(String, String)>) {
    let text = match value {
        Value::Object(fields) if name != "geo" => {
            return fields.iter().for_each(|(key, value)| {
                flatten(if name.is_empty() { key.clone() } else { format!("{name}.{key}") }, value, cells)
            });
        }
        Value::Null => String::new(),
        Value::String(text) => super::as_spreadsheet_text(text).into_owned(),
        // Dub gives each tag as an object.
        Value::Array(items) => {
            Value::from_iter(items.iter().map(|item| item.get("name").unwrap_or(item).clone())).to_string()
        }
        other => other.to_string(),
    };
    cells.push((name, text));
}

struct CountingLines<'a, R> {
    text: R,
    line: &'a Cell<u64>,
}

impl<R: Read> Read for CountingLines<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let len = self.text.read(buffer)?;
        self.line.update(|line| line + buffer[..len].iter().filter(|&&byte| byte == b'\n').count() as u64);
        Ok(len)
    }
}

/// Finds the records in a value, holding one at a time.
struct Records<'a> {
    line: &'a Cell<u64>,
    visit: &'a mut dyn FnMut(u64, Value) -> Result<(), ()>,
    /// It is under one of the wrappers' keys, and so is not a record itself.
    is_wrapped: bool,
}

impl<'de> DeserializeSeed<'de> for Records<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Records<'_> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a link, or a list or page of links")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(Records { line: self.line, visit: self.visit, is_wrapped: false })?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        let (line, mut record, mut is_page) = (self.line.get(), Map::new(), self.is_wrapped);
        while let Some(key) = fields.next_key::<String>()? {
            if WRAPPERS.contains(&key.as_str()) {
                fields.next_value_seed(Records { line: self.line, visit: self.visit, is_wrapped: true })?;
                is_page = true;
            } else {
                record.insert(key, fields.next_value()?);
            }
        }
        if is_page { Ok(()) } else { (self.visit)(line, record.into()).map_err(|()| de::Error::custom("stopped")) }
    }
}
