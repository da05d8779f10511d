//! Scoring a link for abuse. No I/O: the writer gathers the evidence.

mod hosts;
mod imitation;
mod score;

pub use hosts::{DestinationHost, HostClassifier, HostKind};
pub use imitation::{Imitation, Technique};
pub use score::{
    BURST_CLICKS, BURST_WINDOW_MINUTES, CAMPAIGN_LINKS, Evidence, HostEvidence, NEW_LINK_HOURS, NEW_SITE_DAYS,
    QUEUE_SCORE, Score, WARNING_SCORE,
};
