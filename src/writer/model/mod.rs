//! The writer's domain types, which the store and the services share. No I/O.

mod audit;
mod bulk;
mod certificate;
mod clicks;
mod domain;
mod draft;
mod event;
mod key;
mod link;
mod maker;
mod reporter;
mod review;
mod sink;
mod threat;

pub use audit::{Actor, AuditChange, StoredEntry, without_credentials};
pub use bulk::{BatchOutcome, BulkEditPlan, BulkPlan, BulkWork, ClaimedJob, Selection, UploadedRow};
pub use certificate::{AcmeAccount, IssuedCertificate, NextOrder, OrderHistory, OrderLease};
pub use clicks::{ClickFilter, ClickReport, ClickTotal, Clicks, LinkClicksPage};
pub use domain::StoredDomain;
pub use draft::{CodeSpec, LinkDraft, ReuseKey};
pub use event::{NewEvent, QueuedEvent, QueuedVisitor, Subscriber, click_by};
pub use key::{ActiveKey, Grant, KeyId, OwnerId};
pub use link::{LinkContent, LinkId, StoredLink};
pub use maker::Maker;
pub use reporter::Reporter;
pub use review::{Decision, ReviewCase, block_key, destinations_version, is_stopped};
pub use sink::{SinkConnection, SinkId, StoredSink};
pub use threat::{SAFE_BROWSING_NOTICE, Threat};
