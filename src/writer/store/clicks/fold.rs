//! Folding: moving one partition's part of the log into the rows of its links. The longer the log has grown, the more
//! of its entries share a row, and the less each click costs.

use std::time::Duration;

use jiff::Timestamp;

use super::format::{LogKind, Subject, SubjectClicks, Update, decompress};
use super::link_states::{LinkState, link_states};
use super::log::{LogPrefix, LogRead};
use super::partitions::{Write, lock_any};
use super::summaries::Summaries;
use super::totals::{NO_OWNER, StoredTotal};
use super::{periods, totals};
use crate::writer::store::pools::Store;
use crate::writer::store::postgres::{Connection, StoreError};
use crate::writer::store::rows::column;

/// One fold takes no more of the log than this, which bounds its memory and its time.
const FOLDED_BYTES_MAX: i64 = 4 << 20;
const FOLDED_ROWS_MAX: usize = 20_000;
/// How many subjects share each statement.
const CHUNK_SUBJECTS: usize = 2000;
/// How many links' whole histories are moved at a time.
const MOVED_LINKS_MAX: usize = 16;
/// The partitions of this many of the oldest rows are tried, as other writers may be folding some.
const CANDIDATE_ROWS: usize = 32;

/// What is waiting in the log.
pub struct ClickBacklog {
    /// The age of the oldest row.
    pub age: Duration,
    /// How long ago clicks last arrived.
    pub quiet_for: Duration,
    /// The partitions of the oldest rows.
    partitions: Vec<u8>,
}

#[derive(Clone, Copy)]
pub struct FoldOptions {
    /// Earlier days keep no breakdowns by the hour.
    pub hourly_since_day: i32,
    /// Whether each statement has the usual few seconds.
    pub has_timeouts: bool,
}

/// A link whose rows are filed under the wrong owner, or that has been erased.
struct Move<'a> {
    subject: &'a [u8],
    to: LinkState,
}

impl Store {
    /// `None` if the log is empty.
    pub async fn click_backlog(&self) -> Result<Option<ClickBacklog>, StoreError> {
        let mut connection = self.click_folds.get().await?;
        let has_id = LogPrefix::above_floor(&mut connection).await?.has_id();
        let sql = format!(
            "SELECT partition, stored_at, now() FROM click_log WHERE {has_id} ORDER BY id LIMIT {CANDIDATE_ROWS}"
        );
        let oldest = connection.query(&sql, &[]).await?;
        let Some(now) = oldest.first().map(|row| row.get::<_, Timestamp>(2)) else { return Ok(None) };
        let age_of = |stored_at| now.duration_since(stored_at).try_into().unwrap_or_default();

        let sql = format!("SELECT stored_at FROM click_log WHERE kind <= $1 AND {has_id} ORDER BY id DESC LIMIT 1");
        let newest = connection.query(&sql, &[&(LogKind::Details as i16)]).await?;
        Ok(Some(ClickBacklog {
            age: age_of(oldest[0].get(1)),
            quiet_for: newest.first().map_or(Duration::MAX, |row| age_of(row.get(0))),
            partitions: column(&oldest, |row| row.get::<_, i16>(0) as u8),
        }))
    }

    /// Folds the partition that has waited longest, among those that no other writer is folding. Returns whether there
    /// was one.
    pub async fn fold_clicks(&self, backlog: &ClickBacklog, options: FoldOptions) -> Result<bool, StoreError> {
        self.fold_any(&backlog.partitions, options).await
    }

    /// Folds the first of these partitions that no other writer is folding. Returns whether there was one.
    pub(super) async fn fold_any(&self, partitions: &[u8], options: FoldOptions) -> Result<bool, StoreError> {
        let FoldOptions { hourly_since_day, has_timeouts } = options;
        let mut connection = self.click_folds.get().await?;
        let Some(partition) = lock_any(&mut connection, partitions).await? else { return Ok(false) };
        if !has_timeouts {
            connection.script("SET LOCAL statement_timeout = 0").await?;
            connection.disable_timeout();
        }

        // Adding 0 keeps the planner from walking the index of all partitions' ids.
        let sql = format!(
            "DELETE FROM click_log WHERE partition = $1 AND id <= (
                 SELECT max(id) FROM (
                     SELECT id, sum(bytes) OVER (ORDER BY id ROWS UNBOUNDED PRECEDING) - bytes AS earlier_bytes FROM (
                         SELECT id, octet_length(entries) AS bytes FROM click_log WHERE partition = $1
                         ORDER BY id + 0 LIMIT {FOLDED_ROWS_MAX}) AS oldest) AS summed
                 WHERE earlier_bytes < {FOLDED_BYTES_MAX})
             RETURNING entries"
        );
        let rows = connection.query(&sql, &[&i16::from(partition)]).await?;
        let combine = move || Update::combine(&column(&rows, |row| decompress(row.get(0))));
        let mut updates = tokio::task::spawn_blocking(combine).await.expect("combining does not panic");

