//! Adding up the signs of abuse, and saying each in words.

use super::hosts::{DestinationHost, HostKind};
use super::imitation::{Imitation, Technique};
use crate::wire::api::{AbuseReason, AbuseSign};

/// From this score a link waits for review.
pub const QUEUE_SCORE: u32 = 50;
/// From this score an anonymous link shows a warning page. No one sign reaches it, even with a new site or a burst.
pub const WARNING_SCORE: u32 = 90;

/// A site is new for this long after this server's first link to it.
pub const NEW_SITE_DAYS: i64 = 3;
/// A link is new for this long after it was made, or after its destinations changed.
pub const NEW_LINK_HOURS: i64 = 24;
pub const BURST_CLICKS: u64 = 50;
pub const BURST_WINDOW_MINUTES: i64 = 10;
/// This many links from one maker to one new site are a campaign.
pub const CAMPAIGN_LINKS: usize = 10;

const NEW_SITE_POINTS: u32 = 20;
const BURST_POINTS: u32 = 30;
const CAMPAIGN_POINTS: u32 = 30;
const WEAK_POINTS: u32 = 30;
const STRONG_POINTS: u32 = 50;
/// By the number of sources. All other points and both thresholds are multiples of 10, so a single source never takes a
/// link past a threshold.
const REPORT_POINTS: [u32; 5] = [0, 5, 20, 40, 60];

/// What is known of one of a link's destinations.
#[derive(Clone, Debug)]
pub struct HostEvidence {
    pub destination: DestinationHost,
    pub is_new_site: bool,
    /// Whether the link's maker has made `CAMPAIGN_LINKS` links to the site.
    pub is_campaign: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Evidence {
    pub is_anonymous: bool,
    pub hosts: Vec<HostEvidence>,
    /// The most clicks that the link had in `BURST_WINDOW_MINUTES`, while it was new.
    pub peak_clicks: u64,
    /// How many different networks have reported the link.
    pub report_sources: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Score {
    /// The strongest first.
    pub reasons: Vec<AbuseReason>,
    /// The most suspect of the link's hosts.
    pub host: Option<String>,
    is_anonymous: bool,
}

fn total(reasons: &[AbuseReason]) -> u32 {
    reasons.iter().map(|reason| reason.points).sum()
}

fn describe(host: &str, Imitation { domain, technique }: &Imitation) -> String {
    match technique {
        Technique::Name => format!("The host {host} uses the name of {domain}."),
        Technique::Typo => format!("The host {host} is one letter away from {domain}."),
        Technique::Lure => format!("The host {host} imitates {domain}, with a word such as \"login\" or \"verify\"."),
        Technique::Subdomain => format!("The host {host} imitates {domain}, which it has as a part of its name."),
        Technique::UserName => format!("The URL imitates {domain} with a user name, and leads to {host}."),
        Technique::LookAlike => format!("The host {host} imitates {domain} with characters that look alike."),
    }
}

impl HostEvidence {
    fn reasons(&self, is_anonymous: bool) -> Vec<AbuseReason> {
        let DestinationHost { host, site, kind } = &self.destination;
        let mut reasons = Vec::new();
        let mut add = |sign, points, text| reasons.push(AbuseReason { sign, points, text });

        match kind {
            HostKind::Imitation(imitation) => {
                let points = if imitation.technique.is_weak() { WEAK_POINTS } else { STRONG_POINTS };
                add(AbuseSign::Imitation, points, describe(host, imitation));
            }
            HostKind::Shortener => {
                // Teams often wrap the short links that they already have.
                let points = if is_anonymous { STRONG_POINTS } else { WEAK_POINTS };
                let text = format!("It leads to another shortener, {host}, which hides the real destination.");
                add(AbuseSign::Shortener, points, text);
            }
            HostKind::WellKnown | HostKind::Other => {}
        }

        if self.is_new_site && self.destination.may_be_new() {
            let text = format!("The host is new here: the first link to {site} is under {NEW_SITE_DAYS} days old.");
            add(AbuseSign::NewHost, NEW_SITE_POINTS, text);
            if self.is_campaign {
                let text = format!("Its maker has made {CAMPAIGN_LINKS} or more links to {site}.");
                add(AbuseSign::Campaign, CAMPAIGN_POINTS, text);
            }
        }
        reasons
    }
}

impl Score {
    /// Of several destinations the most suspect counts, so having many is no sign in itself.
    pub fn of(evidence: &Evidence) -> Self {
        let Evidence { is_anonymous, peak_clicks, report_sources, .. } = *evidence;
        let by_host = evidence.hosts.iter().rev().map(|host| (&host.destination.host, host.reasons(is_anonymous)));
        let (host, reasons) = by_host.max_by_key(|(_, reasons)| total(reasons)).unzip();
        let mut reasons = reasons.unwrap_or_default();

        if peak_clicks >= BURST_CLICKS {
            let text =
                format!("The new link had a burst of {peak_clicks} clicks within {BURST_WINDOW_MINUTES} minutes.");
            reasons.push(AbuseReason { sign: AbuseSign::Burst, points: BURST_POINTS, text });
        }
        if report_sources > 0 {
            let counted = report_sources.min(REPORT_POINTS.len() - 1);
            let text = match counted {
                1 => "A visitor has reported it.".into(),
                _ if counted == REPORT_POINTS.len() - 1 => {
                    format!("Visitors on {counted} or more networks have reported it.")
                }
                _ => format!("Visitors on {counted} networks have reported it."),
            };
            reasons.push(AbuseReason { sign: AbuseSign::Reports, points: REPORT_POINTS[counted], text });
        }

        reasons.sort_by_key(|reason| std::cmp::Reverse(reason.points));
        Self { reasons, host: host.cloned(), is_anonymous }
    }

    pub fn points(&self) -> u32 {
        total(&self.reasons)
    }

    pub fn has(&self, sign: AbuseSign) -> bool {
        self.reasons.iter().any(|reason| reason.sign == sign)
    }

    /// An admin sees every report, whatever the score.
    pub fn needs_review(&self) -> bool {
        self.points() >= QUEUE_SCORE || self.has(AbuseSign::Reports)
    }

    pub fn needs_warning(&self) -> bool {
        self.is_anonymous && self.points() >= WARNING_SCORE
    }
}
