//! The fields that say who may open a link: its state, its password and its limit on clicks.

use super::record::Record;
use crate::link::CLICK_LIMIT_MAX;
use crate::transfer::import::format::Format;
use crate::transfer::import::options::ReadOptions;
use crate::transfer::import::row::{Losses, mark_given};
use crate::transfer::import::values::cells::{count, flag, is_unset};
use crate::transfer::import::values::columns::Field;
use crate::transfer::import::values::status::Status;
use crate::wire::api::{Line, LinkField};

/// Disables a link because of something that cannot be carried.
pub fn disable(link: &mut Line, loss: &'static str, losses: &mut Losses) {
    losses.push(loss);
    link.disabled = true;
    mark_given(link, LinkField::Disabled);
}

/// Any one column is enough to disable the link.
pub fn read(record: &Record, link: &mut Line, options: &mut ReadOptions, losses: &mut Losses) -> Result<(), String> {
    for text in record.cells(Field::Status) {
        match text {
            // Beside a column of HTTP statuses, an empty cell may be in a column of states.
            "" if record.cells(Field::Status).count() > 1 => {}
            "" => mark_given(link, LinkField::RedirectStatus),
            _ => Status::parse(text, record.format, losses)?.apply(link),
        }
    }
    for text in record.cells(Field::Disabled) {
        // A column such as `disabledAt` has a time.
        link.disabled |= match flag(text) {
            Ok(is_disabled) => is_disabled,
            Err(cause) => options.dates.parse(text).map_err(|_| cause)?.is_some(),
        };
    }
    for text in record.cells(Field::Enabled) {
        if text.is_empty() {
            losses.push("an empty cell for whether it is active (taken as active)");
        } else {
            link.disabled |= !flag(text)?;
            mark_given(link, LinkField::Disabled);
        }
    }

    if record.is_set(Field::Banned) {
        disable(link, "a ban (imported as disabled)", losses);
        link.locked = true;
        mark_given(link, LinkField::Locked);
    }
    read_password(record, link, losses);
    read_click_limit(record, link, losses);
    Ok(())
}

/// A column called `password` may hold a flag or a hash of any kind. Taken for the password itself, that would let in
/// whoever types `yes`, so only a column that is known to hold plain passwords is read as such.
fn read_password(record: &Record, link: &mut Line, losses: &mut Losses) {
    link.password = record.get(Field::PlainPassword).map(String::from);
    if link.password.is_none() {
        link.password_hash =
            link.password_hash.take().or(record.cells(Field::Password).find_map(|text| text.parse().ok()));
    }

    let has_password = link.password.is_some() || link.password_hash.is_some();
    if record.is_set(Field::Password) && !has_password {
        let loss = if record.cells(Field::Password).all(|text| flag(text).is_ok()) {
            "a password that is not in the file (imported as disabled)"
        } else {
            "a password that is not a usable bcrypt or Argon2id hash (imported as disabled; for passwords in plain \
             text, pass --column plain-password=NAME)"
        };
        disable(link, loss, losses);
    } else if record.has_column(Field::Password) || record.has_column(Field::PlainPassword) {
        mark_given(link, LinkField::Password);
    }

    if record.is_set(Field::SecretKey) {
        disable(link, "a secret key (imported as disabled)", losses);
    }
}

/// The server counts the link's imported clicks as used.
fn read_click_limit(record: &Record, link: &mut Line, losses: &mut Losses) {
    let mut is_readable = true;
    // Others write 0 for no limit, but Shlink takes it at its word.
    for text in record
        .cells(Field::ClickLimit)
        .filter(|&text| !is_unset(text) || record.format == Format::Shlink && text == "0")
    {
        match count(text) {
            Ok(limit @ 1..=CLICK_LIMIT_MAX) => link.max_clicks = Some(link.max_clicks.unwrap_or(limit).min(limit)),
            _ => is_readable = false,
        }
    }
    if !is_readable {
        return disable(link, "a limit on clicks that is not a positive number (imported as disabled)", losses);
    }
    if !record.has_column(Field::ClickLimit) {
        return;
    }

    mark_given(link, LinkField::MaxClicks);
    if link.max_clicks.is_some() && link.click_count.is_none() {
        // A spreadsheet with no counts sets up new links, but a shortener's links have been in use.
        if record.get(Field::Clicks).is_some() || record.format == Format::Shlink {
            disable(link, "a limit on clicks, and no count of those that are used (imported as disabled)", losses);
        } else {
            losses.push("a limit on clicks, and no count of those that are used (none is taken as used)");
        }
    }
}
