//! Getting events to the sinks. Clicks wait in the edges' spools, and the `relay` passes them on. Link events and CDN
//! hits wait in the database, and `outbox` delivers them.

mod outbox;
mod relay;
mod sealer;
mod subscribers;
mod tails;

pub use outbox::OutboxDispatcher;
pub use relay::ClickRelay;
pub use sealer::UrlSealer;
pub use subscribers::Subscribers;
pub use tails::TailService;
