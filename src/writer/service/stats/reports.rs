//! Reports of clicks, for one link or for the links that pass a filter.

use std::ops::Range;
use std::sync::Arc;

use super::assemble;
use super::csv::{self, Csv, Cursor, LinkChunk};
use super::range::ReportRange;
use crate::link::labels::{self, TAG_BYTES_MAX};
use crate::link::quoted;
use crate::link::time::Time;
use crate::wire::api::{
    ClickCount, FIRST_CURSOR, Link, Overview, PreviousPeriod, Stats, StatsQuery, TOP_LINKS_MAX, TopLink,
};
use crate::writer::error::ServiceError;
use crate::writer::model::{ClickFilter, ClickReport, Clicks, LinkId};
use crate::writer::service::auth::Caller;
use crate::writer::service::links::LinkService;
use crate::writer::service::settings::{SettingsCache, SettingsSnapshot};
use crate::writer::store::{ReadKind, Store, StoreError};

const DEFAULT_TOP_LINKS: u8 = 10;
const OWNER_BYTES_MAX: usize = 1000;
/// An edge holds a whole response in memory. With the first and the last row, a chunk stays under 4 MiB.
const CSV_ROWS_BYTES_MAX: usize = (4 << 20) - 1024;
/// The most pages that a request reads from the store, when it asks for a whole file.
const WHOLE_CSV_PAGES_MAX: usize = 5;

fn too_large() -> ServiceError {
    ServiceError::field("from", "this report has too many rows to read; ask for a shorter range")
}

/// Whose clicks to read.
#[derive(Clone, Copy)]
enum Scope<'a> {
    Link(&'a LinkId),
    Filter(&'a ClickFilter),
}

impl Scope<'_> {
    async fn read_hours(self, store: &Store, hours: &Range<i32>) -> Result<Option<ClickReport>, StoreError> {
        match self {
            Self::Link(link) => store.link_report(link, hours.clone()).await,
            Self::Filter(filter) => store.click_report(filter, hours.clone()).await,
        }
    }

    /// The clicks in the range, and in the period before. `None` if the range has too many rows.
    async fn read(
        self,
        store: &Store,
        range: &ReportRange,
    ) -> Result<Option<(ClickReport, Option<PreviousPeriod>)>, StoreError> {
        let Some(current) = self.read_hours(store, &range.hours).await? else { return Ok(None) };
        let Some(hours) = &range.previous else { return Ok(Some((current, None))) };
        let previous = self.read_hours(store, hours).await?;
        Ok(Some((current, previous.map(|stored| assemble::previous_period(hours, &stored)))))
    }
}

/// Builds reports from the stored clicks.
pub struct StatsService {
    store: Store,
    settings: Arc<SettingsCache>,
    links: Arc<LinkService>,
    totals_only: bool,
}

impl StatsService {
    pub fn new(store: Store, settings: Arc<SettingsCache>, links: Arc<LinkService>, totals_only: bool) -> Self {
        Self { store, settings, links, totals_only }
    }

    pub async fn for_link(&self, caller: &Caller, code: &str, query: &StatsQuery) -> Result<Stats, ServiceError> {
        if let Some((name, _)) = query.overview_params().into_iter().find(|&(_, is_given)| is_given) {
            return Err(ServiceError::field(name, "this is for a report on many links, not on one"));
        }
        let (snapshot, mut link) = self.links.find(caller, query.domain.as_deref(), code).await?;
        let (id, range) = (&link.id(), &ReportRange::new(query, Time::now())?);

        let read = |store: Store| async move {
            Ok::<_, StoreError>((Scope::Link(id).read(&store, range).await?, store.click_total(id).await?))
        };
        let (stored, total) = self.store.read_on_replica(ReadKind::Report, read).await?;
        let (stored, previous) = stored.ok_or_else(too_large)?;

        let (imported_clicks, without_details) =
            (link.content.imported_clicks, total.clicks.saturating_sub(total.dated_clicks));
        let mut report = assemble::report(stored, range, previous)?;
        report.notes.extend(assemble::undated_notes(imported_clicks, without_details));

        link.clicks = total.clicks;
        let Link { short_code, short_url, long_url, created_at, click_count: clicks, .. } = snapshot.to_api_link(link);
        Ok(Stats {
            short_code,
            short_url,
            long_url,
            created_at,
            clicks,
            bot_clicks: total.bot_clicks.min(clicks),
            undated_clicks: imported_clicks + without_details,
            imported_clicks,
            report,
        })
    }

