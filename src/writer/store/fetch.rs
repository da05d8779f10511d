//! Looks up the links that a bounded edge asks for, and lists the most clicked ones.

use std::collections::HashSet;

use super::feed_records::LinkRows;
use super::ids::{IS_IN_ID_SET, IdSet};
use super::links::spellings::CodeStem;
use super::pools::Store;
use super::postgres::{Connection, StoreError};
use super::rows::column;
use crate::link::spelling::{fold_case, for_each_case, needs_case_index};
use crate::link::{CODE_BYTES_MAX, DomainId};
use crate::wire::fetch::{ClickedPage, ClickedRequest, LOOKUPS_MAX, Wanted, WantedCode, click_level};

const FETCHED_LINKS_MAX: usize = 10_000;
const CLICKED_PAGE_LINKS: usize = 10_000;
/// About what a record holds besides its code and its destination.
const RECORD_OVERHEAD_BYTES: usize = 36;

/// What a fetch looks up.
#[derive(Default)]
pub struct Lookups {
    /// By primary key.
    codes: HashSet<(DomainId, String)>,
    /// Folded codes, whose other cases are in the index of spellings.
    folded: HashSet<(DomainId, String)>,
}

impl Lookups {
    /// `None` if more is wanted than one read may look up.
    pub fn new(wanted: &Wanted) -> Option<Self> {
        if wanted.exact.len() + wanted.any_case.len() > LOOKUPS_MAX {
            return None;
        }

        // Postgres would reject a NUL, and each case of a long text would be a copy of it. Folding can lengthen a code.
        let may_be_code = |WantedCode(_, code): &&WantedCode| !code.contains('\0') && code.len() <= 2 * CODE_BYTES_MAX;
        let mut lookups = Self::default();
        for WantedCode(domain, code) in wanted.exact.iter().filter(may_be_code) {
            lookups.codes.insert((*domain, code.clone()));
        }
        for WantedCode(domain, folded) in wanted.any_case.iter().filter(may_be_code) {
            for_each_case(&mut folded.clone().into_bytes(), |case| {
                lookups.codes.insert((*domain, String::from_utf8_lossy(case).into_owned()));
            });
            lookups.folded.insert((*domain, folded.clone()));
            if lookups.codes.len() > LOOKUPS_MAX {
                return None;
            }
        }
        Some(lookups)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.codes.is_empty()
    }

    /// Appends the records of the links that exist. Returns false if those were too many or too large, and some are
    /// left out.
    pub(super) async fn read(&self, connection: &mut Connection, out: &mut Vec<u8>) -> Result<bool, StoreError> {
        if self.codes.is_empty() {
            return Ok(true);
        }

        let ids = IdSet::new(self.codes.iter().map(|(domain, code)| (*domain, code.as_str())));
        let by_code = LinkRows::read(connection, IS_IN_ID_SET, "", &ids.params(), FETCHED_LINKS_MAX).await?;
        by_code.encode(out, |_, _| true);
        if by_code.is_cut_short || self.folded.is_empty() {
            return Ok(!by_code.is_cut_short);
        }

        let hashes = Vec::from_iter(self.folded.iter().map(|(domain, code)| CodeStem::new(*domain, code, true).hash()));
        let by_spelling = LinkRows::read(connection, "spelling = ANY ($1)", "", &[&hashes], FETCHED_LINKS_MAX).await?;
        by_spelling.encode(out, |domain, code| {
            needs_case_index(code) && self.folded.contains(&(domain, fold_case(code).collect()))
        });
        Ok(!by_spelling.is_cut_short)
    }
}

impl Store {
    /// Reads one page of the click totals by their primary key. An index on the counts would slow down storing clicks.
    pub async fn clicked_page(&self, request: &ClickedRequest) -> Result<ClickedPage, StoreError> {
        let (after_code, after_domain) = match &request.after {
            Some(WantedCode(domain, code)) => (code.as_str(), domain.0 as i32),
            None => ("", 0),
        };
        let sql = format!(
            "SELECT domain_id, code, clicks FROM click_totals WHERE (code, domain_id) > ($1, $2)
             ORDER BY code, domain_id LIMIT {CLICKED_PAGE_LINKS}"
        );
        let rows = self.jobs.query(&sql, &[&after_code, &after_domain]).await?;

        let code_at = |place: usize| WantedCode(DomainId(rows[place].get::<_, i32>(0) as u32), rows[place].get(1));
        let mut page = ClickedPage::default();
        for (place, level) in column(&rows, |row| click_level(row.get::<_, i64>(2) as u64)).into_iter().enumerate() {
            page.links_by_level[level] += 1;
            if level >= request.level_min {
                page.links.push((code_at(place), level));
            }
        }
        page.next = (rows.len() == CLICKED_PAGE_LINKS).then(|| code_at(CLICKED_PAGE_LINKS - 1));

        if request.after.is_none() {
            let sql = "SELECT coalesce(avg(bytes), 0)::bigint FROM (
                           SELECT octet_length(code) + octet_length(long_url) AS bytes FROM links ORDER BY rev DESC LIMIT 1000
                       ) AS newest";
            let mean: i64 = self.jobs.query(sql, &[]).await?[0].get(0);
            page.record_bytes = Some(mean as usize + RECORD_OVERHEAD_BYTES);
        }
        Ok(page)
    }
}
