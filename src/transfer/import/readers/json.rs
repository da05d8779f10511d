//! JSON: our own lines, and other shorteners' API pages, which may be of any size and joined end to end.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::io::Read;

use anyhow::{Context, ensure};
use indicatif::HumanCount;
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use crate::transfer::import::format::Format;
use crate::transfer::import::options::ReadOptions;
use crate::transfer::import::record::RecordReader;
use crate::transfer::import::row::{Row, Sink};
use crate::transfer::import::source::{Source, too_long};
use crate::transfer::import::values::cells::count;
use crate::transfer::import::values::columns::{
    Column, Field, Layout, check_nothing_unread, list_names, normalize_name,
};
use crate::wire::api::{IMPORT_ROW_BYTES_MAX, Line};

/// The keys under which pages keep their lists of links.
const WRAPPERS: [&str; 5] = ["shortUrls", "data", "links", "results", "result"];
/// The same for the WordPress Redirection plug-in.
const REDIRECTION_WRAPPERS: [&str; 1] = ["redirects"];
/// Fields that add nothing to the others, and so are not reported as left out.
const REDUNDANT: [&str; 5] = ["id", "updatedat", "crawlable", "visitssummarynonbots", "visitssummarybots"];
/// Where pages say how many links the whole list has.
const TOTALS: [&str; 3] = ["/total", "/pagination/totalItems", "/pagination/total"];
const UNREAD_NAMES_MAX: usize = 50;
/// A key is repeated in the name of each field below it.
const NAME_PREFIX_BYTES_MAX: usize = 100;

pub fn read_carom_lines(source: &Source, sink: Sink) -> anyhow::Result<Vec<String>> {
    for line in source.lines()? {
        let line = line?;
        if line.is_truncated {
            sink(Row::too_long(line.number, line.text))?;
        } else if !line.text.trim().is_empty() {
            let links = serde_json::from_str(&line.text).map_err(|error| error.to_string()).map(|mut link: Line| {
                if link.is_link() {
                    link.keep_absent_fields(line.text.as_bytes());
                }
                vec![link]
            });
            sink(Row::new(line.number, line.text, |_| links))?;
        }
    }
    Ok(Vec::new())
}

pub fn read(source: &Source, format: Format, options: &mut ReadOptions, sink: Sink) -> anyhow::Result<Vec<String>> {
    let progress = Progress { line: Cell::new(1), object_line: Cell::new(1), object_bytes: Cell::new(0) };
    let mut objects = ObjectReader {
        file: &source.name,
        format,
        missing_columns: options.columns.clone(),
        options,
        sink,
        records: RecordReader::default(),
        unread: BTreeSet::new(),
        count: 0,
        stated_total: 0,
        has_next_page: false,
    };
    let mut failure = None;
    let mut visit = |object: Object| objects.take(object).map_err(|error| failure = Some(error));

    let mut json = serde_json::Deserializer::from_reader(CountingReader { text: source.text()?, progress: &progress });
    let wrappers: &[&str] = if format == Format::Redirection { &REDIRECTION_WRAPPERS } else { &WRAPPERS };
    let mut outcome = Ok(());
    while outcome.is_ok() && json.end().is_err() {
        outcome = ObjectVisitor { progress: &progress, visit: &mut visit, wrappers, is_wrapped: false }
            .deserialize(&mut json);
    }
    if let Some(failure) = failure {
        return Err(failure);
    }
    ensure!(!progress.is_over_limit(), "{}, line {}: {}", source.name, progress.object_line.get(), too_long());
    outcome.with_context(|| format!("{} is not valid JSON", source.name))?;
    objects.finish()
}

/// An object of the file, without any list of links that it had.
struct Object {
    line: u64,
    fields: Value,
    /// It had one of the wrappers' keys, or stood under one.
    may_be_page: bool,
}

/// Turns a file's objects into rows, and remembers what should be said about the file as a whole.
struct ObjectReader<'a, 'b> {
    file: &'a str,
    format: Format,
    options: &'a mut ReadOptions,
    sink: Sink<'b>,
    /// For the keys of the last object, which the next is likely to share.
    records: RecordReader,
    /// Those of the user's columns that no object has had yet.
    missing_columns: Vec<Column>,
    unread: BTreeSet<String>,
    count: u64,
    stated_total: u64,
    has_next_page: bool,
}

