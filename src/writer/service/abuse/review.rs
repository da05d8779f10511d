//! The review queue: listing suspected links, and making and undoing admins' decisions on them.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::json;

use super::evidence::Assessment;
use super::scorer::AbuseScorer;
use crate::link::time::Time;
use crate::link::{Code, quoted};
use crate::scoring::HostClassifier;
use crate::wire::api::{
    AbuseCase, AbusePage, AbuseQuery, AuditSubject, NewDecision, PAGE_CASES_MAX, ReviewAction, ReviewStatus,
    WhichDecision,
};
use crate::writer::error::ServiceError;
use crate::writer::model::{
    Actor, AuditChange, Decision, LinkContent, LinkId, ReviewCase, StoredLink, block_key, destinations_version,
    is_stopped,
};
use crate::writer::service::settings::{BlocklistEntry, BlocklistIndex, SettingsCache};
use crate::writer::store::{CasePosition, FeedTransaction, Store};

const PAGE_CASES_DEFAULT: u16 = 50;

fn unknown(code: &str) -> ServiceError {
    ServiceError::not_found(format!("there is no link with the code {}", quoted(code)))
}

fn parse_cursor(cursor: &str) -> Option<CasePosition> {
    let (priority, position) = cursor.split_once('-')?;
    Some(CasePosition { priority: priority.parse().ok()?, position: position.parse().ok()? })
}

/// The entry that a decision puts on the blocklist, if it is a block.
fn entry_for(
    new: &NewDecision,
    open: &OpenCase,
    hosts: &HostClassifier,
) -> Result<Option<BlocklistEntry>, ServiceError> {
    let (case, link) = (&open.case, &open.link.content);
    if new.host.is_some() && new.action != ReviewAction::BlockHost {
        return Err(ServiceError::field("host", "only the action block_host takes a host"));
    }
    match new.action {
        ReviewAction::Clear | ReviewAction::Disable => Ok(None),
        ReviewAction::BlockMaker => {
            let why = "the link's maker is not known, because the link is older than this version or was recovered";
            link.maker.map(|maker| Some(BlocklistEntry::of_maker(maker))).ok_or_else(|| ServiceError::conflict(why))
        }
        ReviewAction::BlockHost => {
            let host = new.host.as_ref().or(case.host.as_ref());
            let host = host.ok_or_else(|| ServiceError::conflict("the link's destination has no host to block"))?;
            // The link's maker chose this host, and may have done so to get it blocked.
            if new.host.is_none() && hosts.is_shared(host) {
                return Err(ServiceError::conflict(format!(
                    "{} is shared by many people, and a block would stop every link to it or below it; \
                     disable this link instead, or name the host to block it all the same",
                    quoted(host)
                )));
            }
            let entry = BlocklistEntry::parse(host).filter(|entry| BlocklistIndex::of(entry).covers_link(link));
            entry
                .map(Some)
                .ok_or_else(|| ServiceError::field("host", format!("the link does not lead to {}", quoted(host))))
        }
    }
}

/// A link and its case, read under the feed's lock.
struct OpenCase {
    transaction: FeedTransaction,
    link: StoredLink,
    unchanged_link: LinkContent,
    case: ReviewCase,
    short_url: String,
}

impl OpenCase {
    /// Makes sure that the blocklist has the entry. Returns when it was added, if that was by a decision that still stands.
    async fn block(&mut self, actor: Actor, entry: &BlocklistEntry) -> Result<Option<Time>, ServiceError> {
        let BlocklistEntry { text, hash } = entry;
        if let Some(added_at) = self.transaction.blocked_since(hash).await? {
            let holders = self.transaction.count_cases_holding(&block_key(text, added_at)).await?;
            return Ok((holders > 0).then_some(added_at));
        }
        let reason = format!("Blocked in the review of {}", self.short_url);
        Ok(self.transaction.block_if_absent(actor, hash, text, &reason).await?)
    }

    async fn commit(mut self, actor: Actor, change: AuditChange) -> Result<(), ServiceError> {
        self.transaction.audit(actor, AuditSubject::Review, &self.short_url, change).await?;
        if self.link.content != self.unchanged_link {
            self.transaction.update_links(actor, &[&self.link]).await?;
        }
        self.transaction.put_cases(&[(self.link.id(), self.case)]).await?;
        Ok(self.transaction.commit().await?)
    }
}

