//! The clicks of a sink whose filter only a writer can apply. They wait here until a writer has said which of them match,
//! and only those go on to the sink's spool. So other links' clicks never fill that while the sink is down.

use std::time::Duration;

use tokio::sync::Notify;

use super::stall::Stall;
use crate::clicks::EventSpool;
use crate::link::time::Time;
use crate::wire::event_spool::SpoolStatus;

/// Most of an inbox's clicks are not the sink's, so they count as waiting only once the oldest is this old.
const LATE_AFTER: Duration = Duration::from_secs(5);

pub struct Inbox {
    pub spool: EventSpool,
    pub appended: Notify,
    pub stall: Stall,
}

impl Inbox {
    pub fn new(spool: EventSpool) -> Self {
        Self { spool, appended: Notify::new(), stall: Stall::default() }
    }

    /// Adds its counts to those of the sink's spool.
    pub fn add_to(&self, status: &mut SpoolStatus) {
        let SpoolStatus { waiting, oldest_ms, dropped, .. } = self.spool.status();
        status.dropped += dropped;
        if oldest_ms.is_some_and(|ms| Time::now().unix_ms() - ms > LATE_AFTER.as_millis() as i64) {
            status.waiting += waiting;
            status.oldest_ms = status.oldest_ms.or(oldest_ms);
        }
    }
}
