//! Reports of clicks, for one link or for all of a caller's.

use std::ops::Range;
use std::sync::Arc;

use crate::link::time::{DAY_MS, Time};
use crate::wire::api::{Interval, Link, Overview, Point, Report, Share, Stats, StatsQuery, TopLink};
use crate::wire::clicks::{hour_of, start_of};
use crate::writer::error::ServiceError;
use crate::writer::model::{ClickFilter, ClickReport};
use crate::writer::service::auth::Caller;
use crate::writer::service::links::LinkService;
use crate::writer::service::settings::SettingsCache;
use crate::writer::store::Store;

const TOP_LINKS_MAX: usize = 10;

fn range(query: &StatsQuery) -> Result<(Range<i32>, Interval), ServiceError> {
    let now_ms = Time::now().unix_ms() + 1;
    let to_ms = query.to.map_or(now_ms, Time::unix_ms);
    let from_ms = query.from.map_or((to_ms - 30 * DAY_MS).max(0), Time::unix_ms);
    if from_ms >= to_ms {
        return Err(ServiceError::field("from", "the start must be before `to`, which defaults to now"));
    }
    let interval = query.interval.unwrap_or(if to_ms - from_ms <= 3 * DAY_MS { Interval::Hour } else { Interval::Day });
    // Nothing has happened in the future, and the end of the last interval must still be a time.
    let floor = |ms: i64| hour_of(ms.min(now_ms + DAY_MS)) / interval.hours() * interval.hours();
    Ok((floor(from_ms)..floor(to_ms - 1) + interval.hours(), interval))
}

fn shares(mut top: Vec<(String, u64)>, people: u64) -> Vec<Share> {
    let rest = people.saturating_sub(top.iter().map(|(_, clicks)| clicks).sum());
    if rest > 0 {
        top.push(("other".into(), rest));
    }
    top.into_iter().map(|(name, clicks)| Share { name, clicks }).collect()
}

fn too_large() -> ServiceError {
    ServiceError::field("from", "this report has too many rows to read; ask for a shorter range")
}

fn report(stored: ClickReport, hours: Range<i32>, interval: Interval) -> Report {
    let (total, mut series) = (stored.total(), Vec::<Point>::new());
    for (hour, clicks) in stored.hours {
        let at = start_of(hour - hour % interval.hours());
        if series.last().is_none_or(|last| last.at != at) {
            series.push(Point { at, clicks: 0, bot_clicks: 0 });
        }
        let point = series.last_mut().expect("there is one");
        point.clicks += clicks.all;
        point.bot_clicks += clicks.bots;
    }
    let [countries, devices, browsers, systems, referrers] =
        stored.breakdowns.map(|names| shares(names, total.all - total.bots));
    let (from, to) = (start_of(hours.start), start_of(hours.end));
    Report { from, to, interval, series, countries, devices, browsers, systems, referrers }
}

/// Builds reports from the stored clicks.
pub struct StatsService {
    store: Store,
    settings: Arc<SettingsCache>,
    links: Arc<LinkService>,
}

impl StatsService {
    pub fn new(store: Store, settings: Arc<SettingsCache>, links: Arc<LinkService>) -> Self {
        Self { store, settings, links }
    }

    pub async fn for_link(&self, caller: &Caller, code: &str, query: &StatsQuery) -> Result<Stats, ServiceError> {
        let (snapshot, mut link) = self.links.find(caller, query.domain.as_deref(), code).await?;
        let (hours, interval) = range(query)?;
        let stored = self.store.link_report(&link.id(), hours.clone()).await?.ok_or_else(too_large)?;
        let total = self.store.click_total(&link.id()).await?;
        link.clicks = total.clicks;
        let Link { short_code, short_url, long_url, created_at, click_count: clicks, .. } = snapshot.to_api_link(link);
        let (bot_clicks, report) = (total.bot_clicks.min(clicks), report(stored, hours, interval));
        Ok(Stats { short_code, short_url, long_url, created_at, clicks, bot_clicks, report })
    }

    pub async fn overview(&self, caller: &Caller, query: &StatsQuery) -> Result<Overview, ServiceError> {
        if query.domain.is_some() {
            return Err(ServiceError::field("domain", "these stats are for all of your links, on every domain"));
        }
        let (hours, interval) = range(query)?;
        let filter = ClickFilter { owner: Some(caller.owner()), ..ClickFilter::default() };
        let stored = self.store.click_report(&filter, hours.clone()).await?.ok_or_else(too_large)?;

        let (snapshot, mut top_links) = (self.settings.get(), Vec::new());
        for ((domain, code), clicks) in stored.top_links.iter().take(TOP_LINKS_MAX) {
            top_links.push(TopLink {
                short_code: code.to_string(),
                short_url: snapshot.short_url(*domain, code),
                domain: snapshot.host(*domain).map(Into::into),
                clicks: clicks.all,
            });
        }
        let report = report(stored, hours, interval);
        let (clicks, bot_clicks) = report.totals();
        Ok(Overview { clicks, bot_clicks, top_links, report })
    }

    /// How many links the caller has, and how many clicks those have had.
    pub async fn totals(&self, caller: &Caller) -> Result<(i64, i64), ServiceError> {
        Ok(self.store.totals(caller.owner()).await?)
    }
}
