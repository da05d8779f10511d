//! Finds the links whose codes may be near spellings of a code or a requested path, such as `Sale` and `sale.`.
//!
//! Near spellings share a stem: the code without its trailing punctuation. Most codes are their own stem, and are found
//! by primary key, trying each mix of upper and lower case if the domain ignores case. Other codes are found by the
//! index on their `spelling` column.

use std::collections::HashMap;

use sha2::{Digest, Sha256};
use tokio_postgres::Row;

use crate::link::spelling::{fold_case, for_each_case, is_trailer, needs_case_index};
use crate::link::{CODE_BYTES_MAX, Code, DomainId};
use crate::writer::model::OwnerId;
use crate::writer::store::ids::{IS_IN_ID_SET, IdSet};
use crate::writer::store::pools::Store;
use crate::writer::store::postgres::{Connection, StoreError};
use crate::writer::store::rows::{IS_ERASED, column};
use crate::writer::store::transaction::FeedTransaction;

/// A lookup returns at most one link more than this from the index of spellings.
pub const INDEXED_SPELLINGS_MAX: usize = 32;
const BACKFILL_LINKS_MAX: usize = 10_000;

/// A code without its trailing punctuation, and in lower case if case is to be ignored.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CodeStem {
    domain: DomainId,
    text: String,
    ignores_case: bool,
}

/// A link, in any state, whose code has the stem that was looked up.
#[derive(Clone, Debug)]
pub struct NearLink {
    pub code: Code,
    pub owner: OwnerId,
    /// Whether it counts towards [`INDEXED_SPELLINGS_MAX`].
    pub is_indexed: bool,
    pub is_erased: bool,
}

impl CodeStem {
    pub fn new(domain: DomainId, code: &str, ignores_case: bool) -> Self {
        // The first character stays, so that codes made only of punctuation do not all share the empty stem.
        let first_len = code.chars().next().map_or(0, char::len_utf8);
        let stem = &code[..code.trim_end_matches(is_trailer).len().max(first_len)];
        let text = if ignores_case { fold_case(stem).collect() } else { stem.into() };
        Self { domain, text, ignores_case }
    }

    /// The same stem, as a domain that ignores case would have it.
    pub fn folded(&self) -> Self {
        Self { domain: self.domain, text: fold_case(&self.text).collect(), ignores_case: true }
    }

    /// The most rows that a lookup of this stem can read.
    pub fn rows_max(&self) -> usize {
        let mut rows = INDEXED_SPELLINGS_MAX + 1;
        self.for_each_code(|_| rows += 1);
        rows
    }

    /// The value of the `spelling` column. It ignores case on every domain, because that setting can change.
    pub(in crate::writer::store) fn hash(&self) -> i64 {
        let digest = Sha256::new_with_prefix(self.domain.0.to_be_bytes()).chain_update(self.folded().text).finalize();
        i64::from_be_bytes(digest[..8].try_into().expect("a digest has 32 bytes"))
    }

    /// Calls `visit` with each code that has this stem and is not in the index.
    fn for_each_code(&self, mut visit: impl FnMut(&str)) {
        // A requested path can have a stem that is not a valid code, and that Postgres would reject.
        if self.text.len() > CODE_BYTES_MAX || self.text.contains('\0') || is_indexed(&self.text) {
            return;
        }
        if self.ignores_case {
            let mut folded = self.text.clone().into_bytes();
            for_each_case(&mut folded, |case| visit(str::from_utf8(case).expect("only ASCII letters change")));
        } else {
            visit(&self.text);
        }
    }
}

impl NearLink {
    pub fn new(code: Code, owner: OwnerId) -> Self {
        Self { is_indexed: is_indexed(code.as_str()), code, owner, is_erased: false }
    }
}

fn is_indexed(code: &str) -> bool {
    code.ends_with(is_trailer) || needs_case_index(code)
}

/// The value of a link's `spelling` column.
pub fn spelling_of(domain: DomainId, code: &str) -> Option<i64> {
    is_indexed(code).then(|| CodeStem::new(domain, code, true).hash())
}

/// The value of a link's `folded_code` column.
pub fn folded_code_of(code: &str, is_prefix: bool) -> Option<String> {
    let folded = (is_prefix || code.contains('/')).then(|| String::from_iter(fold_case(code)));
    folded.filter(|folded| folded != code)
}

impl FeedTransaction {
    /// For each stem, the links that have it. Links found through the index match in any case, even if the stem is
    /// case-sensitive.
    pub async fn near_links(&mut self, stems: &[CodeStem]) -> Result<Vec<Vec<NearLink>>, StoreError> {
        near_links(&mut self.connection, stems).await
    }
}

impl Store {
    /// Like `FeedTransaction::near_links`, for a visitor.
    pub async fn visited_near_links(&self, stem: CodeStem) -> Result<Vec<NearLink>, StoreError> {
        Ok(near_links(&mut self.visits.get().await?, &[stem]).await?.remove(0))
    }
}