/// Only admins may call this service.
pub struct ReviewService {
    store: Store,
    settings: Arc<SettingsCache>,
    scorer: Arc<AbuseScorer>,
}

impl ReviewService {
    pub fn new(store: Store, settings: Arc<SettingsCache>, scorer: Arc<AbuseScorer>) -> Self {
        Self { store, settings, scorer }
    }

    pub async fn list(&self, query: &AbuseQuery) -> Result<AbusePage, ServiceError> {
        let limit = query.limit.unwrap_or(PAGE_CASES_DEFAULT);
        if !(1..=PAGE_CASES_MAX).contains(&limit) {
            return Err(ServiceError::field("limit", format!("give a number from 1 to {PAGE_CASES_MAX}")));
        }
        let status = query.status.map_or(ReviewStatus::Waiting, Into::into);
        let after = query.cursor.as_deref().map_or(Some(CasePosition::START), parse_cursor);
        let after = after.ok_or_else(|| ServiceError::field("cursor", "give the next_cursor of the previous page"))?;

        let mut rows = self.store.cases_after(status, after, usize::from(limit) + 1).await?;
        let has_more = rows.len() > limit.into();
        rows.truncate(limit.into());
        let last = rows.last().filter(|_| has_more);
        let next_cursor = last.map(|(.., last)| format!("{}-{}", last.priority, last.position));

        let links = self.store.links(&Vec::from_iter(rows.iter().map(|(id, ..)| id.clone()))).await?;
        let mut links: HashMap<LinkId, StoredLink> = links.into_iter().map(|link| (link.id(), link)).collect();
        let cases = rows.into_iter().filter_map(|(id, case, _)| Some((links.remove(&id)?, case)));
        Ok(AbusePage { links: self.describe(cases.collect()).await?, next_cursor })
    }

    /// Any link's case. One that was never queued shows its present score.
    pub async fn read(&self, domain: Option<&str>, code: &str) -> Result<AbuseCase, ServiceError> {
        let Assessment { link, score, case, .. } = self.assess(domain, code).await?;
        // The job may not have seen the latest edit yet.
        let case =
            case.and_then(|old| ReviewCase::after_scoring(Some(&old), &mut link.content.clone(), &score, Time::now()));
        let case = case.unwrap_or_else(|| ReviewCase::new(&link.content, &score, Time::now()));
        Ok(self.describe(vec![(link, case)]).await?.remove(0))
    }

    pub async fn decide(
        &self,
        actor: Actor,
        domain: Option<&str>,
        code: &str,
        new: NewDecision,
    ) -> Result<AbuseCase, ServiceError> {
        let mut open = self.open(domain, code, new.version.as_deref()).await?;
        if new.action == ReviewAction::Clear && is_stopped(&open.link.content) {
            return Err(ServiceError::conflict(
                "the link is blocked, locked or deleted, and clearing it would not change that; undo that first",
            ));
        }

        let entry = entry_for(&new, &open, self.scorer.classifier())?;
        if new.dry_run {
            open.transaction.roll_back().await?;
            return self.read(domain, code).await;
        }

        let mut decision = Decision::new(new.action, &open.case, &open.link.content, Time::now());
        if let Some(entry) = entry {
            decision.entry_added_at = open.block(actor, &entry).await?;
            decision.entry = Some(entry.text);
        }

        if open.case.is_in_force(&decision, &open.link.content) {
            open.transaction.roll_back().await?;
        } else {
            let values = json!({"decision": new.action, "entry": decision.entry, "score": open.case.score()});
            open.case.decide(decision, &mut open.link.content);
            open.commit(actor, AuditChange::between(None, Some(values))).await?;
        }
        self.read(domain, code).await
    }