        let mut fold = Fold { connection, partition, hourly_since_day };
        for chunk in updates.chunks_mut(CHUNK_SUBJECTS) {
            fold.apply(chunk).await?;
        }
        fold.connection.commit("").await.map(|()| true)
    }
}

/// The key under which a link's clicks belong.
fn filed_under(link: &[u8], state: LinkState) -> Vec<u8> {
    if state.is_erased {
        Subject::DeletedLinks { owner: state.owner, domain: Subject::from_key(link).domain() }.key()
    } else {
        link.to_vec()
    }
}

/// A transaction that holds a partition's lock.
struct Fold {
    connection: Connection,
    partition: u8,
    hourly_since_day: i32,
}

impl Fold {
    async fn apply(&mut self, updates: &mut [Update]) -> Result<(), StoreError> {
        let all_periods = Vec::from_iter(updates.iter_mut().map(|update| std::mem::take(&mut update.periods)));
        let subjects = column(updates, |update| Subject::from_key(&update.subject));
        let stored = totals::read(&mut self.connection, &subjects, &[], LogRead::Usual).await?;

        // A total remembers its link's owner, so `links` is read only at a link's first click and after an edit.
        let known_owner = |update: &Update| {
            stored.get(&update.subject).map(|total| total.owner).filter(|&owner| owner != NO_OWNER && !update.is_edited)
        };
        let unknown = updates.iter().filter(|update| known_owner(update).is_none());
        let unknown = Vec::from_iter(unknown.map(|update| Subject::from_key(&update.subject)));
        let states = link_states(&mut self.connection, unknown, None).await?;

        let (mut clicks, mut moves) = (Vec::new(), Vec::new());
        let (mut new_totals, mut changed_totals, mut erased) = (Vec::new(), Vec::new(), Vec::new());
        for ((update, subject), periods) in updates.iter().zip(subjects).zip(all_periods) {
            let (domain, code) = match subject {
                Subject::Link { domain, code } => (domain, code),
                Subject::Summary { owner, .. } | Subject::DeletedLinks { owner, .. } => {
                    clicks.push(SubjectClicks { subject: update.subject.clone(), owner, periods });
                    continue;
                }
            };
            let before = stored.get(&update.subject).copied();
            let mut total = before.unwrap_or(StoredTotal { owner: NO_OWNER, ..StoredTotal::default() });
            total.clicks = total.clicks.saturating_add(update.clicks);

            // A link that is not in `links` has no owner to file its details under, so it keeps only its total.
            let state = known_owner(update).map(LinkState::live).or_else(|| states.get(&update.subject).copied());
            if let Some(state) = state {
                if total.dated_clicks > 0 && (state.is_erased || state.owner != total.owner) {
                    moves.push(Move { subject: &update.subject, to: state });
                }
                total.owner = state.owner;
                periods.iter().for_each(|period| total.add_dated(period.counts()));
                clicks.push(SubjectClicks {
                    subject: filed_under(&update.subject, state),
                    owner: state.owner,
                    periods,
                });
            }

            if state.is_some_and(|state| state.is_erased) {
                erased.extend(before.map(|_| (domain, code)));
            } else if before.is_some_and(|before| before != total) {
                changed_totals.push((domain, code, total));
            } else if before.is_none() && (total.clicks > 0 || total.dated_clicks > 0) {
                new_totals.push((domain, code, total));
            }
        }

        for moves in moves.chunks(MOVED_LINKS_MAX) {
            self.move_links(moves).await?;
        }
        totals::delete(&mut self.connection, self.partition, &mut erased).await?;
        totals::write(&mut self.connection, self.partition, &new_totals, Write::Insert).await?;
        totals::write(&mut self.connection, self.partition, &changed_totals, Write::Replace).await?;
        periods::add(&mut self.connection, self.partition, &clicks, self.hourly_since_day).await?;

        let mut summaries = Summaries::default();
        for clicks in &clicks {
            if !matches!(Subject::from_key(&clicks.subject), Subject::Summary { .. }) {
                summaries.add(clicks.owner, clicks);
            }
        }
        summaries.into_log().append(&mut self.connection).await
    }

    /// Files the links' past clicks under their present owners, or among those owners' deleted links.
    async fn move_links(&mut self, moves: &[Move<'_>]) -> Result<(), StoreError> {
        let mut clicks =
            periods::take_all(&mut self.connection, self.partition, column(moves, |one| one.subject)).await?;
        let target = |link: &[u8]| moves.iter().find(|one| one.subject == link).expect("only these were taken").to;

        let mut summaries = Summaries::default();
        for clicks in &clicks {
            let owner = target(&clicks.subject).owner;
            if owner != clicks.owner {
                summaries.subtract(clicks.owner, clicks);
                summaries.add(owner, clicks);
            }
        }
        summaries.into_log().append(&mut self.connection).await?;

        for clicks in &mut clicks {
            let to = target(&clicks.subject);
            (clicks.subject, clicks.owner) = (filed_under(&clicks.subject, to), to.owner);
        }
        periods::add(&mut self.connection, self.partition, &clicks, self.hourly_since_day).await
    }
}
