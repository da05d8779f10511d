//! A link's case in the review queue, and how scores and decisions change it.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::key::OwnerId;
use super::link::LinkContent;
use crate::link::time::Time;
use crate::scoring::Score;
use crate::wire::api::{AbuseReason, AbuseSign, ReviewAction, ReviewDecision, ReviewStatus};

/// A case forgets its oldest decision past this many. The audit log still has it.
const DECISIONS_MAX: usize = 20;

/// A decision, with what it takes to undo it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    pub action: ReviewAction,
    pub decided_at: Time,
    /// The entry of the blocklist, for a block.
    pub entry: Option<String>,
    /// When this decision or another added the entry, which goes when the last of them is undone. `None` if no decision
    /// added it, so that it stays.
    pub entry_added_at: Option<Time>,
    was_cleared_at: Option<Time>,
    pub was_deleted: bool,
    was_disabled: bool,
    was_locked: bool,
    was_warned: bool,
}

impl Decision {
    pub fn new(action: ReviewAction, case: &ReviewCase, link: &LinkContent, now: Time) -> Self {
        Self {
            action,
            decided_at: now,
            entry: None,
            entry_added_at: None,
            was_cleared_at: case.cleared_at,
            was_deleted: link.deleted,
            was_disabled: link.disabled,
            was_locked: link.locked,
            was_warned: link.warned,
        }
    }

