//! Taking the public's reports of abuse.

use std::sync::Arc;

use percent_encoding::percent_decode_str;
use tokio::sync::Mutex;
use url::Url;

use super::scorer::AbuseScorer;
use crate::link::spelling::trimmed_forms;
use crate::link::time::Time;
use crate::link::{DomainId, prefixes_of};
use crate::wire::api::{AbuseReport, ReportCategory};
use crate::writer::error::ServiceError;
use crate::writer::model::{StoredLink, is_stopped};
use crate::writer::service::auth::{RateLimits, RequestOrigin};
use crate::writer::service::previews::find_visited;
use crate::writer::service::settings::{SettingsCache, SettingsSnapshot};
use crate::writer::store::{Store, StoreError};

pub const REPORT_DETAILS_CHARS_MAX: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReportOutcome {
    Queued,
    /// The link leads nowhere any more, so there is nothing to review.
    AlreadyStopped,
}

/// The domains and decoded paths that a visitor may mean. They may give a short URL, with or without its scheme, or
/// just a code on the domain whose form they are using.
fn readings(snapshot: &SettingsSnapshot, origin: &RequestOrigin, given: &str) -> Vec<(DomainId, String)> {
    let request_host = origin.request_host.as_ref();
    let domain_of = |url: &Url| snapshot.domain_serving(url, request_host).map(|domain| domain.id);
    let decoded = |path: &str| percent_decode_str(path.trim_start_matches('/')).decode_utf8_lossy().into_owned();

    let without_scheme = given.split_once("://").map_or(given, |(_, rest)| rest);
    let urls = ["https", "http"].into_iter().filter_map(|scheme| format!("{scheme}://{without_scheme}").parse().ok());
    let mut readings =
        Vec::from_iter(urls.filter_map(|url: Url| Some((domain_of(&url)?, decoded(url.path())))).take(1));
    if !given.contains("://") {
        let here = request_host.and_then(|host| domain_of(host.url()));
        readings.push((here.unwrap_or(DomainId::DEFAULT), decoded(given)));
    }
    readings
}

pub struct ReportService {
    store: Store,
    settings: Arc<SettingsCache>,
    limits: Arc<RateLimits>,
    scorer: Arc<AbuseScorer>,
    /// Reports are stored one at a time, so that a flood of them leaves the background jobs a connection.
    turn: Mutex<()>,
}

impl ReportService {
    pub fn new(store: Store, settings: Arc<SettingsCache>, limits: Arc<RateLimits>, scorer: Arc<AbuseScorer>) -> Self {
        Self { store, settings, limits, scorer, turn: Mutex::default() }
    }

    pub async fn report(
        &self,
        origin: &RequestOrigin,
        link: &str,
        category: ReportCategory,
        details: &str,
    ) -> Result<ReportOutcome, ServiceError> {
        self.limits.charge_report(origin.address).await?;
        // Admins read the details in a terminal too, so they become one line.
        let words = details.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
        let details = Vec::from_iter(words).join(" ");
        if details.chars().count() > REPORT_DETAILS_CHARS_MAX {
            return Err(ServiceError::field("details", format!("Use at most {REPORT_DETAILS_CHARS_MAX} characters.")));
        }

        let snapshot = self.settings.get();
        snapshot.check_not_paused()?;
        // To visitors, a link that has not started does not exist.
        let found = self.find(&snapshot, origin, link.trim()).await?;
        let Some(link) = found.filter(|link| link.content.options.has_started(Time::now())) else {
            let advice = "That is not a short link of this service. Paste the link as you received it.";
            return Err(ServiceError::field("link", advice));
        };
        if is_stopped(&link.content) {
            return Ok(ReportOutcome::AlreadyStopped);
        }

        let report =
            AbuseReport { category, details: Some(details).filter(|text| !text.is_empty()), created_at: Time::now() };
        let (id, _turn) = (link.id(), self.turn.lock().await);
        self.store.add_abuse_report(&id, self.limits.reporter_of(&id, origin.address), &report).await?;
        self.scorer.score_links(&[id]).await?;
        Ok(ReportOutcome::Queued)
    }

    /// The link that an edge would serve or preview for what the visitor gave.
    async fn find(
        &self,
        snapshot: &SettingsSnapshot,
        origin: &RequestOrigin,
        given: &str,
    ) -> Result<Option<StoredLink>, StoreError> {
        for (domain, path) in readings(snapshot, origin, given) {
            let previewed = trimmed_forms(&path).find_map(|form| form.strip_suffix('+'));
            for code in Vec::from_iter(trimmed_forms(&path).chain(previewed)) {
                if let Some(link) = find_visited(&self.store, snapshot, domain, code).await? {
                    return Ok(Some(link));
                }
            }
            for code in Vec::from_iter(prefixes_of(path.as_bytes()).filter_map(|code| str::from_utf8(code).ok())) {
                let link = find_visited(&self.store, snapshot, domain, code).await?;
                if link.as_ref().is_some_and(|link| link.content.options.forward_path) {
                    return Ok(link);
                }
            }
        }
        Ok(None)
    }
}
