//! Turning a record of named fields, from a CSV row or a JSON object, into links.

use anyhow::bail;

use super::format::Format;
use super::options::ReadOptions;
use super::own_columns;
use super::products::DUB_FRONT_PAGE;
use super::row::{Links, Losses, ROW_LINKS_MAX, Row, blank_link, mark_given, unsupported};
use super::values::cells::{count, flag, is_placeholder, is_unset, list, list_of_urls, short_link};
use super::values::columns::{Field, Layout};
use super::values::restrictions::Restriction;
use crate::link::labels::{TAG_BYTES_MAX, TAGS_MAX};
use crate::link::time::Time;
use crate::link::{Host, RedirectStatus, labels, quoted, split_short_url};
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
                Some(field) => record.values.push((field, value_of(cell, format))),
                None => {}
            }
        }
        let row = Row::new(line, text, |losses| record.links(options, losses));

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

/// The known cells of one row, empty ones included.
struct Record<'a> {
    values: Vec<(Field, &'a str)>,
    format: Format,
}

impl<'a> Record<'a> {
    fn cells(&self, field: Field) -> impl Iterator<Item = &'a str> {
        self.values.iter().filter(move |(found, _)| *found == field).map(|(_, text)| *text)
    }

    fn has_column(&self, field: Field) -> bool {
        self.cells(field).next().is_some()
    }

    fn get(&self, field: Field) -> Option<&'a str> {
        self.cells(field).find(|text| !text.is_empty())
    }

    fn flag(&self, field: Field) -> Result<bool, String> {
        self.get(field).map_or(Ok(false), flag)
    }

    /// For a field such as a password, which some give as a flag and others as the value itself.
    fn is_set(&self, field: Field) -> bool {
        self.cells(field).any(|text| !is_unset(text))
    }

    /// A start or an expiry, for which many write 0 or "never" when there is none.
    fn time_limit(&self, field: Field, options: &mut ReadOptions) -> Result<Option<Time>, String> {
        match self.get(field) {
            Some(text) if text != "0" && !text.eq_ignore_ascii_case("never") => options.dates.parse(text),
            _ => Ok(None),
        }
    }

    fn links(&self, options: &mut ReadOptions, losses: &mut Losses) -> Links {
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
        if let Some(what) = self.unsupported_feature() {
            return unsupported(what, losses);
        }

        let only_bars = matches!(self.format, Format::Shlink | Format::Carom);
        let mut link = Line {
            long_url: self.get(Field::Url).map(|target| absolute(target, options)).transpose()?,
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
        self.read_state(&mut link, options, losses)?;

        match self.get(Field::Clicks).map(count) {
            Some(Err(_)) => losses.push("a count of clicks that is not a whole number (the link has no count)"),
            clicks => link.click_count = clicks.transpose()?,
        }
        if self.is_set(Field::Rules) {
            losses.push("rules by device, country or language (everyone gets the main destination)");
        }
        if self.is_set(Field::ExpiredUrl) {
            losses.push("a destination for after the expiry (the link answers 410 then)");
        }

        let names = self.names()?;
        let is_front_page = self.format == Format::Dub && names[0].short_code.as_deref() == Some(DUB_FRONT_PAGE);
        // In another file, a closed row with no destination is more likely a row of totals.
        let may_be_closed = matches!(self.format, Format::Carom | Format::Redirection);
        let needs_none = is_front_page || may_be_closed && (link.deleted || link.disabled);
        if link.long_url.is_none() && !needs_none {
            return Err("the row has no destination".into());
        }
        let mut links = Vec::new();
        for Line { short_code, domain, .. } in names {
            links.push(Line { short_code, domain, ..link.clone() });
            // The clicks are the row's, so they go to one of its links: the one that its owner named.
            link.click_count = None;
        }
        Ok(links)
    }

    fn unsupported_feature(&self) -> Option<&'static str> {
        let target = self.get(Field::Url).unwrap_or_default();
        if self.is_set(Field::Pattern) {
            Some("a pattern")
        } else if self.get(Field::Action).is_some_and(|action| !matches!(&*action.to_lowercase(), "url" | "error")) {
            Some("an action other than a redirect")
        } else if self.format == Format::Redirection && target == "/unknown" {
            // The plug-in writes this for a rule whose target depends on the visitor.
            Some("a condition")
        } else if self.format == Format::Golink && target.contains("{{") {
            Some("a destination with a template")
        } else {
            None
        }
    }

    /// Sets the link's status, and whether it is disabled. Any one column is enough to disable the link.
    fn read_state(&self, link: &mut Line, options: &mut ReadOptions, losses: &mut Losses) -> Result<(), String> {
        for text in self.cells(Field::Status) {
            match text {
                // Beside a column of HTTP statuses, an empty cell may be in a column of states.
                "" if self.cells(Field::Status).count() > 1 => {}
                "" => mark_given(link, LinkField::RedirectStatus),
                _ => Status::parse(text, self.format, losses)?.apply(link),
            }
        }
        for text in self.cells(Field::Disabled) {
            // A column such as `disabledAt` has a time.
            link.disabled |= match flag(text) {
                Ok(is_disabled) => is_disabled,
                Err(cause) => options.dates.parse(text).map_err(|_| cause)?.is_some(),
            };
        }
        for text in self.cells(Field::Enabled) {
            if text.is_empty() {
                losses.push("an empty cell for whether it is active (taken as active)");
            } else {
                link.disabled |= !flag(text)?;
                mark_given(link, LinkField::Disabled);
            }
        }

        for (field, loss) in [
            (Field::Password, "a password or a secret key (imported as disabled)"),
            (Field::ClickLimit, "a limit on clicks (imported as disabled)"),
            (Field::Banned, "a ban (imported as disabled)"),
        ] {
            if self.is_set(field) {
                losses.push(loss);
                link.disabled = true;
                mark_given(link, LinkField::Disabled);
            }
        }
        if self.is_set(Field::Banned) {
            link.locked = true;
            mark_given(link, LinkField::Locked);
        }
        Ok(())
    }

    /// The code and domain of each link in the record. There is at least one.
    fn names(&self) -> Links {
        let customs = self.get(Field::CustomUrls).map(list_of_urls).unwrap_or_default();
        if customs.len() >= ROW_LINKS_MAX {
            return Err(format!("the row has more than {ROW_LINKS_MAX} short URLs"));
        }
        let mut names = customs.iter().map(|url| short_link(url, true)).collect::<Links>()?;

        let short_url = self.get(Field::ShortUrl).map(|url| match split_short_url(url) {
            (Some(host), code) if code.is_empty() && self.format == Format::Dub => {
                Ok(Line { short_code: Some(DUB_FRONT_PAGE.into()), domain: Some(host.to_string()), ..blank_link() })
            }
            _ => short_link(url, true),
        });
        let mut main = match (self.get(Field::Code), short_url) {
            (Some(code), short_url) => {
                let named = short_link(code, false)?;
                Line { domain: named.domain.or_else(|| short_url?.ok()?.domain), ..named }
            }
            (None, Some(short_url)) => short_url?,
            (None, None) if names.is_empty() => blank_link(),
            (None, None) => return Ok(names),
        };
        if let Some(name) = self.get(Field::Domain).filter(|name| !name.eq_ignore_ascii_case("default")) {
            main.domain = Some(name.parse::<Host>().map_err(|cause| cause.to_string())?.to_string());
        }
        if !names.contains(&main) {
            names.push(main);
        }
        Ok(names)
    }
}