    pub fn to_api(&self) -> ReviewDecision {
        ReviewDecision { action: self.action, entry: self.entry.clone(), decided_at: self.decided_at }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReviewCase {
    pub status: ReviewStatus,
    pub queued_at: Time,
    pub reasons: Vec<AbuseReason>,
    pub host: Option<String>,
    /// The `destinations_version` that the reasons are about.
    pub version: String,
    /// When an admin cleared these destinations. They get no warning page again, and only later reports count.
    pub cleared_at: Option<Time>,
    /// Someone has reported the link since it was cleared.
    is_reopened: bool,
    /// False if the case exists only because an admin has decided on the link.
    is_suspected: bool,
    /// Says what the link was queued for, if it has been edited while it waited.
    queued_for: Option<AbuseReason>,
    pub decisions: Vec<Decision>,
}

/// Changes whenever the set of a link's destinations does.
pub fn destinations_version(link: &LinkContent) -> String {
    let mut urls = Vec::from_iter(link.destinations().map(|(_, url)| url));
    urls.sort_unstable();
    urls.dedup();
    hex::encode(&Sha256::digest(urls.join("\n"))[..12])
}

/// Names an entry of the blocklist from when it is added until it is removed.
pub fn block_key(entry: &str, added_at: Time) -> String {
    format!("{} {entry}", added_at.unix_ms())
}

/// A link that only its owner has disabled is not stopped, because the owner can enable it at any time.
pub fn is_stopped(link: &LinkContent) -> bool {
    link.blocked || link.deleted || link.disabled && link.locked
}

fn note(text: &str) -> AbuseReason {
    AbuseReason { sign: AbuseSign::Changed, points: 0, text: text.into() }
}

impl ReviewCase {
    /// A case that is not in the queue.
    pub fn new(link: &LinkContent, score: &Score, now: Time) -> Self {
        Self {
            status: ReviewStatus::Unlisted,
            queued_at: now,
            reasons: score.reasons.clone(),
            host: score.host.clone(),
            version: destinations_version(link),
            cleared_at: None,
            is_reopened: false,
            is_suspected: false,
            queued_for: None,
            decisions: Vec::new(),
        }
    }

    pub fn score(&self) -> u32 {
        self.reasons.iter().map(|reason| reason.points).sum()
    }

    /// The `block_key` of each entry that its decisions hold on the blocklist.
    pub fn held_blocks(&self) -> impl Iterator<Item = String> {
        self.decisions.iter().filter_map(|made| Some(block_key(made.entry.as_ref()?, made.entry_added_at?)))
    }

    /// The link's case after it has got `score`, or `None` if it needs no case. It may give the link a warning page.
    pub fn after_scoring(old: Option<&Self>, link: &mut LinkContent, score: &Score, now: Time) -> Option<Self> {
        if link.is_erased() {
            return None;
        }
        let mut case = match old {
            Some(old) if old.version == destinations_version(link) => old.clone(),
            Some(old) => old.for_new_destinations(link, score, now)?,
            // Recovery from an edge brings back a warning page, but not its case.
            None if link.warned => {
                let mut case = Self::new(link, score, now);
                case.reasons.push(note("It had a warning page before the database was restored."));
                case
            }
            None if score.needs_review() && !is_stopped(link) => Self::new(link, score, now),
            None => return None,
        };

        let reopens = case.cleared_at.is_some() && !case.is_reopened && (score.has(AbuseSign::Reports) || link.warned);
        // A score does not fall while the link waits, though its burst ends and its host gets older.
        if reopens || score.points() > case.score() {
            case.reasons.retain(|reason| reason.sign == AbuseSign::Changed);
            case.reasons.splice(..0, score.reasons.iter().cloned());
            case.host.clone_from(&score.host);
        }
        let becomes_suspected = !case.is_suspected && (score.needs_review() || link.warned);
        if reopens || becomes_suspected {
            case.queued_at = now;
        }
        case.is_reopened |= reopens;
        case.is_suspected |= becomes_suspected;

        case.update_status(link);
        let may_warn = case.status == ReviewStatus::Waiting && case.cleared_at.is_none();
        link.warned |= may_warn && score.needs_warning() && link.owner == OwnerId::ANONYMOUS;
        Some(case)
    }

    /// A link stays in the queue, or its maker could hide it by pointing it elsewhere for a while. A clearing lapses.
    fn for_new_destinations(&self, link: &LinkContent, score: &Score, now: Time) -> Option<Self> {
        let mut case = Self::new(link, score, now);
        case.decisions.extend(self.decisions.iter().filter(|made| made.action != ReviewAction::Clear).cloned());

        if self.is_cleared() {
            case.reasons.push(note("Its destination has changed since it was cleared."));
            (score.needs_review() || link.warned || !case.decisions.is_empty()).then_some(case)
        } else if self.is_suspected {
            // The first note stays, or a second edit would hide what the link was queued for.
            let first = self.queued_for.clone().unwrap_or_else(|| {
                let (host, score) = (self.host.as_deref().unwrap_or("no host"), self.score());
                note(&format!("Its destination has changed since it was queued. It led to {host}, and scored {score}."))
            });
            case.reasons.push(first.clone());
            Some(Self { queued_at: self.queued_at, is_suspected: true, queued_for: Some(first), ..case })
        } else {
            (score.needs_review() || !case.decisions.is_empty()).then_some(case)
        }
    }

    fn is_cleared(&self) -> bool {
        self.cleared_at.is_some() && !self.is_reopened
    }

    fn update_status(&mut self, link: &LinkContent) {
        self.status = if is_stopped(link) {
            ReviewStatus::Stopped
        } else if self.is_cleared() {
            ReviewStatus::Cleared
        } else if self.is_suspected {
            ReviewStatus::Waiting
        } else {
            ReviewStatus::Unlisted
        };
    }

    /// Whether the decision would change nothing, as when a form is sent twice.
    pub fn is_in_force(&self, decision: &Decision, link: &LinkContent) -> bool {
        match decision.action {
            ReviewAction::Clear => self.is_cleared() && !link.warned,
            ReviewAction::Disable => link.disabled && link.locked,
            ReviewAction::BlockHost | ReviewAction::BlockMaker => {
                let mut same = self.decisions.iter().filter(|made| made.entry == decision.entry);
                same.any(|made| decision.entry_added_at.is_none_or(|added_at| made.entry_added_at == Some(added_at)))
            }
        }
    }

    /// For a block, the caller adds the entry.
    pub fn decide(&mut self, decision: Decision, link: &mut LinkContent) {
        match decision.action {
            ReviewAction::Clear => {
                (self.cleared_at, self.is_reopened, link.warned) = (Some(decision.decided_at), false, false);
            }
            ReviewAction::Disable => (link.disabled, link.locked) = (true, true),
            ReviewAction::BlockHost | ReviewAction::BlockMaker => link.blocked = true,
        }

        self.decisions.retain(|made| (made.action, &made.entry) != (decision.action, &decision.entry));
        if self.decisions.len() == DECISIONS_MAX {
            self.decisions.remove(0);
        }
        self.decisions.push(decision);
        self.update_status(link);
    }

    /// For a block, the caller removes the entry, and has set `link.blocked` by the entries that remain.
    pub fn undo(&mut self, index: usize, link: &mut LinkContent) {
        let decision = self.decisions.remove(index);
        match decision.action {
            ReviewAction::Clear => {
                // If it had been cleared before, reports had queued it again.
                (self.cleared_at, self.is_reopened) = (decision.was_cleared_at, decision.was_cleared_at.is_some());
                link.warned = decision.was_warned;
            }
            // If an admin has enabled or unlocked the link since, that stands.
            ReviewAction::Disable if link.disabled && link.locked => {
                // The lock of an admin's delete ends when the link is restored.
                link.locked = decision.was_locked && (decision.was_disabled || link.deleted);
                link.disabled = decision.was_disabled;
            }
            ReviewAction::Disable | ReviewAction::BlockHost | ReviewAction::BlockMaker => {}
        }
        self.update_status(link);
    }
}
