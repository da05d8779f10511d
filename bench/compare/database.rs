//! Filling Postgres with links, many times faster than the API could.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand_distr::{Distribution, Poisson};
use xxhash_rust::xxh3::xxh3_64;

use crate::harness::Postgres;

/// A link that the benchmark makes, by its rank in popularity. The most popular is 0.
#[derive(Clone, Copy)]
pub struct Link(pub usize);

impl Link {
    /// Seven characters. Codes differ in more than case, because nginx's map ignores it.
    pub fn code(self) -> String {
        // The factor is coprime to 36, so no two ranks give the same digits.
        let mut digits = (self.0 as u128 + 1) * 48_431_716_939 % 36u128.pow(7);
        let (mut code, capitals) = (String::with_capacity(7), self.hash());
        for place in 0..7 {
            let character = char::from_digit((digits % 36) as u32, 36).unwrap();
            code.push(if capitals >> place & 1 == 1 { character.to_ascii_uppercase() } else { character });
            digits /= 36;
        }
        code
    }

    /// 100 bytes.
    pub fn destination(self) -> String {
        let item = self.hash();
        format!("https://shop.example/catalogue/item/{item:016x}?utm_source=newsletter&utm_campaign=autumn-sale1")
    }

    fn hash(self) -> u64 {
        xxh3_64(&self.0.to_le_bytes())
    }
}

/// The `count` most popular links, in order.
pub fn most_popular(count: usize) -> impl Iterator<Item = Link> {
    (0..count).map(Link)
}

/// The same links in the order of their rows, which has nothing to do with their ranks.
fn shuffled(count: usize) -> Vec<Link> {
    let mut links = Vec::from_iter(most_popular(count));
    links.shuffle(&mut SmallRng::seed_from_u64(1));
    links
}

pub fn write_lines(path: &Path, lines: impl IntoIterator<Item = String>) {
    let mut file = BufWriter::with_capacity(1 << 20, File::create(path).unwrap());
    for line in lines {
        writeln!(file, "{line}").unwrap();
    }
    file.flush().unwrap();
}

/// Writes the file that the load generator reads.
pub fn write_links(path: &Path, links: impl IntoIterator<Item = Link>) {
    write_lines(path, links.into_iter().map(|link| format!("{} {}", link.code(), link.destination())));
}

/// Gives a new database its links, as the writer would store them. The background jobs are told that they have already
/// read them.
pub fn fill_links(postgres: &Postgres, count: usize) {
    let last_rev: usize = postgres.sql(&format!("SELECT setval('revs', nextval('revs') + {count})")).parse().unwrap();
    let now = postgres.sql("SELECT now()");
    let rows = (last_rev - count + 1..)
        .zip(shuffled(count))
        .map(|(rev, link)| format!("{rev}\t{rev}\t1\t{now}\t{}\t{}", link.code(), link.destination()));
    replace_rows(postgres, "links", "rev, seq, owner_id, created_at, code, long_url", rows);
    postgres.change(&format!(
        "UPDATE installation SET indexed_rev = {last_rev}, swept_rev = {last_rev}, edits_logged_rev = {last_rev}"
    ));
}

/// The share of Zipf requests, with s = 1, that go to the `popular` most popular of `count` links.
pub fn zipf_share(popular: usize, count: usize) -> f64 {
    let weight = |links: usize| (1..=links).map(|rank| 1.0 / rank as f64).sum::<f64>();
    weight(popular.min(count)) / weight(count)
}

/// Replaces the click totals with those of about `clicks` random Zipf clicks. Like real totals, they only roughly tell
/// which of the less popular links is the more popular. Returns the links that had no click.
pub fn fill_click_totals(postgres: &Postgres, count: usize, clicks: usize) -> Vec<Link> {
    let (first_link_clicks, mut random) = (clicks as f64 * zipf_share(1, count), SmallRng::seed_from_u64(2));
    let (mut clicked, mut unclicked) = (Vec::new(), Vec::new());
    for link in shuffled(count) {
        match Poisson::new(first_link_clicks / (link.0 + 1) as f64).unwrap().sample(&mut random) as u64 {
            0 => unclicked.push(link),
            clicks => clicked.push((link, clicks)),
        }
    }

    let row = |(link, clicks): (Link, u64)| {
        let code = link.code();
        format!("{clicks}\t0\t{}\t{code}", carom::wire::clicks::partition_of(code.as_bytes()))
    };
    replace_rows(postgres, "click_totals", "clicks, domain_id, partition, code", clicked.into_iter().map(row));
    unclicked
}

/// Builds the table's indexes after the rows are in. The rows are frozen, so they need no vacuum.
fn replace_rows(postgres: &Postgres, table: &str, columns: &str, rows: impl Iterator<Item = String>) {
    let file = postgres.dir.path().join("rows");
    write_lines(&file, rows);

    let for_each_index = |primary_key: &str, other: &str| {
        postgres.sql(&format!(
            "SELECT CASE WHEN indisprimary THEN {primary_key} ELSE {other} END || ';'
             FROM pg_index LEFT JOIN pg_constraint AS key ON conindid = indexrelid AND contype = 'p'
             WHERE indrelid = '{table}'::regclass"
        ))
    };
    let drop_indexes = for_each_index(
        &format!("'ALTER TABLE {table} DROP CONSTRAINT ' || conname"),
        "'DROP INDEX ' || indexrelid::regclass",
    );
    let create_indexes = for_each_index(
        &format!("'ALTER TABLE {table} ADD ' || pg_get_constraintdef(key.oid)"),
        "pg_get_indexdef(indexrelid)",
    );
    postgres.sql(&format!(
        "SET LOCAL maintenance_work_mem = '1GB'; TRUNCATE {table}; {drop_indexes}
         COPY {table} ({columns}) FROM '{}' WITH (FREEZE); {create_indexes} ANALYZE {table}",
        file.display()
    ));
    fs::remove_file(file).unwrap();
}

/// Statements that add `count` more links to a database that is in use. `batch` is an SQL expression, and each of its
/// values gives other codes.
pub fn more_links_sql(batch: &str, count: usize) -> String {
    format!(
        "SET LOCAL work_mem = '1GB';
         INSERT INTO links (rev, seq, owner_id, created_at, code, long_url)
         SELECT nextval('revs'), currval('revs'), 1, now(), code,
                'https://shop.example/catalogue/item/' || left(md5(code), 16) || '?utm_source=newsletter&utm_campaign=autumn-sale1'
         FROM (SELECT DISTINCT ON (lower(code)) code
               FROM generate_series(1, {count} + {count} / 100) AS n,
                    LATERAL (SELECT translate(left(encode(sha256(int8send(n + ({batch}::bigint << 32))), 'base64'), 7), '+/', 'aZ') AS code) AS made
               LIMIT {count}) AS codes
         ON CONFLICT DO NOTHING;
         UPDATE installation SET indexed_rev = currval('revs'), swept_rev = currval('revs')"
    )
}