    pub async fn undo(&self, actor: Actor, code: &str, which: &WhichDecision) -> Result<AbuseCase, ServiceError> {
        let (domain, blocklist) = (which.domain.as_deref(), self.settings.refresh().await?.blocklist.clone());
        let mut open = self.open(domain, code, None).await?;
        let is_wanted = |made: &Decision| which.action.is_none_or(|action| action == made.action);
        let index = open.case.decisions.iter().rposition(is_wanted);
        let index = index.ok_or_else(|| ServiceError::conflict("the link has no such decision to undo"))?;

        let Decision { action, entry, entry_added_at, was_deleted, .. } = open.case.decisions[index].clone();
        // If an admin deleted the link, its lock must stay, and if its owner did, it must go. The link does not say which.
        if action == ReviewAction::Disable && open.link.content.deleted && !was_deleted {
            return Err(ServiceError::conflict("the link has been deleted since it was disabled; restore it first"));
        }
        // An entry that was removed and added again is no longer this decision's. One that other cases hold stays for them.
        if let Some(added) = entry.as_deref().and_then(BlocklistEntry::parse_manual)
            && let Some(added_at) = entry_added_at
            && Some(added_at) == open.transaction.blocked_since(&added.hash).await?
            && open.transaction.count_cases_holding(&block_key(&added.text, added_at)).await? <= 1
        {
            open.transaction.unblock_now(actor, &added.hash).await?;
            open.link.content.blocked = blocklist.without(&added).covers_link(&open.link.content);
        }
        open.case.undo(index, &mut open.link.content);

        open.commit(actor, AuditChange::between(Some(json!({"decision": action, "entry": entry})), None)).await?;
        self.read(domain, code).await
    }

    async fn assess(&self, domain: Option<&str>, code: &str) -> Result<Assessment, ServiceError> {
        let snapshot = self.settings.get_with_domains([domain]).await?;
        let id = (snapshot.domain_of_links(domain)?, Code::parse(code).map_err(|_| unknown(code))?);
        self.scorer.assess(id).await?.filter(|seen| !seen.link.content.is_erased()).ok_or_else(|| unknown(code))
    }

    async fn open(&self, domain: Option<&str>, code: &str, version: Option<&str>) -> Result<OpenCase, ServiceError> {
        let assessed = self.assess(domain, code).await?;
        let Assessment { link: seen, score, .. } = &assessed;
        let (ids, now) = ([seen.id()], Time::now());
        let mut transaction = self.store.begin_change().await?;
        let link = transaction.links(&ids).await?.pop().ok_or_else(|| unknown(code))?;

        let current = destinations_version(&link.content);
        if current != destinations_version(&seen.content) || version.is_some_and(|version| version != current) {
            return Err(ServiceError::conflict("the link's destination has just changed, so review it again"));
        }

        let old = transaction.cases(&ids).await?.into_values().next();
        let case = if assessed.predates_clearing(old.as_ref()) {
            old
        } else {
            ReviewCase::after_scoring(old.as_ref(), &mut link.content.clone(), score, now)
        };
        let case = case.unwrap_or_else(|| ReviewCase::new(&link.content, score, now));
        let short_url = self.settings.get().short_url(link.domain, &link.code);
        Ok(OpenCase { transaction, unchanged_link: link.content.clone(), link, case, short_url })
    }

    async fn describe(&self, cases: Vec<(StoredLink, ReviewCase)>) -> Result<Vec<AbuseCase>, ServiceError> {
        // This also makes a new block apply to this writer's next create.
        let snapshot = self.settings.refresh().await?;
        let mut reports = self.store.abuse_reports(&Vec::from_iter(cases.iter().map(|(link, _)| link.id()))).await?;
        let owners = Vec::from_iter(cases.iter().map(|(link, _)| link.content.owner));
        let owners = self.store.names_of_owners(&owners).await?;

        let mut described = Vec::new();
        for (link, case) in cases {
            let content = &link.content;
            described.push(AbuseCase {
                short_code: link.code.to_string(),
                short_url: snapshot.short_url(link.domain, &link.code),
                domain: snapshot.host(link.domain).map(Into::into),
                long_url: content.long_url.clone().unwrap_or_default(),
                other_urls: content
                    .destinations()
                    .filter(|(field, _)| *field != "long_url")
                    .map(|(_, url)| url.into())
                    .collect(),
                owner: owners.get(&content.owner).cloned().unwrap_or_default(),
                maker: content.maker.map(|maker| BlocklistEntry::of_maker(maker).text),
                created_at: content.created_at,
                state: content.state(Time::now()),
                deleted: content.deleted,
                has_warning_page: content.shows_warning(),
                status: case.status,
                score: case.score(),
                queued_at: (case.status != ReviewStatus::Unlisted).then_some(case.queued_at),
                reports: reports.remove(&link.id()).unwrap_or_default(),
                decisions: case.decisions.iter().map(Decision::to_api).collect(),
                version: destinations_version(content),
                host: case.host,
                reasons: case.reasons,
            });
        }
        Ok(described)
    }
}
