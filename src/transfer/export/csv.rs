//! Writing an export's links as CSV.

use std::io::Write;

use serde::Serialize;

use crate::link::PasswordHash;
use crate::transfer::spreadsheet::as_spreadsheet_text;
use crate::wire::api::Line;

type CellOf = fn(&Line) -> String;

/// Each column's header, and how to get its cell from a link.
const COLUMNS: &[(&str, CellOf)] = &[
    ("short_code", |link| or_blank(&link.short_code)),
    ("domain", |link| or_blank(&link.domain)),
    ("long_url", |link| or_blank(&link.long_url)),
    ("title", |link| or_blank(&link.title)),
    ("tags", |link| tags_cell(link.tags.as_deref().unwrap_or_default())),
    ("click_count", |link| or_blank(&link.click_count)),
    ("created_at", |link| or_blank(&link.created_at)),
    ("starts_at", |link| or_blank(&link.starts_at)),
    ("expires_at", |link| or_blank(&link.expires_at)),
    ("redirect_status", |link| or_blank(&link.redirect_status.map(|status| status.number()))),
    ("forward_query", |link| link.forward_query.to_string()),
    ("disabled", |link| link.disabled.to_string()),
    ("locked", |link| link.locked.to_string()),
    ("deleted", |link| link.deleted.to_string()),
    ("generated", |link| link.generated.to_string()),
    ("owner", |link| or_blank(&link.owner)),
    ("origin", |link| or_blank(&link.origin)),
    ("rules", |link| json_cell(&link.rules)),
    ("split", |link| json_cell(&link.split)),
    ("forward_path", |link| link.forward_path.to_string()),
    ("expired_url", |link| or_blank(&link.expired_url)),
    ("password_hash", |link| or_blank(&link.password_hash.as_ref().map(PasswordHash::as_str))),
    ("max_clicks", |link| or_blank(&link.max_clicks)),
    ("clicks_used", |link| or_blank(&link.clicks_used)),
];

pub fn write_header(out: impl Write) -> csv::Result<()> {
    csv::Writer::from_writer(out).write_record(COLUMNS.iter().map(|(header, _)| header))
}

/// Lines that are not links, such as a domain's settings, are left out.
pub fn write_rows(lines: impl Iterator<Item = Line>, out: impl Write) -> csv::Result<()> {
    let mut out = csv::Writer::from_writer(out);
    for link in lines.filter(Line::is_link) {
        out.write_record(COLUMNS.iter().map(|(_, cell_of)| as_spreadsheet_text(&cell_of(&link)).into_owned()))?;
    }
    Ok(out.flush()?)
}

fn or_blank(value: &Option<impl ToString>) -> String {
    value.as_ref().map(ToString::to_string).unwrap_or_default()
}

fn json_cell(value: &Option<impl Serialize>) -> String {
    value.as_ref().map(|value| serde_json::to_string(value).expect("rules are plain data")).unwrap_or_default()
}

/// Tags separated by `|`, or a JSON list if that would not read back as the same tags.
fn tags_cell(tags: &[String]) -> String {
    if tags.iter().any(|tag| tag.contains(['|', '['])) {
        serde_json::Value::from(tags).to_string()
    } else {
        tags.join("|")
    }
}
