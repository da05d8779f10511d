//! The columns of `links` that hold a link's options.

use tokio_postgres::Row;

use crate::link::time::Time;
use crate::link::{LinkOptions, PasswordHash};
use crate::writer::store::postgres::Param;
use crate::writer::store::rows::{column, optional_time};

/// The option columns, in the same order as [`arrays`] and as in the index `links_by_destination`.
pub const COLUMNS: &str =
    "redirect_status, forwards_query, starts_at, expires_at, routing, forward_path, password_hash, max_clicks";

/// A list of columns, each with `prefix` before its name.
pub fn prefixed(prefix: &str, columns: &str) -> String {
    let names: Vec<String> = columns.split(',').map(|name| format!("{prefix}{}", name.trim())).collect();
    names.join(", ")
}

/// An array parameter for each column.
pub fn arrays<'a, T>(rows: &'a [T], options: impl Fn(&'a T) -> &'a LinkOptions) -> Vec<Box<dyn Param + 'a>> {
    vec![
        Box::new(column(rows, |row| options(row).redirect_status.number() as i16)),
        Box::new(column(rows, |row| options(row).forward_query)),
        Box::new(column(rows, |row| options(row).starts_at.map(Time::timestamp))),
        Box::new(column(rows, |row| options(row).expires_at.map(Time::timestamp))),
        Box::new(column(rows, |row| options(row).routing_json())),
        Box::new(column(rows, |row| options(row).forward_path.then_some(true))),
        Box::new(column(rows, |row| options(row).password_hash.as_ref().map(PasswordHash::as_str))),
        Box::new(column(rows, |row| options(row).max_clicks.map(|limit| limit as i64))),
    ]
}

pub fn read(row: &Row) -> LinkOptions {
    LinkOptions {
        redirect_status: i64::from(row.get::<_, i16>("redirect_status")).try_into().expect("the column has a check"),
        forward_query: row.get("forwards_query"),
        starts_at: optional_time(row, "starts_at"),
        expires_at: optional_time(row, "expires_at"),
        forward_path: row.get::<_, Option<bool>>("forward_path").unwrap_or(false),
        password_hash: row
            .get::<_, Option<&str>>("password_hash")
            .map(|hash| hash.parse().expect("a stored hash is valid")),
        max_clicks: row.get::<_, Option<i64>>("max_clicks").map(|limit| limit as u64),
        ..read_routing(row)
    }
}

/// The options that the column `routing` holds.
pub fn read_routing(row: &Row) -> LinkOptions {
    match row.get::<_, Option<&str>>("routing") {
        Some(json) => serde_json::from_str(json).expect("stored rules are what we wrote"),
        None => LinkOptions::default(),
    }
}
