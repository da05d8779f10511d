//! Reports on one link, and on the links that pass a filter.

use std::cmp::Reverse;
use std::ops::Range;

use hashbrown::HashMap;

use super::scan::{Page, Scan, Selection, Step};
use super::tally::{SignedClicks, Tally, clicks_in};
use crate::link::{Code, DomainId};
use crate::writer::model::{ClickFilter, ClickReport, Clicks, LinkClicksPage, LinkId};
use crate::writer::store::clicks::format::{EVERY_OWNER, LINKS_DIMENSION, LogKind, Subject};
use crate::writer::store::clicks::link_states::link_states;
use crate::writer::store::clicks::log::{LogPrefix, LogRead};
use crate::writer::store::clicks::totals::subject_of;
use crate::writer::store::pools::Store;
use crate::writer::store::postgres::{Connection, StoreError};
use crate::writer::store::rows::column;

/// A report that has summaries to fall back on gives up on its links once they seem to be more than this.
const LINKS_MAX: f64 = 25_000.0;
/// The links are counted in a sample of the partitions. With this margin, 10,000 never seem to be too many.
const SAMPLING_MARGIN: f64 = 150.0;
/// The most rows that a report reads: a year of 10,000 links that are clicked every day.
const ROWS_MAX: f64 = 4_000_000.0;
/// A tag with more links than this is found by reading all of the owner's clicks.
const TAGGED_LINKS_MAX: usize = 100_000;
const TOP_LINKS_MAX: usize = 100;
/// How many of the summaries' leading links are read to find the top ones.
const CANDIDATES_MAX: usize = 200;
/// A page of links ends with the group of partitions that takes it past this.
const PAGE_LINKS_TARGET: usize = 20_000;

/// Where a subject's clicks go in a report.
#[derive(Clone, Copy)]
enum Place {
    Link,
    Deleted,
    Elsewhere,
}

/// Reads the clicks of the links that pass a filter.
struct LinkReader<'a> {
    filter: &'a ClickFilter,
    scan: Scan,
    tally: Tally,
    links: Vec<(LinkId, Clicks)>,
    links_seen: usize,
    deleted: SignedClicks,
}

impl<'a> LinkReader<'a> {
    fn new(filter: &'a ClickFilter, selection: Selection, hours: &Range<i32>, log: Option<LogPrefix>) -> Self {
        let scan = Scan::new(selection, hours.clone(), log.map(|prefix| (LogKind::Details, prefix)));
        let tally = Tally::new(hours.clone());
        Self { filter, scan, tally, links: Vec::new(), links_seen: 0, deleted: SignedClicks::default() }
    }

    /// Adds a page. Whose a link is, and which tags it has, is decided by what `links` says now.
    async fn add(&mut self, connection: &mut Connection, page: &Page) -> Result<(), StoreError> {
        let mut subjects: HashMap<&[u8], (Place, SignedClicks)> = HashMap::new();
        for scanned in page.counts() {
            subjects.entry(scanned.subject).or_insert((Place::Elsewhere, SignedClicks::default()));
        }
        let (wanted_owner, tag) = (self.filter.owner.map(|owner| owner.0), self.filter.tag.as_deref());
        let is_wanted = |owner: i64| wanted_owner.is_none_or(|wanted| wanted == owner);
        let states =
            link_states(connection, Vec::from_iter(subjects.keys().map(|key| Subject::from_key(key))), tag).await?;

        for (&key, (place, _)) in &mut subjects {
            *place = match (Subject::from_key(key), states.get(key)) {
                (Subject::DeletedLinks { owner, .. }, _) if is_wanted(owner) && tag.is_none() => Place::Deleted,
                (_, Some(state)) if !is_wanted(state.owner) => Place::Elsewhere,
                // A deleted link has no tags.
                (_, Some(state)) if state.is_deleted && tag.is_none() => Place::Deleted,
                (_, Some(state)) if !state.is_deleted && (state.has_tag || tag.is_none()) => Place::Link,
                _ => Place::Elsewhere,
            };
        }
        for scanned in page.counts() {
            let (place, sum) = subjects.get_mut(scanned.subject).expect("it was added above");
            if !matches!(place, Place::Elsewhere) {
                sum.add(self.tally.add(scanned.day, scanned.counts));
            }
        }

        for (key, (place, clicks)) in subjects {
            match (place, Subject::from_key(key)) {
                (Place::Link, Subject::Link { domain, code }) if clicks.all > 0 => {
                    let code = Code::parse(code).expect("a stored code is valid");
                    self.links.push(((DomainId(domain as u32), code), clicks.unsigned()));
                    self.links_seen += 1;
                }
                (Place::Deleted, _) => self.deleted.add(clicks),
                _ => {}
            }
        }
        Ok(())
    }