    /// A row for each interval in which the link had clicks.
    pub async fn series_csv(&self, caller: &Caller, code: &str, query: &StatsQuery) -> Result<Csv, ServiceError> {
        let query = StatsQuery { compare: None, ..query.clone() };
        Ok(csv::series(self.for_link(caller, code, &query).await?.report))
    }

    pub async fn overview(&self, caller: &Caller, query: &StatsQuery) -> Result<Overview, ServiceError> {
        let top = query.top.unwrap_or(DEFAULT_TOP_LINKS);
        if !(1..=TOP_LINKS_MAX).contains(&top) {
            return Err(ServiceError::field("top", format!("ask for 1 to {TOP_LINKS_MAX} links; the CSV has all")));
        }
        if query.cursor.is_some() {
            return Err(ServiceError::field("cursor", "only format=csv comes in chunks"));
        }
        let (filter, range) = (&self.filter(caller, query).await?, &ReportRange::new(query, Time::now())?);

        let read = |store: Store| async move { Scope::Filter(filter).read(&store, range).await };
        let (mut stored, previous) = self.store.read_on_replica(ReadKind::Report, read).await?.ok_or_else(too_large)?;
        stored.top_links.truncate(top.into());

        let snapshot = self.snapshot_knowing(&stored.top_links).await?;
        let (total, deleted) = (stored.total(), stored.deleted);
        let (mut top_links, mut named) = (Vec::new(), deleted);
        for ((domain, code), clicks) in &stored.top_links {
            named += *clicks;
            top_links.push(TopLink {
                short_code: code.to_string(),
                short_url: snapshot.short_url(*domain, code),
                domain: snapshot.host(*domain).map(Into::into),
                clicks: clicks.all,
                bot_clicks: clicks.bots,
            });
        }
        let other_clicks = total.all.saturating_sub(named.all);
        let other_bot_clicks = total.bots.saturating_sub(named.bots).min(other_clicks);

        let top_links_approximate = stored.has_approximate_top_links;
        let mut report = assemble::report(stored, range, previous)?;
        if top_links_approximate {
            report.notes.push(assemble::APPROXIMATE_TOP_LINKS.into());
        }
        report.notes.extend(self.filter_notes(filter, total.all == 0));
        Ok(Overview {
            clicks: total.all,
            bot_clicks: total.bots,
            top_links,
            other_links: ClickCount { clicks: other_clicks, bot_clicks: other_bot_clicks },
            deleted_links: ClickCount { clicks: deleted.all, bot_clicks: deleted.bots },
            top_links_approximate,
            report,
        })
    }

