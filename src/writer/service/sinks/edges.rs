//! Waiting until the edges record clicks for a new sink.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::wire::event::EventType;
use crate::writer::model::SinkId;
use crate::writer::store::Store;

/// An edge that has just died looks live for longer than this. It learns of the sink when it is back.
const WAIT_MAX: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// Returns once every running edge has the sink, so that the caller's next click is delivered.
pub async fn wait_for_edges(store: &Store, sink: SinkId, events: &[EventType]) {
    let deadline = Instant::now() + WAIT_MAX;
    while events.contains(&EventType::Clicked)
        && Instant::now() < deadline
        && matches!(store.edges_have_sink(sink).await, Ok(false))
    {
        sleep(POLL_INTERVAL).await;
    }
}