/// Completes a target that begins with a slash.
pub(super) fn absolute(target: &str, options: &ReadOptions) -> Result<String, String> {
    if !target.starts_with('/') {
        return Ok(target.into());
    }
    let base = options.base_for(target)?;
    if target.starts_with("//") {
        Ok(format!("{}:{target}", base.scheme()))
    } else {
        Ok(format!("{}{target}", base.origin().ascii_serialization()))
    }
}

/// What a cell of a status column says: some products have an HTTP status there, and others a state.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Status {
    Redirect(RedirectStatus),
    Open,
    Closed,
}

impl Status {
    pub fn parse(text: &str, format: Format, losses: &mut Losses) -> Result<Self, String> {
        match (count(text), text.to_lowercase().as_str()) {
            (Ok(303), _) => {
                losses.push("the status 303 (302 is used)");
                Ok(Self::Redirect(RedirectStatus::Found))
            }
            // Bitly's archived and hidden links still redirect.
            (_, "archived" | "hidden") if format == Format::Bitly => Ok(Self::Open),
            (Ok(0 | 400..=499), _)
            | (_, "deleted" | "disabled" | "inactive" | "deactivated" | "blocked" | "banned" | "paused")
            | (_, "expired" | "draft" | "archived" | "hidden") => {
                losses.push("a state other than active (imported as disabled)");
                Ok(Self::Closed)
            }
            (Ok(1), _) | (_, "active" | "enabled" | "live" | "published") => Ok(Self::Open),
            (Ok(number), _) => Ok(Self::Redirect(RedirectStatus::try_from(number as i64)?)),
            (_, "permanent") => Ok(Self::Redirect(RedirectStatus::Moved)),
            (_, "temporary") => Ok(Self::Redirect(RedirectStatus::Found)),
            _ => Err(format!(
                "the status {} is not known; if the column means something else, give --column ignore=NAME",
                quoted(text)
            )),
        }
    }

    pub fn apply(self, link: &mut Line) {
        match self {
            Self::Redirect(status) => {
                link.redirect_status = link.redirect_status.or(Some(status));
                mark_given(link, LinkField::RedirectStatus);
            }
            Self::Open | Self::Closed => {
                link.disabled |= self == Self::Closed;
                mark_given(link, LinkField::Disabled);
            }
        }
    }
}

fn title_of(given: &str, losses: &mut Losses) -> Option<String> {
    losses.extend((given.len() > labels::TITLE_BYTES_MAX).then_some("the end of a title of over 1,000 bytes"));
    labels::sanitize_title(given)
}

fn tags_of(given: Vec<String>, losses: &mut Losses) -> Vec<String> {
    let kept: Vec<String> =
        given.iter().filter(|tag| labels::line(tag, TAG_BYTES_MAX).is_ok()).take(TAGS_MAX).cloned().collect();
    losses.extend((kept.len() < given.len()).then_some("tags past the 50th, or of over 100 bytes"));
    kept
}