    fn sort_links(&mut self) {
        self.links.sort_unstable_by(|a, b| (Reverse(a.1.all), &a.0).cmp(&(Reverse(b.1.all), &b.0)));
    }

    /// `None` if the rows are too many, or the links seem to be more than `links_max`.
    async fn read_all(
        mut self,
        connection: &mut Connection,
        links_max: f64,
    ) -> Result<Option<ClickReport>, StoreError> {
        loop {
            match self.scan.next(connection).await? {
                Step::Page(page) => self.add(connection, &page).await?,
                Step::TooLarge => return Ok(None),
                Step::Done => break,
            }
            self.sort_links();
            self.links.truncate(TOP_LINKS_MAX);

            let share = self.scan.share_read();
            let has_too_many_links = self.links_seen as f64 > links_max * share + SAMPLING_MARGIN;
            // A small sample of the partitions says less about the rows, as one link may have thousands.
            let has_too_many_rows = self.scan.rows_read as f64 > ROWS_MAX * (share + 0.01);
            if share < 1.0 && (has_too_many_links || has_too_many_rows) {
                return Ok(None);
            }
        }
        Ok(Some(ClickReport { top_links: self.links, deleted: self.deleted.unsigned(), ..self.tally.into_report() }))
    }
}

/// The narrowest selection that has all of the filter's links.
async fn select(connection: &mut Connection, filter: &ClickFilter) -> Result<Selection, StoreError> {
    let (owner, domain) = (filter.owner.map(|owner| owner.0), filter.domain.map(|domain| domain.0 as i32));
    if let Some(tag) = &filter.tag {
        // With a plain LIMIT, the planner might scan `links` in the hope of finding enough of them early.
        let sql = format!(
            "WITH tagged AS MATERIALIZED (
                 SELECT domain_id, code FROM links WHERE tags @> ARRAY[$1] AND NOT deleted
                     AND ($2 IS NULL OR owner_id = $2) AND ($3 IS NULL OR domain_id = $3))
             SELECT * FROM tagged LIMIT {TAGGED_LINKS_MAX} + 1"
        );
        let rows = connection.query(&sql, &[tag, &owner, &domain]).await?;
        if rows.len() <= TAGGED_LINKS_MAX {
            return Ok(links_selection(rows.iter().map(|row| Subject::Link { domain: row.get(0), code: row.get(1) })));
        }
    }
    Ok(Selection::Filed { owner, domain })
}

fn links_selection<'a>(links: impl Iterator<Item = Subject<'a>>) -> Selection {
    let mut keys = Vec::from_iter(links.map(Subject::key));
    keys.sort_unstable();
    Selection::Links(keys)
}

/// Calls `add` with each page. Returns false if the rows are too many.
async fn for_each_page(
    connection: &mut Connection,
    mut scan: Scan,
    mut add: impl FnMut(&Page),
) -> Result<bool, StoreError> {
    while scan.rows_read as f64 <= ROWS_MAX {
        match scan.next(connection).await? {
            Step::Page(page) => add(&page),
            Step::TooLarge => break,
            Step::Done => return Ok(true),
        }
    }
    Ok(false)
}

/// A report from the summaries, which have only the clicks that have been folded. The filter has no tag.
async fn summarized_report(
    connection: &mut Connection,
    filter: &ClickFilter,
    hours: &Range<i32>,
) -> Result<Option<ClickReport>, StoreError> {
    let (owner, domain) = (filter.owner.map(|owner| owner.0), filter.domain.map(|domain| domain.0 as i32));
    let log = LogPrefix::above_floor(connection).await?;
    let complete_until = log.oldest_details(connection).await?;

    let (mut tally, mut leading) = (Tally::new(hours.clone()), HashMap::<Vec<u8>, i64>::new());
    let summaries = Selection::Keys { keys: Subject::summary_keys(owner.unwrap_or(EVERY_OWNER)), domain };
    let summaries = Scan::new(summaries, hours.clone(), Some((LogKind::Summaries, log)));
    let add_summaries = |page: &Page| {
        for scanned in page.counts() {
            if tally.add(scanned.day, scanned.counts).all != 0 {
                let domain = Subject::from_key(scanned.subject).domain();
                for count in scanned.counts.names().filter(|count| count.dimension == LINKS_DIMENSION) {
                    let clicks = leading.entry(Subject::Link { domain, code: count.name }.key()).or_default();
                    *clicks = clicks.saturating_add(count.clicks);
                }
            }
        }
        leading = most_clicked(std::mem::take(&mut leading), 100 * CANDIDATES_MAX).collect();
    };

    let mut deleted = SignedClicks::default();
    let deleted_links = Scan::new(Selection::Keys { keys: Subject::deleted_keys(owner), domain }, hours.clone(), None);
    let add_deleted =
        |page: &Page| page.counts().for_each(|scanned| deleted.add(clicks_in(hours, scanned.day, scanned.counts)));
    // Deleted links are read first, so that the total has all of their clicks.
    if !for_each_page(connection, deleted_links, add_deleted).await?
        || !for_each_page(connection, summaries, add_summaries).await?
    {
        return Ok(None);
    }

    // The summaries only pick candidates. Their counts come from each link's own rows.
    let candidates = Vec::from_iter(most_clicked(leading, CANDIDATES_MAX));
    let candidates = links_selection(column(&candidates, |(key, _)| Subject::from_key(key)).into_iter());
    let top = LinkReader::new(filter, candidates, hours, None).read_all(connection, f64::INFINITY).await?;
    Ok(top.map(|ClickReport { top_links, .. }| ClickReport {
        top_links,
        has_approximate_top_links: true,
        deleted: deleted.unsigned(),
        complete_until,
        ..tally.into_report()
    }))
}

