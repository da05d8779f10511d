//! Each link's clicks for all time.

use hashbrown::HashMap;

use super::format::{EncodedCounts, Entry, LogKind, Subject, decompress, entries};
use super::link_states::link_ids;
use super::log::{LogPrefix, LogRead, in_partitions};
use super::partitions::Write;
use crate::writer::model::{ClickTotal, LinkId, StoredLink};
use crate::writer::store::ids::IS_IN_ID_SET;
use crate::writer::store::pools::Store;
use crate::writer::store::postgres::{Connection, StoreError};
use crate::writer::store::rows::column;

/// The owner of a total whose link was not in `links`, as after a restore. Recovery may bring the link back.
pub const NO_OWNER: i64 = -1;

/// A row of `click_totals`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct StoredTotal {
    pub owner: i64,
    pub clicks: i64,
    pub dated_clicks: i64,
    pub bot_clicks: i64,
}

impl StoredTotal {
    pub fn add_dated(&mut self, counts: EncodedCounts) {
        for hour in counts.hours() {
            self.dated_clicks = self.dated_clicks.saturating_add(hour.clicks);
            self.bot_clicks = self.bot_clicks.saturating_add(hour.bots);
        }
    }
}

pub fn subject_of((domain, code): &LinkId) -> Subject<'_> {
    Subject::Link { domain: domain.0 as i32, code: code.as_str() }
}

/// Reads links' totals by their keys, together with the entries of these kinds that are still in the log.
pub async fn read(
    connection: &mut Connection,
    links: &[Subject<'_>],
    unfolded: &[LogKind],
    read: LogRead,
) -> Result<HashMap<Vec<u8>, StoredTotal>, StoreError> {
    let Some(link_set) = link_ids(links.iter().copied()) else { return Ok(HashMap::new()) };
    let mut partitions = Vec::from_iter(links.iter().filter_map(|link| link.link_partition()));
    partitions.sort_unstable();
    partitions.dedup();

    let in_partitions = in_partitions(&partitions);
    let mut sql = format!(
        "SELECT partition, NULL::bytea AS entries, domain_id, code, owner_id, clicks, dated_clicks, bot_clicks
         FROM click_totals WHERE {IS_IN_ID_SET} AND {}",
        if partitions.len() == 1 { &in_partitions } else { "true" }
    );
    if let Some(&kind) = unfolded.first() {
        let has_id = LogPrefix::to_read(connection, kind, &partitions, read).await?.has_id();
        let kinds = column(unfolded, |&kind| (kind as i16).to_string()).join(",");
        sql = format!(
            "SELECT * FROM ({sql} UNION ALL SELECT partition, entries, 0, NULL, 0, 0, 0, 0 FROM click_log
                 WHERE {in_partitions} AND kind IN ({kinds}) AND {has_id}) AS stored"
        );
    }

    let (mut totals, mut log) = (HashMap::with_capacity(links.len()), Vec::new());
    let rows = connection.query(&sql, &link_set.params()).await?;
    for row in &rows {
        if let Some(entries) = row.get::<_, Option<&[u8]>>(1) {
            log.push(entries);
            continue;
        }
        let total =
            StoredTotal { owner: row.get(4), clicks: row.get(5), dated_clicks: row.get(6), bot_clicks: row.get(7) };
        totals.insert(Subject::Link { domain: row.get(2), code: row.get(3) }.key(), total);
    }

    if !log.is_empty() {
        for link in links {
            totals.entry(link.key()).or_default();
        }
    }
    for bytes in log {
        for entry in entries(&decompress(bytes)) {
            match (totals.get_mut(entry.subject()), entry) {
                (Some(total), Entry::Total { clicks, .. }) => total.clicks = total.clicks.saturating_add(clicks),
                (Some(total), Entry::Counts { counts, .. }) => total.add_dated(EncodedCounts(counts)),
                _ => {}
            }
        }
    }
    Ok(totals)
}

/// Writes links' totals. The caller must hold the partition's lock.
pub async fn write(
    connection: &mut Connection,
    partition: u8,
    totals: &[(i32, &str, StoredTotal)],
    write: Write,
) -> Result<(), StoreError> {
    if totals.is_empty() {
        return Ok(());
    }
    let sql = format!(
        "INSERT INTO click_totals (partition, domain_id, code, owner_id, clicks, dated_clicks, bot_clicks)
         SELECT $1, unnest($2), unnest($3), unnest($4), unnest($5), unnest($6), unnest($7) {}",
        write.on_conflict("code, domain_id", &["owner_id", "clicks", "dated_clicks", "bot_clicks"])
    );
    let (domains, codes) = (column(totals, |&(domain, ..)| domain), column(totals, |&(_, code, _)| code));
    let field = |get: fn(&StoredTotal) -> i64| column(totals, |(.., total)| get(total));
    let (owners, clicks) = (field(|total| total.owner), field(|total| total.clicks));
    let (dated, bots) = (field(|total| total.dated_clicks), field(|total| total.bot_clicks));
    connection.query(&sql, &[&i16::from(partition), &domains, &codes, &owners, &clicks, &dated, &bots]).await.map(drop)
}

/// Deletes links' totals. The caller must hold the partition's lock.
pub async fn delete(connection: &mut Connection, partition: u8, links: &mut [(i32, &str)]) -> Result<(), StoreError> {
    links.sort_unstable();
    for of_domain in links.chunk_by(|a, b| a.0 == b.0) {
        let sql = "DELETE FROM click_totals WHERE code = ANY ($1) AND domain_id = $2 AND partition = $3";
        let codes = column(of_domain, |&(_, code)| code);
        connection.query(sql, &[&codes, &of_domain[0].0, &i16::from(partition)]).await?;
    }
    Ok(())
}

/// Fills in the `clicks` of each link.
pub async fn count_clicks(
    connection: &mut Connection,
    links: Vec<&mut StoredLink>,
    log: LogRead,
) -> Result<(), StoreError> {
    let ids = column(&links, |link| link.id());
    let totals = read(connection, &column(&ids, subject_of), &[LogKind::Totals], log).await?;
    for (link, id) in links.into_iter().zip(&ids) {
        link.clicks = totals.get(&subject_of(id).key()).map_or(0, |total| total.clicks as u64);
    }
    Ok(())
}

impl Store {
    /// The link, with its `clicks` filled in.
    pub async fn with_clicks(&self, mut link: StoredLink) -> Result<StoredLink, StoreError> {
        count_clicks(&mut self.requests.get().await?, vec![&mut link], LogRead::Usual).await?;
        Ok(link)
    }

    pub async fn click_total(&self, link: &LinkId) -> Result<ClickTotal, StoreError> {
        let (subject, mut connection) = (subject_of(link), self.requests.get().await?);
        let totals = read(&mut connection, &[subject], &[LogKind::Totals, LogKind::Details], LogRead::Usual).await?;
        let StoredTotal { clicks, dated_clicks, bot_clicks, .. } =
            totals.get(&subject.key()).copied().unwrap_or_default();
        Ok(ClickTotal { clicks: clicks as u64, dated_clicks: dated_clicks as u64, bot_clicks: bot_clicks as u64 })
    }
}
