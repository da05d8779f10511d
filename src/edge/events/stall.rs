//! An edge's own failures to ship a sink's clicks. They are not the sink's errors, and most end when a writer is back, so
//! one is reported only if it lasts while writers answer the edge.

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use crate::link::time::Time;
use crate::wire::event_spool::DeliveryError;

/// Longer than the pause between two attempts.
const REPORTED_AFTER: Duration = Duration::from_secs(10);

/// Since when attempts have failed, and why the last one did.
#[derive(Default)]
pub struct Stall(Mutex<Option<(Instant, DeliveryError)>>);

impl Stall {
    fn lock(&self) -> MutexGuard<'_, Option<(Instant, DeliveryError)>> {
        self.0.lock().expect("no thread panics")
    }

    /// Notes how an attempt has ended.
    pub fn note(&self, error: Option<&anyhow::Error>) {
        let mut stall = self.lock();
        let since = stall.take().map_or_else(Instant::now, |(since, _)| since);
        *stall = error.map(|error| {
            let message = format!("an edge cannot ship its events: {error:#}");
            (since, DeliveryError { message, at_ms: Time::now().unix_ms() })
        });
    }

    pub fn note_writers_down(&self) {
        if let Some((since, _)) = self.lock().as_mut() {
            *since = Instant::now();
        }
    }

    pub fn is_stalled(&self) -> bool {
        self.lock().is_some()
    }

    pub fn lasting_error(&self) -> Option<DeliveryError> {
        self.lock().as_ref().filter(|(since, _)| since.elapsed() >= REPORTED_AFTER).map(|(_, error)| error.clone())
    }
}