fn most_clicked(links: HashMap<Vec<u8>, i64>, count: usize) -> impl Iterator<Item = (Vec<u8>, i64)> {
    let mut links = Vec::from_iter(links);
    links.sort_unstable_by_key(|&(_, clicks)| Reverse(clicks));
    links.into_iter().take(count)
}

impl Store {
    /// A report reads in a transaction, so that Postgres ends a statement on which the writer has given up. Compiling
    /// these statements would take longer than it saves.
    async fn begin_report(&self) -> Result<Connection, StoreError> {
        let mut connection = self.requests.get().await?;
        connection.begin("SET LOCAL idle_in_transaction_session_timeout = '20s'; SET LOCAL jit = off").await?;
        Ok(connection)
    }

    /// One link's clicks in these hours, which must not be empty. `None` if it has too many rows to read.
    pub async fn link_report(&self, link: &LinkId, hours: Range<i32>) -> Result<Option<ClickReport>, StoreError> {
        let selection = Selection::Links(vec![subject_of(link).key()]);
        let scan = Scan::new(selection, hours.clone(), Some((LogKind::Details, LogPrefix::WHOLE)));
        let mut tally = Tally::new(hours);
        let add = |page: &Page| {
            for scanned in page.counts() {
                tally.add(scanned.day, scanned.counts);
            }
        };
        let mut connection = self.begin_report().await?;
        let is_whole = for_each_page(&mut connection, scan, add).await?;
        connection.roll_back().await?;
        Ok(is_whole.then(|| tally.into_report()))
    }

    /// The clicks in these hours, which must not be empty, on the links that pass the filter. `None` if that takes too
    /// many rows to read.
    pub async fn click_report(
        &self,
        filter: &ClickFilter,
        hours: Range<i32>,
    ) -> Result<Option<ClickReport>, StoreError> {
        let mut connection = self.begin_report().await?;
        let selection = select(&mut connection, filter).await?;
        let log =
            LogPrefix::to_read(&mut connection, LogKind::Details, &selection.partitions(), LogRead::Usual).await?;

        let links_max = if filter.tag.is_some() { f64::INFINITY } else { LINKS_MAX };
        let report =
            match LinkReader::new(filter, selection, &hours, Some(log)).read_all(&mut connection, links_max).await? {
                Some(report) => Some(ClickReport { complete_until: log.complete_until, ..report }),
                None if filter.tag.is_some() => None,
                None => summarized_report(&mut connection, filter, &hours).await?,
            };
        connection.roll_back().await.map(|()| report)
    }

    /// A page of the links that pass the filter and had clicks in these hours, which must not be empty. The first page
    /// starts at 0. `None` if even one partition has too many rows to read.
    pub async fn link_clicks(
        &self,
        filter: &ClickFilter,
        hours: Range<i32>,
        start: u8,
    ) -> Result<Option<LinkClicksPage>, StoreError> {
        let mut connection = self.begin_report().await?;
        let selection = select(&mut connection, filter).await?;
        let log =
            LogPrefix::to_read(&mut connection, LogKind::Details, &selection.partitions(), LogRead::Usual).await?;

        let mut reader = LinkReader::new(filter, selection, &hours, Some(log));
        reader.scan.skip_partitions_before(start);
        while reader.links.len() < PAGE_LINKS_TARGET && (reader.scan.rows_read as f64) < ROWS_MAX / 4.0 {
            match reader.scan.next(&mut connection).await? {
                Step::Page(page) => reader.add(&mut connection, &page).await?,
                Step::TooLarge => return Ok(None),
                Step::Done => break,
            }
        }
        connection.roll_back().await?;

        reader.sort_links();
        let (deleted, next) = (reader.deleted.unsigned(), reader.scan.next_partition());
        Ok(Some(LinkClicksPage { links: reader.links, deleted, next, complete_until: log.complete_until }))
    }
}
