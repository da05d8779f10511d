//! Reading all links, or one owner's, in pages of a bounded size.

use super::list::TEXT_BYTES;
use super::paging::LinkScan;
use crate::writer::model::{OwnerId, StoredLink};
use crate::writer::store::clicks::{LogRead, count_clicks};
use crate::writer::store::pools::Store;
use crate::writer::store::postgres::StoreError;

pub struct ExportedLink {
    pub seq: i64,
    /// The name of the link's owner.
    pub owner: String,
    pub link: StoredLink,
}

/// Which links to export.
#[derive(Clone, Copy)]
pub struct ExportScope {
    /// This owner's links that are not deleted. `None` for all links, tombstones included.
    pub owner: Option<OwnerId>,
    /// The links' `seq` is above `after`, and at most `until`.
    pub after: i64,
    pub until: i64,
}

/// Some of an owner's links, which `ExportScope` can select again.
pub struct ExportPart {
    pub after: i64,
    pub until: i64,
    pub links: u64,
}

pub struct ExportPage {
    pub links: Vec<ExportedLink>,
    pub may_have_more: bool,
}

impl Store {
    /// The owner's next links after `after`, up to `links_max` or about `bytes_max` of text. `None` if there are none.
    pub async fn export_part(
        &self,
        owner: OwnerId,
        after: i64,
        links_max: i64,
        bytes_max: i64,
    ) -> Result<Option<ExportPart>, StoreError> {
        let sql = format!(
            "SELECT max(seq), count(*) FROM (
                 SELECT *, sum(bytes) OVER (ORDER BY seq ROWS UNBOUNDED PRECEDING) AS total_bytes FROM (
                     SELECT seq, {TEXT_BYTES} AS bytes FROM links WHERE owner_id = $1 AND NOT deleted AND seq > $2
                     ORDER BY seq LIMIT {links_max}) AS next
             ) AS sized WHERE total_bytes - bytes < {bytes_max}"
        );
        let row = self.requests.query(&sql, &[&owner.0, &after]).await?.remove(0);
        let links = row.get::<_, i64>(1) as u64;
        Ok(row.get::<_, Option<i64>>(0).map(|until| ExportPart { after, until, links }))
    }

    /// The first links in the scope. The page ends after at most `links_max` links, or with the link that takes the
    /// size of its text to `bytes_target`.
    pub async fn export_page(
        &self,
        scope: ExportScope,
        links_max: i64,
        bytes_target: i64,
    ) -> Result<ExportPage, StoreError> {
        let ExportScope { owner, after: seq, until } = scope;
        let condition = &owner.map_or("true".into(), |owner| format!("owner_id = {} AND NOT deleted", owner.0));
        let mut connection = self.requests.get().await?;
        let sql = format!("SELECT coalesce(max(seq), 0) FROM links WHERE {condition} AND seq <= $1");
        let newest: i64 = connection.query(&sql, &[&until]).await?[0].get(0);
        let scan = LinkScan { column: "seq", condition, bytes: TEXT_BYTES, links_max, bytes_target };
        // A part has been measured already, and `page_end` could stop short of its end.
        let end = if until < i64::MAX { newest } else { scan.page_end(&mut connection, seq..newest).await? };

        let sql = format!(
            "SELECT *, (SELECT name FROM owners WHERE id = owner_id)
             FROM (SELECT *, sum(bytes) OVER (ORDER BY seq ROWS UNBOUNDED PRECEDING) AS bytes_so_far
                   FROM (SELECT *, {TEXT_BYTES} AS bytes
                         FROM (SELECT * FROM links WHERE {condition} AND seq > $1 AND seq <= $4
                               ORDER BY seq LIMIT $2) AS candidates) AS sized) AS summed
             WHERE bytes_so_far - bytes < $3 ORDER BY seq"
        );
        let rows = connection.query(&sql, &[&seq, &links_max, &bytes_target, &end]).await?;

        let mut links = Vec::new();
        for row in rows {
            links.push(ExportedLink { seq: row.get("seq"), owner: row.get("name"), link: StoredLink::read(&row) });
        }
        count_clicks(&mut connection, links.iter_mut().map(|exported| &mut exported.link).collect(), LogRead::Usual)
            .await?;

        let may_have_more = links.last().is_some_and(|last| last.seq < newest);
        Ok(ExportPage { links, may_have_more })
    }
}