impl ObjectReader<'_, '_> {
    fn take(&mut self, Object { line, fields, may_be_page }: Object) -> anyhow::Result<()> {
        let mut cells = Vec::new();
        flatten(String::new(), &fields, &mut cells);
        // Dub's `password` is the password itself, but a flag in its place must not become the password `true`.
        if self.format == Format::Dub && fields["password"].is_boolean() {
            cells.iter_mut().filter(|(name, _)| name == "password").for_each(|(name, _)| *name = "hasPassword".into());
        }
        let (names, cells): (Vec<String>, Vec<String>) = cells.into_iter().unzip();
        let cells: Vec<&str> = cells.iter().map(String::as_str).collect();
        if names != self.records.layout.names {
            self.missing_columns.retain(|column| column.index(&names).is_none());
            let examples = std::slice::from_ref(&cells);
            self.records = RecordReader::new(Layout::new(names, &self.options.columns, self.format, examples));
        }

        // A link may have a field called `data` or `links` too.
        let layout = &self.records.layout;
        if may_be_page && !(layout.has_codes() && layout.has(Field::Url)) {
            for total in TOTALS.iter().filter_map(|path| fields.pointer(path)) {
                let total = count(total.to_string().trim_matches('"')).unwrap_or(0);
                self.stated_total = self.stated_total.max(total);
            }
            self.has_next_page =
                fields.pointer("/pagination/next").and_then(Value::as_str).is_some_and(|url| !url.is_empty());
            return Ok(());
        }

        let mut unread = Vec::new();
        for (index, name) in layout.names.iter().enumerate() {
            let has_value = !matches!(cells[index], "" | "false" | "[]");
            if layout.fields[index].is_none() && has_value && !REDUNDANT.contains(&normalize_name(name).as_str()) {
                unread.push(name.as_str());
            }
        }
        if layout.has(Field::Url) && !layout.has_codes() {
            check_nothing_unread(self.file, &unread)?;
        }
        for name in unread {
            if self.unread.len() < UNREAD_NAMES_MAX {
                self.unread.insert(name.into());
            }
        }

        self.count += 1;
        (self.sink)(self.records.row(line, fields.to_string(), &cells, self.format, self.options)?)
    }

    fn finish(self) -> anyhow::Result<Vec<String>> {
        ensure!(self.missing_columns.is_empty(), "{} has no field {:?}", self.file, self.missing_columns[0].name);

        let mut notes = Vec::new();
        let advice = "Fetch the other pages, and import them too.";
        if self.count < self.stated_total {
            let (count, total) = (HumanCount(self.count), HumanCount(self.stated_total));
            notes.push(format!("Warning: the file has only {count} of {total} links. {advice}"));
        } else if self.has_next_page {
            notes.push(format!("Warning: the file's last page points to a next page. {advice}"));
        }
        if !self.unread.is_empty() {
            notes.push(format!("These fields were not carried over: {}.", list_names(&Vec::from_iter(self.unread))));
        }
        Ok(notes)
    }
}

/// Gives nested fields names such as `meta.validUntil`, and every value as the text that a CSV would have.
fn flatten(name: String, value: &Value, cells: &mut Vec<(String, String)>) {
    let text = match value {
        Value::Object(fields) if name != "geo" => {
            let prefix = &name[..name.floor_char_boundary(NAME_PREFIX_BYTES_MAX)];
            for (key, value) in fields {
                flatten(if prefix.is_empty() { key.clone() } else { format!("{prefix}.{key}") }, value, cells);
            }
            return;
        }
        Value::Null => String::new(),
        Value::String(text) => crate::transfer::as_spreadsheet_text(text).into_owned(),
        // Dub gives each tag as an object.
        Value::Array(items) => {
            Value::from_iter(items.iter().map(|item| item.get("name").unwrap_or(item).clone())).to_string()
        }
        other => other.to_string(),
    };
    cells.push((name, text));
}

/// How far the parser has read.
struct Progress {
    line: Cell<u64>,
    /// Where the object that is being read began, and how many bytes it has had, not counting lists of links in it.
    object_line: Cell<u64>,
    object_bytes: Cell<usize>,
}

impl Progress {
    fn begin_object(&self) {
        self.object_line.set(self.line.get());
        self.object_bytes.set(0);
    }

    fn is_over_limit(&self) -> bool {
        self.object_bytes.get() > IMPORT_ROW_BYTES_MAX
    }
}

/// Updates `progress` as it reads, and fails once an object is too long.
struct CountingReader<'a, R> {
    text: R,
    progress: &'a Progress,
}

impl<R: Read> Read for CountingReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let len = self.text.read(buffer)?;
        self.progress.line.update(|line| line + buffer[..len].iter().filter(|&&byte| byte == b'\n').count() as u64);
        self.progress.object_bytes.update(|bytes| bytes + len);
        if self.progress.is_over_limit() { Err(std::io::Error::other(too_long())) } else { Ok(len) }
    }
}

/// Finds the objects in a value, holding one at a time.
struct ObjectVisitor<'a> {
    progress: &'a Progress,
    visit: &'a mut dyn FnMut(Object) -> Result<(), ()>,
    wrappers: &'a [&'a str],
    /// It is directly under one of the wrappers' keys.
    is_wrapped: bool,
}

impl<'de> DeserializeSeed<'de> for ObjectVisitor<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for ObjectVisitor<'_> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a link, or a list or page of links")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let Self { progress, visit, wrappers, .. } = self;
        while items.next_element_seed(ObjectVisitor { progress, visit, wrappers, is_wrapped: false })?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let Self { progress, visit, wrappers, is_wrapped } = self;
        progress.begin_object();
        let (line, mut fields, mut may_be_page) = (progress.line.get(), Map::new(), is_wrapped);
        while let Some(key) = entries.next_key::<String>()? {
            if wrappers.contains(&key.as_str()) {
                let own_bytes = progress.object_bytes.get();
                entries.next_value_seed(ObjectVisitor { progress, visit, wrappers, is_wrapped: true })?;
                progress.object_line.set(line);
                progress.object_bytes.set(own_bytes);
                may_be_page = true;
            } else {
                fields.insert(key, entries.next_value()?);
            }
        }
        progress.begin_object();
        visit(Object { line, fields: fields.into(), may_be_page }).map_err(|()| de::Error::custom("stopped"))
    }
}