async fn near_links(connection: &mut Connection, stems: &[CodeStem]) -> Result<Vec<Vec<NearLink>>, StoreError> {
    let mut found = vec![Vec::new(); stems.len()];
    if stems.is_empty() {
        return Ok(found);
    }

    let mut places_by_id: HashMap<(DomainId, String), Vec<usize>> = HashMap::new();
    for (place, stem) in stems.iter().enumerate() {
        stem.for_each_code(|code| places_by_id.entry((stem.domain, code.into())).or_default().push(place));
    }
    let ids = IdSet::new(places_by_id.keys().map(|(domain, code)| (*domain, code.as_str())));
    let sql = format!("SELECT code, owner_id, domain_id, {IS_ERASED} FROM links WHERE {IS_IN_ID_SET}");
    for row in connection.query(&sql, &ids.params()).await? {
        let id = (DomainId(row.get::<_, i32>(2) as u32), row.get(0));
        for &place in &places_by_id[&id] {
            found[place].push(near_link_of(&row));
        }
    }

    let hashes = column(stems, CodeStem::hash);
    let indexed = indexed_links(connection, hashes.clone()).await?;
    for (links, hash) in found.iter_mut().zip(&hashes) {
        links.extend(indexed.get(hash).into_iter().flatten().cloned());
    }
    Ok(found)
}

fn near_link_of(row: &Row) -> NearLink {
    let link = NearLink::new(Code::parse(row.get(0)).expect("a stored code is valid"), OwnerId(row.get(1)));
    NearLink { is_erased: row.get(3), ..link }
}

/// For each value of `spelling`, its links, up to one more than [`INDEXED_SPELLINGS_MAX`]. No alias is added to a
/// spelling that has so many, so this is one query unless the links are older than that rule.
async fn indexed_links(
    connection: &mut Connection,
    mut hashes: Vec<i64>,
) -> Result<HashMap<i64, Vec<NearLink>>, StoreError> {
    const LINKS_MAX: usize = INDEXED_SPELLINGS_MAX + 1;
    let sql = &format!(
        "SELECT code, owner_id, spelling, {IS_ERASED} FROM links WHERE spelling = ANY ($1) ORDER BY spelling LIMIT $2"
    );

    let mut found: HashMap<i64, Vec<NearLink>> = HashMap::new();
    while !hashes.is_empty() {
        let limit = hashes.len() * LINKS_MAX;
        let rows = connection.query(sql, &[&hashes, &(limit as i64)]).await?;
        for of_hash in rows.chunk_by(|a, b| a.get::<_, i64>(2) == b.get::<_, i64>(2)) {
            found.insert(of_hash[0].get(2), of_hash.iter().take(LINKS_MAX).map(near_link_of).collect());
        }
        if rows.len() < limit {
            break;
        }

        // The limit may have cut off some of the last hash's links.
        let last: i64 = rows[limit - 1].get(2);
        hashes.retain(|&hash| hash > last || hash == last && found[&last].len() < LINKS_MAX);
    }
    Ok(found)
}

/// Fills in `spelling` and `folded_code` for the next batch of links after `after_seq`. Returns the batch's last `seq`,
/// or `None` if no links are left. The links keep their revisions, because edges do not read the columns.
pub async fn backfill_batch(connection: &mut Connection, after_seq: i64) -> Result<Option<i64>, StoreError> {
    // The pattern is only an optimisation: it skips the commonest codes, for which `is_indexed` is false.
    let select = format!(
        "SELECT seq, domain_id, code FROM links WHERE seq > $1 AND spelling IS NULL
             AND code !~ '^([A-Za-z0-9]{{1,7}}|[a-z0-9_-]+)$' ORDER BY seq LIMIT {BACKFILL_LINKS_MAX}"
    );
    let rows = connection.query(&select, &[&after_seq]).await?;
    let Some(last) = rows.last() else { return Ok(None) };

    let update = "UPDATE links SET spelling = hash, folded_code = coalesce(folded, folded_code)
                  FROM unnest($1, $2, $3, $4) AS given (domain_id, code, hash, folded)
                  WHERE (links.code, links.domain_id) = (given.code, given.domain_id)
                      AND (hash IS NOT NULL OR folded IS NOT NULL)";
    let domains: Vec<i32> = column(&rows, |row| row.get(1));
    let codes: Vec<&str> = column(&rows, |row| row.get(2));
    let hashes = column(&rows, |row| spelling_of(DomainId(row.get::<_, i32>(1) as u32), row.get(2)));
    let folded = column(&rows, |row| folded_code_of(row.get(2), false));
    connection.query(update, &[&domains, &codes, &hashes, &folded]).await?;
    Ok(Some(last.get(0)))
}
