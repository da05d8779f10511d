//! Finds the prefixes above a code, and the links below a prefix.

use super::read::id_of;
use super::spellings::CodeStem;
use crate::link::DomainId;
use crate::writer::model::{LinkId, OwnerId};
use crate::writer::store::postgres::{Param, StoreError};
use crate::writer::store::rows::column;
use crate::writer::store::transaction::FeedTransaction;

/// The rows of the index `links_with_capitals`.
const HAS_CAPITALS: &str = "(forward_path OR strpos(code, '/') > 0) AND code <> lower(code)";

/// A code that is or may be a prefix, as it is looked up.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Folder {
    pub domain: DomainId,
    /// With its case folded if `ignores_case`.
    pub code: String,
    pub ignores_case: bool,
}

/// A prefix in any state.
#[derive(Clone, Debug)]
pub struct StoredPrefix {
    pub id: LinkId,
    pub owner: OwnerId,
    pub has_links_below: bool,
}

pub struct LinkBelow {
    pub id: LinkId,
    /// `None` if the link is deleted and was no prefix, and so is in nobody's way.
    pub owner: Option<OwnerId>,
}

impl FeedTransaction {
    /// Those of the domains that ignore case.
    pub async fn domains_ignoring_case(&mut self, ids: &[DomainId]) -> Result<Vec<DomainId>, StoreError> {
        let sql = "SELECT id FROM domains WHERE ignore_case AND id = ANY ($1)";
        let rows = self.connection.query(sql, &[&column(ids, |id| id.0 as i32)]).await?;
        Ok(column(&rows, |row| DomainId(row.get::<_, i32>(0) as u32)))
    }

    /// The prefixes that have these folders' codes, and perhaps some others.
    pub async fn prefixes_at(&mut self, folders: &[Folder]) -> Result<Vec<StoredPrefix>, StoreError> {
        let mut rows = Vec::new();
        let select = "SELECT domain_id, code, owner_id, has_links_below FROM links WHERE forward_path";
        if !folders.is_empty() {
            let codes = column(folders, |folder| folder.code.as_str());
            rows = self.connection.query(&format!("{select} AND code = ANY ($1)"), &[&codes]).await?;
        }

        // `lower` folds only ASCII here. A code with other capitals is in the index of spellings.
        let folded = Vec::from_iter(folders.iter().filter(|folder| folder.ignores_case));
        if !folded.is_empty() {
            let sql = format!("{select} AND ({HAS_CAPITALS} AND lower(code) = ANY ($1) OR spelling = ANY ($2))");
            let codes = column(&folded, |folder| folder.code.as_str());
            let hashes = column(&folded, |folder| CodeStem::new(folder.domain, &folder.code, true).hash());
            rows.extend(self.connection.query(&sql, &[&codes, &hashes]).await?);
        }

        Ok(column(&rows, |row| StoredPrefix {
            id: id_of(row),
            owner: OwnerId(row.get("owner_id")),
            has_links_below: row.get::<_, Option<bool>>("has_links_below").unwrap_or(false),
        }))
    }

    /// Up to `links_max` of the links whose codes are below these folders, tombstones included. Each folder comes with
    /// its prefix's own spelling.
    pub async fn links_below(
        &mut self,
        folders: &[(Folder, String)],
        links_max: usize,
    ) -> Result<Vec<LinkBelow>, StoreError> {
        let (mut ranges, mut params) = (Vec::new(), Vec::<Box<dyn Param>>::new());
        for (folder, spelling) in folders {
            let mut add_range = |expression: &str, code: &str, condition: &str| {
                // `0` is the character after `/`.
                params.extend([Box::new(format!("{code}/")) as Box<dyn Param>, Box::new(format!("{code}0"))]);
                let (domain, end) = (folder.domain.0, params.len());
                let start = end - 1;
                ranges.push(format!(
                    "domain_id = {domain} AND {expression} > ${start} AND {expression} < ${end} AND {condition}"
                ));
            };
            add_range("code", &folder.code, "true");
            if folder.ignores_case {
                add_range("lower(code)", &folder.code, HAS_CAPITALS);
                if spelling.to_ascii_lowercase() != folder.code {
                    add_range("code", spelling, "true");
                }
            }
        }

        let sql = format!(
            "SELECT domain_id, code, CASE WHEN forward_path OR NOT deleted THEN owner_id END FROM links
             WHERE {} LIMIT {links_max}",
            ranges.join(" OR ")
        );
        let rows = self.connection.query(&sql, &column(&params, |param| &**param)).await?;
        Ok(column(&rows, |row| LinkBelow { id: id_of(row), owner: row.get::<_, Option<i64>>(2).map(OwnerId) }))
    }

    /// Tells the edges that these prefixes have links below them. This is not a user's edit, so `changed_at` is left
    /// alone.
    pub async fn mark_links_below(&mut self, ids: &[LinkId]) -> Result<(), StoreError> {
        if ids.is_empty() {
            return Ok(());
        }
        let sql = "UPDATE links SET has_links_below = true, rev = new_rev
                   FROM unnest($1, $2, $3) AS given (given_code, given_domain, new_rev)
                   WHERE code = ANY ($1) AND (code, domain_id) = (given_code, given_domain)";
        let revs = self.draw_revs(ids.len()).await?;
        let (codes, domains) = (column(ids, |id| id.1.as_str()), column(ids, |id| id.0.0 as i32));
        self.connection.query(sql, &[&codes, &domains, &revs]).await.map(drop)
    }
}
