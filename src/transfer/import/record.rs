//! Turning a record of named fields, from a CSV row or a JSON object, into links.

use anyhow::bail;

use super::fields::record::{Record, title_of};
use super::fields::{redirection, routing, state};
use super::format::Format;
use super::matcher::Matcher;
use super::options::ReadOptions;
use super::own_columns;
use super::products::DUB_FRONT_PAGE;
use super::row::{Links, Losses, ROW_LINKS_MAX, Row, blank_link, mark_given, unsupported};
use super::values::cells::{count, is_placeholder, list, list_of_urls};
use super::values::columns::{Field, Layout};
use super::values::paths::{old_address, short_link};
use super::values::restrictions::Restriction;
use crate::link::labels::{TAG_BYTES_MAX, TAGS_MAX};
use crate::link::{Host, labels, quoted, split_short_url};
use crate::transfer::spreadsheet::from_spreadsheet_text;
use crate::wire::api::{Line, LinkField};

/// Turns the records of one layout into rows.
#[derive(Default)]
pub(super) struct RecordReader {
    pub layout: Layout,
    /// The unknown columns whose names suggest a restriction.
    possible_restrictions: Vec<(usize, Restriction)>,
}

impl RecordReader {
    pub fn new(layout: Layout) -> Self {
        let unknown = (0..layout.names.len()).filter(|&index| layout.fields[index].is_none());
        let possible_restrictions =
            unknown.filter_map(|index| Some((index, Restriction::suggested_by(&layout.names[index])?)));
        Self { possible_restrictions: possible_restrictions.collect(), layout }
    }

    /// Returns an error, which stops the import, if the link would be active although an unknown column may restrict it.
    pub fn row(
        &self,
        line: u64,
        text: String,
        cells: &[&str],
        format: Format,
        options: &mut ReadOptions,
    ) -> anyhow::Result<Row> {
        let mut record = Record { values: Vec::new(), format };
        for (field, cell) in self.layout.fields.iter().zip(cells) {
            match *field {
                Some(Field::Code) => record.values.push((Field::Code, from_spreadsheet_text(cell.trim()))),
                Some(Field::PlainPassword) => record.values.push((Field::PlainPassword, from_spreadsheet_text(cell))),
                Some(field) => record.values.push((field, value_of(cell, format))),
                None => {}
            }
        }
        let row = Row::with_matcher(line, text, |losses, matcher| match format {
            Format::Redirection => redirection::links(&record, line, options, losses, matcher),
            _ => record.links(options, losses, matcher),
        });

        if row.links.iter().flatten().any(|link| !link.disabled && !link.deleted) {
            for &(index, restriction) in &self.possible_restrictions {
                if cells.get(index).is_some_and(|cell| restriction.applies_to(value_of(cell, format))) {
                    // The value is left out of the message, as it may be a password.
                    let name = quoted(self.layout.names[index].trim());
                    bail!(
                        "nothing was imported, because line {line} has a value in the unknown column {name}, which \
                         may restrict who can open the link. Say what the column is with --column FIELD={name}, where \
                         FIELD is disabled, enabled, expires, starts, password, click-limit or ignore"
                    );
                }
            }
        }
        Ok(row)
    }
}

/// A cell's text, which is empty for a database's NULL.
fn value_of(cell: &str, format: Format) -> &str {
    match cell.trim() {
        "NULL" | "\\N" if format != Format::Carom => "",
        text => from_spreadsheet_text(text),
    }
}

