//! The columns that hold a link's field just as Carom's own CSV does.

use serde::de::DeserializeOwned;

use super::row::mark_given;
use super::values::cells::{count, flag};
use crate::wire::api::{Line, LinkField};

/// Sets one field of `link` from its cell. An empty cell clears the field.
pub(super) fn read_cell(link: &mut Line, field: LinkField, cell: &str) -> Result<(), String> {
    mark_given(link, field);
    if cell.is_empty() {
        return Ok(());
    }

    match field {
        LinkField::Rules => link.rules = Some(json(cell, field)?),
        LinkField::Split => link.split = Some(json(cell, field)?),
        LinkField::ForwardPath => link.forward_path = flag(cell)?,
        LinkField::ExpiredUrl => link.expired_url = Some(cell.into()),
        LinkField::Password => {
            link.password_hash = Some(cell.parse().map_err(|cause| format!("password_hash: {cause}"))?);
        }
        LinkField::MaxClicks => link.max_clicks = Some(count(cell)?),
        _ => unreachable!("{field:?} is read as in any other file"),
    }
    Ok(())
}

fn json<T: DeserializeOwned>(cell: &str, field: LinkField) -> Result<T, String> {
    serde_json::from_str(cell).map_err(|cause| format!("{}: {cause}", field.as_ref()))
}
