//! Gathering the evidence on a batch of links, and scoring each.

use std::collections::{HashMap, HashSet};

use tokio::task::block_in_place;

use crate::link::time::{DAY_MS, Time};
use crate::scoring::{
    CAMPAIGN_LINKS, DestinationHost, Evidence, HostClassifier, HostEvidence, HostKind, NEW_SITE_DAYS, Score,
};
use crate::wire::api::AbuseSign;
use crate::writer::model::{LinkId, Maker, OwnerId, Reporter, ReviewCase, StoredLink, destinations_version};
use crate::writer::store::{Campaigns, LinkRecords, ScoredLink, SiteId, Store, StoreError};

/// How many of one maker's links to one site are remembered.
pub const CAMPAIGN_LINKS_MAX: usize = 50;

pub struct Assessment {
    pub link: StoredLink,
    pub score: Score,
    pub case: Option<ReviewCase>,
    /// The score is high, but other links stand for this one in the queue.
    pub is_redundant: bool,
}

impl Assessment {
    /// Whether an admin has cleared the link since it was assessed. The score may then count dismissed reports.
    pub fn predates_clearing(&self, current: Option<&ReviewCase>) -> bool {
        current.and_then(|case| case.cleared_at) > self.case.as_ref().and_then(|case| case.cleared_at)
    }
}

pub struct Assessments {
    pub links: Vec<Assessment>,
    /// The campaigns that these links have added to. The caller stores them once it has acted on the scores.
    pub grown_campaigns: Campaigns,
    /// Earlier links that have just become part of a campaign, and so need scoring again.
    pub outdated: Vec<LinkId>,
}

struct Site {
    id: SiteId,
    destination: DestinationHost,
    is_new: bool,
}

impl Site {
    fn campaign_of(&self, link: &StoredLink) -> Option<(SiteId, Maker)> {
        let is_watched = self.is_new || matches!(self.destination.kind, HostKind::Imitation(_));
        Some((self.id, link.content.maker.filter(|_| is_watched)?))
    }
}

pub struct Assessor {
    store: Store,
    pub classifier: HostClassifier,
}

impl Assessor {
    pub fn new(store: Store, classifier: HostClassifier) -> Self {
        Self { store, classifier }
    }

    /// Also records the sites that the links lead to.
    pub async fn assess(&self, links: Vec<ScoredLink>) -> Result<Assessments, StoreError> {
        let sites = self.sites_of(&links).await?;
        let links = Vec::from_iter(links.into_iter().map(|scored| scored.link));
        let mut records = self.store.link_records(&Vec::from_iter(links.iter().map(StoredLink::id))).await?;

        let mut members = Vec::new();
        for (link, sites) in links.iter().zip(&sites) {
            members.extend(sites.iter().filter_map(|site| Some((site.campaign_of(link)?, link.id()))));
        }
        let keys: HashSet<_> = members.iter().map(|(key, _)| *key).collect();
        let mut campaigns = self.store.campaigns(&Vec::from_iter(keys)).await?;

        let (mut grown, mut outdated) = (HashSet::new(), HashSet::new());
        for (key, id) in members {
            let campaign = campaigns.entry(key).or_default();
            if campaign.len() < CAMPAIGN_LINKS_MAX && !campaign.contains(&id) {
                campaign.push(id);
                grown.insert(key);
                if campaign.len() == CAMPAIGN_LINKS {
                    outdated.extend(campaign.iter().cloned());
                }
            }
        }

        let mut assessed = Vec::new();
        for (link, sites) in links.into_iter().zip(&sites) {
            outdated.remove(&link.id());
            assessed.push(assess_one(link, sites, &campaigns, &mut records));
        }
        campaigns.retain(|key, _| grown.contains(key));
        Ok(Assessments { links: assessed, grown_campaigns: campaigns, outdated: Vec::from_iter(outdated) })
    }

    async fn sites_of(&self, links: &[ScoredLink]) -> Result<Vec<Vec<Site>>, StoreError> {
        let hosts = block_in_place(|| self.classify(links));

        let mut linked_at = HashMap::new();
        for (scored, hosts) in links.iter().zip(&hosts) {
            for host in hosts.iter().filter(|host| host.may_be_new()) {
                let first = linked_at.entry(SiteId::of(&host.site)).or_insert(scored.linked_at);
                *first = scored.linked_at.min(*first);
            }
        }
        let first_linked_at = self.store.note_sites(linked_at).await?;

        let new_since_ms = Time::now().unix_ms() - NEW_SITE_DAYS * DAY_MS;
        let site_of = |destination: DestinationHost| {
            let id = SiteId::of(&destination.site);
            Site { id, destination, is_new: first_linked_at.get(&id).is_some_and(|time| time.unix_ms() > new_since_ms) }
        };
        Ok(hosts.into_iter().map(|hosts| hosts.into_iter().map(site_of).collect()).collect())
    }

    /// Many links share a host, so each host is classified once.
    fn classify(&self, links: &[ScoredLink]) -> Vec<Vec<DestinationHost>> {
        let (mut known, mut all) = (HashMap::new(), Vec::new());
        for scored in links {
            let mut hosts = Vec::new();
            for (_, url) in scored.link.content.destinations() {
                let origin = url.match_indices('/').nth(2).map_or(url, |(path_start, _)| &url[..path_start]);
                hosts.extend(known.entry(origin).or_insert_with(|| self.classifier.classify(origin)).clone());
            }
            all.push(hosts);
        }
        all
    }
}

fn assess_one(link: StoredLink, sites: &[Site], campaigns: &Campaigns, records: &mut LinkRecords) -> Assessment {
    let id = link.id();
    let case = records.cases.remove(&id);
    let campaign = |site: &Site| site.campaign_of(&link).and_then(|key| campaigns.get(&key));

    let same_destinations = case.as_ref().filter(|case| case.version == destinations_version(&link.content));
    let cleared_at = same_destinations.and_then(|case| case.cleared_at);
    let reporters = records.reporters.get(&id).into_iter().flatten().filter(|(_, time)| Some(*time) > cleared_at);
    let hosts = sites.iter().map(|site| HostEvidence {
        destination: site.destination.clone(),
        is_new_site: site.is_new,
        is_campaign: campaign(site).is_some_and(|links| links.len() >= CAMPAIGN_LINKS),
    });
    let evidence = Evidence {
        is_anonymous: link.content.owner == OwnerId::ANONYMOUS,
        hosts: hosts.collect(),
        peak_clicks: records.peak_clicks.get(&id).copied().unwrap_or(0),
        report_sources: Reporter::count_sources(reporters.map(|(reporter, _)| *reporter)),
    };
    let score = Score::of(&evidence);

    // A key can make thousands of links a minute, and one block stops them all. So unless visitors have singled a link
    // out, only the first few to a suspect host are queued, and only one if their number is all that is suspect.
    // An imported link has a key as its maker, even if it has no owner.
    let is_by_key = link.content.maker.is_some_and(|maker| maker.key().is_some()) || !evidence.is_anonymous;
    let is_singled_out = !is_by_key || score.has(AbuseSign::Burst) || score.has(AbuseSign::Reports);
    let suspect_site = sites.iter().find(|site| Some(&site.destination.host) == score.host.as_ref());
    let samples = if score.has(AbuseSign::Imitation) { CAMPAIGN_LINKS_MAX } else { 1 };
    let is_sample =
        suspect_site.and_then(campaign).is_none_or(|links| links.iter().take(samples).any(|first| *first == id));

    Assessment { is_redundant: !is_singled_out && !is_sample, link, score, case }
}
