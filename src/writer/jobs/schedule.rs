//! Running a job again and again.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::telemetry::ErrorThrottle;
use crate::writer::service::Services;

const RETRY_PAUSE_MAX: Duration = Duration::from_secs(5);

/// Runs `step` every `interval`. `action` completes the sentence "cannot ..." in the log when a step fails.
///
/// A step returns true if it has more to do. The job then pauses only for as long as the step took, so it uses half
/// of the time and leaves Postgres free for the requests that someone is waiting for.
pub fn repeat<Step>(
    services: &Arc<Services>,
    action: &'static str,
    interval: Duration,
    step: impl Fn(Arc<Services>) -> Step + Send + 'static,
) where
    Step: Future<Output = anyhow::Result<bool>> + Send,
{
    repeat_with_pauses(services, action, interval.min(RETRY_PAUSE_MAX), move |services| {
        let (started, step) = (Instant::now(), step(services));
        async move { Ok(if step.await? { started.elapsed() } else { interval }) }
    });
}

/// Like `repeat`, for a step that returns how long to pause after it.
pub fn repeat_with_pauses<Step>(
    services: &Arc<Services>,
    action: &'static str,
    retry_pause: Duration,
    step: impl Fn(Arc<Services>) -> Step + Send + 'static,
) where
    Step: Future<Output = anyhow::Result<Duration>> + Send,
{
    let services = services.clone();
    tokio::spawn(async move {
        let mut errors = ErrorThrottle::new(action);
        loop {
            let pause = errors.report(step(services.clone()).await).unwrap_or(retry_pause);
            sleep(pause).await;
        }
    });
}