    /// A row for each link that had clicks in the range. With a cursor this is one chunk of the file. Without one it
    /// is the whole file, or an error.
    pub async fn links_csv(&self, caller: &Caller, query: &StatsQuery) -> Result<Csv, ServiceError> {
        let (filter, range) = (&self.filter(caller, query).await?, ReportRange::new(query, Time::now())?);
        let continued = query.cursor.as_deref().filter(|&cursor| cursor != FIRST_CURSOR);
        let cursor = match continued {
            None => Cursor::first(range.hours.clone()),
            Some(text) => Cursor::parse(text).ok_or_else(|| {
                ServiceError::field("cursor", format!("pass {FIRST_CURSOR}, or the last chunk's Carom-Next-Cursor"))
            })?,
        };

        let (mut chunk, mut complete_until, mut is_empty) = (LinkChunk::new(cursor, CSV_ROWS_BYTES_MAX), None, true);
        let mut pages_left = if query.cursor.is_some() { 1 } else { WHOLE_CSV_PAGES_MAX };
        while chunk.wants_more() && pages_left > 0 {
            let cursor = &chunk.cursor;
            let read =
                |store: Store| async move { store.link_clicks(filter, cursor.hours.clone(), cursor.partition).await };
            let page = self.store.read_on_replica(ReadKind::Report, read).await?.ok_or_else(too_large)?;

            complete_until = complete_until.or(page.complete_until);
            is_empty &= page.links.is_empty();
            let snapshot = self.snapshot_knowing(&page.links).await?;
            chunk.add(page, &snapshot);
            pages_left -= 1;
        }

        let mut notes = Vec::from_iter(complete_until.map(assemble::incomplete_note));
        if continued.is_none() {
            notes.extend(assemble::has_rounded_ends(&range).then(|| assemble::rounded_days_note(&range)));
            notes.extend(self.filter_notes(filter, is_empty));
        }
        let csv = chunk.finish(continued.is_none(), notes);
        if query.cursor.is_none() && csv.next_cursor.is_some() {
            return Err(ServiceError::invalid(format!(
                "the file is too large for one response; run `carom stats --format csv`, which fetches it in chunks, \
                 or in the API pass cursor={FIRST_CURSOR} and follow the Carom-Next-Cursor header"
            )));
        }
        Ok(csv)
    }

    /// How many links the caller has, and how many clicks those have had.
    pub async fn totals(&self, caller: &Caller) -> Result<(i64, i64), ServiceError> {
        let read = |store: Store| async move { store.totals(caller.owner()).await };
        Ok(self.store.read_on_replica(ReadKind::Report, read).await?)
    }

    /// As in a list of links, a key's domains limit only where it creates links, and not which it sees.
    async fn filter(&self, caller: &Caller, query: &StatsQuery) -> Result<ClickFilter, ServiceError> {
        let owner = match query.owner.as_deref() {
            None => Some(caller.owner()),
            Some("*") if caller.is_admin() => None,
            Some(name) => {
                labels::line(name, OWNER_BYTES_MAX).map_err(|cause| ServiceError::field("owner", cause))?;
                let owner = self.store.owner(name).await?;
                if !caller.is_admin() && owner != Some(caller.owner()) {
                    return Err(ServiceError::forbidden("owner: only an admin can see another owner's clicks"));
                }
                Some(owner.ok_or_else(|| ServiceError::field("owner", format!("nobody is named {}", quoted(name))))?)
            }
        };

        let mut filter = ClickFilter { owner, ..ClickFilter::default() };
        if let Some(tag) = &query.tag {
            let tag = labels::line(tag, TAG_BYTES_MAX).map_err(|cause| ServiceError::field("tag", cause))?;
            filter.tag = Some(tag.ok_or_else(|| ServiceError::field("tag", "the tag is empty"))?);
        }
        if let Some(name) = query.domain.as_deref() {
            filter.domain = Some(self.settings.get_with_domains([Some(name)]).await?.domain_of_links(Some(name))?);
        }
        Ok(filter)
    }

    /// Another writer may just have added a link's domain.
    async fn snapshot_knowing(&self, links: &[(LinkId, Clicks)]) -> Result<Arc<SettingsSnapshot>, StoreError> {
        let snapshot = self.settings.get();
        let knows_all = links.iter().all(|((domain, _), _)| snapshot.knows(*domain));
        if knows_all { Ok(snapshot) } else { self.settings.refresh().await }
    }

    /// Why a report on many links may lack some clicks. Counting those with no time would mean reading every link.
    fn filter_notes(&self, filter: &ClickFilter, is_empty: bool) -> Vec<String> {
        let mut notes = Vec::new();
        if is_empty && filter.tag.is_some() {
            notes.push(assemble::EXACT_TAGS.into());
        }
        if self.totals_only {
            notes.push(assemble::TOTALS_ONLY.into());
        }
        notes.push(assemble::ONLY_DATED_CLICKS.into());
        notes
    }
}
