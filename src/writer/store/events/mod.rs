//! Events on their way to the sinks: who wants them, the outbox, and how delivery is going.

pub mod cleanup;
pub mod clicked_links;
pub mod enqueue;
pub mod outbox;
pub mod progress;
pub mod subscribers;

/// An item of a FROM clause that lets its statement commit without waiting for the disk or a standby. Losing such a
/// write only repeats some events, or delays a count.
const WITHOUT_WAITING: &str = "set_config('synchronous_commit', 'off', true)";
