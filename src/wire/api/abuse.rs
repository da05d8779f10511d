//! The review queue for links that are suspected of abuse.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use strum::{Display, EnumString, IntoStaticStr};
use utoipa::{IntoParams, ToSchema};

use super::links::LinkState;
use crate::link::time::Time;

pub const PAGE_CASES_MAX: u16 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum AbuseSign {
    Burst,
    NewHost,
    /// Many links from one maker to one new host.
    Campaign,
    Imitation,
    Shortener,
    Reports,
    /// The link has changed since it was queued or cleared. This adds no points.
    Changed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct AbuseReason {
    pub sign: AbuseSign,
    pub points: u32,
    /// A sentence for people to read.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, Display, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ReviewStatus {
    /// In the queue
    Waiting,
    /// An admin has found it harmless
    Cleared,
    /// Blocked, locked or deleted
    Stopped,
    /// Never queued, and under no decision
    Unlisted,
}

/// A status that has a list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, ValueEnum, EnumString, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ListedStatus {
    /// In the queue
    Waiting,
    /// An admin has found it harmless
    Cleared,
    /// Blocked, locked or deleted
    Stopped,
}

impl From<ListedStatus> for ReviewStatus {
    fn from(status: ListedStatus) -> Self {
        match status {
            ListedStatus::Waiting => Self::Waiting,
            ListedStatus::Cleared => Self::Cleared,
            ListedStatus::Stopped => Self::Stopped,
        }
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, ValueEnum, Display, EnumString, IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ReviewAction {
    /// Take the link out of the queue, and remove its warning page
    Clear,
    /// Disable and lock the link
    Disable,
    /// Put the link's host on the blocklist
    BlockHost,
    /// Put the link's maker on the blocklist
    BlockMaker,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, Display, EnumString, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ReportCategory {
    Phishing,
    Malware,
    Spam,
    Other,
}

/// What a visitor sent with the public form.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AbuseReport {
    pub category: ReportCategory,
    pub details: Option<String>,
    pub created_at: Time,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ReviewDecision {
    pub action: ReviewAction,
    /// The entry of the blocklist, for a block.
    pub entry: Option<String>,
    pub decided_at: Time,
}

impl std::fmt::Display for ReviewDecision {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match (self.action, &self.entry) {
            (_, Some(entry)) => write!(f, "Blocked {entry}"),
            (ReviewAction::Clear, None) => f.write_str("Cleared"),
            (_, None) => f.write_str("Disabled and locked"),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AbuseCase {
    pub short_code: String,
    pub short_url: String,
    /// `null` on the default domain.
    pub domain: Option<String>,
    pub long_url: String,
    /// The link's other destinations: those of its rules, its split and `expired_url`.
    pub other_urls: Vec<String>,
    pub owner: String,
    /// The entry of the blocklist that `block_maker` adds, such as `maker:key-7`. `null` if the maker is not known.
    pub maker: Option<String>,
    /// The most suspect of the link's hosts, which `block_host` blocks.
    pub host: Option<String>,
    pub created_at: Time,
    pub state: LinkState,
    pub deleted: bool,
    pub has_warning_page: bool,
    pub status: ReviewStatus,
    /// The sum of the reasons' points.
    pub score: u32,
    pub reasons: Vec<AbuseReason>,
    /// `null` if the link is `unlisted`.
    pub queued_at: Option<Time>,
    /// The newest first.
    pub reports: Vec<AbuseReport>,
    /// The decisions that can be undone, the oldest first.
    pub decisions: Vec<ReviewDecision>,
    /// Changes when the link's destinations do.
    pub version: String,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct AbuseQuery {
    /// `waiting` unless given.
    #[param(inline)]
    pub status: Option<ListedStatus>,
    /// The `next_cursor` of the previous page.
    pub cursor: Option<String>,
    #[param(minimum = 1, maximum = 100, default = 50)]
    pub limit: Option<u16>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct AbusePage {
    /// Waiting links come by score, the highest first. Others come by when they left the queue, the latest first.
    pub links: Vec<AbuseCase>,
    /// `null` on the last page.
    pub next_cursor: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object with an action")]
pub struct NewDecision {
    pub action: ReviewAction,
    /// For `block_host`: another host to block, such as the domain above the link's `host`. It must cover the link.
    /// A host that many people share, such as `docs.google.com` or `co.uk`, is blocked only if it is named here.
    pub host: Option<String>,
    /// The `version` that was reviewed. The call fails with 409 if the link's destinations have changed since.
    pub version: Option<String>,
    /// Fail as the decision would, but change nothing.
    #[serde(default)]
    pub dry_run: bool,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct WhichDecision {
    /// A registered host, or `default`.
    pub domain: Option<String>,
    /// Undo the latest decision with this action, in place of the latest of all.
    #[param(inline)]
    pub action: Option<ReviewAction>,
}

/// What an entry of the blocklist would block.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct BlockReach {
    /// The entry as it would be listed.
    pub entry: String,
    /// What it covers, in a sentence or two.
    pub covers: String,
    /// How many of the checked links it covers.
    pub links: u64,
    /// The links that changed last are checked first, up to 200,000 of them or for 3 seconds.
    pub links_checked: u64,
    /// Whether every link was checked.
    pub is_complete: bool,
}

impl BlockReach {
    /// How many links it covers, as a sentence.
    pub fn count_in_words(&self) -> String {
        let [links, checked] = [self.links, self.links_checked].map(indicatif::HumanCount);
        let noun = if self.links_checked == 1 { "link" } else { "links" };
        if self.is_complete {
            format!("It covers {links} of this server's {checked} {noun}.")
        } else {
            format!("It covers {links} of the {checked} {noun} that changed last. Older links were not counted.")
        }
    }
}
