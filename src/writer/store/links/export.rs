//! Reading all links in pages of a bounded size.

use super::list::TEXT_BYTES;
use super::paging::LinkScan;
use crate::writer::model::StoredLink;
use crate::writer::store::clicks::{LogRead, count_clicks};
use crate::writer::store::pools::Store;
use crate::writer::store::postgres::StoreError;

pub struct ExportedLink {
    pub seq: i64,
    /// The name of the link's owner.
    pub owner: String,
    pub link: StoredLink,
}

pub struct ExportPage {
    pub links: Vec<ExportedLink>,
    pub may_have_more: bool,
}

impl Store {
    /// The links that were created after `seq`, tombstones included. The page ends after at most `links_max` links, or
    /// with the link that takes the size of its text to `bytes_target`.
    pub async fn export_page(&self, seq: i64, links_max: i64, bytes_target: i64) -> Result<ExportPage, StoreError> {
        let mut connection = self.requests.get().await?;
        let newest: i64 = connection.query("SELECT coalesce(max(seq), 0) FROM links", &[]).await?[0].get(0);
        let scan = LinkScan { column: "seq", condition: "true", bytes: TEXT_BYTES, links_max, bytes_target };
        let end = scan.page_end(&mut connection, seq..newest).await?;

        let sql = format!(
            "SELECT *, (SELECT name FROM owners WHERE id = owner_id)
             FROM (SELECT *, sum(bytes) OVER (ORDER BY seq ROWS UNBOUNDED PRECEDING) AS bytes_so_far
                   FROM (SELECT *, {TEXT_BYTES} AS bytes
                         FROM (SELECT * FROM links WHERE seq > $1 AND seq <= $4 ORDER BY seq LIMIT $2) AS candidates) AS sized) AS summed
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
