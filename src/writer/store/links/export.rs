//! Reading all links in pages of a bounded size.

use crate::writer::model::StoredLink;
use crate::writer::store::clicks::count_clicks;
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
    /// The links that were created after `seq`, tombstones included. The page ends after `links_max` links, or with the
    /// link that takes the size of its text to `bytes_target`.
    pub async fn export_page(&self, seq: i64, links_max: i64, bytes_target: i64) -> Result<ExportPage, StoreError> {
        // Postgres knows the length of a long text without reading it.
        let sql = "SELECT *, (SELECT name FROM owners WHERE id = owner_id)
             FROM (SELECT *, sum(bytes) OVER (ORDER BY seq ROWS UNBOUNDED PRECEDING) AS bytes_so_far
                   FROM (SELECT *, coalesce(octet_length(long_url), 0) + coalesce(octet_length(title), 0)
                                   + coalesce(octet_length(array_to_string(tags, '')), 0) AS bytes
                         FROM (SELECT * FROM links WHERE seq > $1 ORDER BY seq LIMIT $2) AS candidates) AS sized) AS summed
             WHERE bytes_so_far - bytes < $3 ORDER BY seq";
        let mut connection = self.requests.get().await?;
        let rows = connection.query(sql, &[&seq, &links_max, &bytes_target]).await?;

        let bytes: i64 = rows.last().map_or(0, |row| row.get("bytes_so_far"));
        let may_have_more = rows.len() as i64 == links_max || bytes >= bytes_target;
        let mut links = Vec::new();
        for row in rows {
            links.push(ExportedLink { seq: row.get("seq"), owner: row.get("name"), link: StoredLink::read(&row) });
        }
        count_clicks(&mut connection, links.iter_mut().map(|exported| &mut exported.link).collect()).await?;
        Ok(ExportPage { links, may_have_more })
    }
}