impl Record<'_> {
    fn links(&self, options: &mut ReadOptions, losses: &mut Losses, matcher: &mut Matcher) -> Links {
        let names = self.names(matcher);
        // All dates are read before any fault ends the row, since each may show the order of the file's dates.
        let starts_at = self.time_limit(Field::Starts, options);
        let expires_at = self.time_limit(Field::Expires, options);
        let created_at = match self.get(Field::Created) {
            Some(text) if is_placeholder(text) => {
                losses.push("no readable time of creation (the time of the import is used)");
                Ok(None)
            }
            _ => self.time_limit(Field::Created, options),
        };
        if self.is_set(Field::Pattern) {
            return unsupported("a pattern", losses);
        }

        let only_bars = matches!(self.format, Format::Shlink | Format::Carom);
        let mut link = Line {
            long_url: self.get(Field::Url).map(|target| options.absolute(target)).transpose()?,
            created_at: created_at?,
            starts_at: starts_at?,
            expires_at: expires_at?,
            forward_query: self.flag(Field::ForwardQuery)?,
            title: self.get(Field::Title).and_then(|title| title_of(title, losses)),
            tags: self.get(Field::Tags).map(|tags| tags_of(list(tags, only_bars), losses)),
            locked: self.flag(Field::Locked)?,
            deleted: self.flag(Field::Deleted)?,
            generated: self.flag(Field::Generated)?,
            owner: self.get(Field::Owner).map(Into::into),
            origin: self.get(Field::Origin).map(Into::into),
            ..blank_link()
        };
        for (column, field) in [
            (Field::Starts, LinkField::StartsAt),
            (Field::Expires, LinkField::ExpiresAt),
            (Field::ForwardQuery, LinkField::ForwardQuery),
            (Field::Title, LinkField::Title),
            (Field::Tags, LinkField::Tags),
            (Field::Disabled, LinkField::Disabled),
            (Field::Locked, LinkField::Locked),
        ] {
            if self.has_column(column) {
                mark_given(&mut link, field);
            }
        }
        for &(column, cell) in &self.values {
            if let Field::Own(field) = column {
                own_columns::read_cell(&mut link, field, cell)?;
            }
        }
        link.clicks_used = self.get(Field::ClicksUsed).map(count).transpose()?;
        link.click_count = self.clicks(losses);
        state::read(self, &mut link, options, losses)?;
        routing::read(self, &mut link, options, losses)?;

        let names = names?;
        let is_front_page = self.format == Format::Dub && names[0].short_code.as_deref() == Some(DUB_FRONT_PAGE);
        // In another file, a closed row with no destination is more likely a row of totals.
        let needs_none = is_front_page || self.format == Format::Carom && (link.deleted || link.disabled);
        if link.long_url.is_none() && !needs_none {
            return Err("the row has no destination".into());
        }
        let mut links = Vec::new();
        for Line { short_code, domain, .. } in names {
            links.push(Line { short_code, domain, ..link.clone() });
            // The clicks are the row's, so they go to one of its links: the one that its owner named.
            let clicks = link.click_count.take();
            link.clicks_used = link.clicks_used.or(link.max_clicks.and(clicks));
        }
        if links.len() > 1 && link.max_clicks.is_some() {
            losses.push("a limit on clicks that several short URLs shared (each has the clicks that were left)");
        }
        Ok(links)
    }

    /// The code and domain of each link in the record. There is at least one.
    fn names(&self, matcher: &mut Matcher) -> Links {
        let customs = self.get(Field::CustomUrls).map(list_of_urls).unwrap_or_default();
        if customs.len() >= ROW_LINKS_MAX {
            return Err(format!("the row has more than {ROW_LINKS_MAX} short URLs"));
        }
        let mut names = customs.iter().map(|url| short_link(url, true)).collect::<Links>()?;

        // A shortener's own codes have no queries, but a table of an old site's paths may.
        let may_have_query = names.is_empty() && matches!(self.format, Format::Csv | Format::Json | Format::Yourls);
        let mut address = |text, may_omit_scheme| match may_have_query {
            true => old_address(text, may_omit_scheme, matcher),
            false => short_link(text, may_omit_scheme),
        };
        let mut main = match (self.get(Field::Code), self.get(Field::ShortUrl)) {
            (Some(code), short_url) => {
                let named = address(code, false)?;
                Line { domain: named.domain.or_else(|| short_link(short_url?, true).ok()?.domain), ..named }
            }
            (None, Some(url)) => match split_short_url(url) {
                (Some(host), code) if code.is_empty() && self.format == Format::Dub => {
                    Line { short_code: Some(DUB_FRONT_PAGE.into()), domain: Some(host.to_string()), ..blank_link() }
                }
                _ => address(url, true)?,
            },
            (None, None) if names.is_empty() => blank_link(),
            (None, None) => return Ok(names),
        };
        if let Some(name) = self.get(Field::Domain).filter(|name| !name.eq_ignore_ascii_case("default")) {
            main.domain = Some(name.parse::<Host>().map_err(|cause| cause.to_string())?.to_string());
        }
        if let Matcher::Route(route) = matcher {
            route.domain = main.domain.clone();
        }
        if !names.contains(&main) {
            names.push(main);
        }
        Ok(names)
    }
}

fn tags_of(given: Vec<String>, losses: &mut Losses) -> Vec<String> {
    let kept: Vec<String> =
        given.iter().filter(|tag| labels::line(tag, TAG_BYTES_MAX).is_ok()).take(TAGS_MAX).cloned().collect();
    losses.extend((kept.len() < given.len()).then_some("tags past the 50th, or of over 100 bytes"));
    kept
}
