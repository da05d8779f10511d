//! The cells of one row or object, by field.

use crate::link::labels;
use crate::link::time::Time;
use crate::transfer::import::format::Format;
use crate::transfer::import::options::ReadOptions;
use crate::transfer::import::row::Losses;
use crate::transfer::import::values::cells::{count, flag, is_unset};
use crate::transfer::import::values::columns::Field;

/// The known cells of one row, empty ones included.
pub struct Record<'a> {
    pub values: Vec<(Field, &'a str)>,
    pub format: Format,
}

impl<'a> Record<'a> {
    pub fn cells(&self, field: Field) -> impl Iterator<Item = &'a str> {
        self.values.iter().filter(move |(found, _)| *found == field).map(|(_, text)| *text)
    }

    pub fn has_column(&self, field: Field) -> bool {
        self.cells(field).next().is_some()
    }

    pub fn get(&self, field: Field) -> Option<&'a str> {
        self.cells(field).find(|text| !text.is_empty())
    }

    pub fn flag(&self, field: Field) -> Result<bool, String> {
        self.get(field).map_or(Ok(false), flag)
    }

    /// For a field such as a password, which some give as a flag and others as the value itself.
    pub fn is_set(&self, field: Field) -> bool {
        self.cells(field).any(|text| !is_unset(text))
    }

    /// A start or an expiry, for which many write 0 or "never" when there is none.
    pub fn time_limit(&self, field: Field, options: &mut ReadOptions) -> Result<Option<Time>, String> {
        match self.get(field) {
            Some(text) if text != "0" && !text.eq_ignore_ascii_case("never") => options.dates.parse(text),
            _ => Ok(None),
        }
    }

    pub fn clicks(&self, losses: &mut Losses) -> Option<u64> {
        let clicks = count(self.get(Field::Clicks)?).ok();
        losses
            .extend(clicks.is_none().then_some("a count of clicks that is not a whole number (the link has no count)"));
        clicks
    }
}

pub fn title_of(given: &str, losses: &mut Losses) -> Option<String> {
    losses.extend((given.len() > labels::TITLE_BYTES_MAX).then_some("the end of a title of over 1,000 bytes"));
    labels::sanitize_title(given)
}
