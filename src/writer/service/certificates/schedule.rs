//! When a host is next ordered. These are pure functions, which keep every CA's orders within Let's Encrypt's limits.
//!
//! Each of those limits is a token bucket, described at <https://letsencrypt.org/docs/rate-limits/>. A bucket's whole
//! state is the time at which it is full again.

use crate::link::time::{DAY_MS, HOUR_MS, Time};
use crate::writer::acme::RenewalWindow;
use crate::writer::model::{NextOrder, OrderHistory};
use crate::writer::store::OrderBudget;

const MINUTE_MS: i64 = 60_000;

/// Let's Encrypt allows an account 300 new orders at once, and then one every 36 seconds.
pub const ORDER_BUDGET: OrderBudget = OrderBudget { burst: 250, retry_burst: 125, refill_ms: 40_000 };
/// It allows a host 5 failed validations, and then one every 12 minutes.
const FAILURES: TokenBucket = TokenBucket { burst: 5, refill_ms: 13 * MINUTE_MS };
/// It allows a host 5 certificates, and then one every 34 hours. One of the five is left for a scheduled renewal.
const ISSUES: TokenBucket = TokenBucket { burst: 4, refill_ms: 34 * HOUR_MS };
/// It pauses a host after 1,152 consecutive failures, and forgives one a day. From this many on, a host gets one order a
/// day, whoever asks.
const DAILY_FROM_FAILURES: u32 = 1000;

/// How long to wait before reading a certificate's renewal information again, if the CA does not say.
const CHECK_INTERVAL_MS: i64 = 6 * HOUR_MS;

struct TokenBucket {
    burst: i64,
    refill_ms: i64,
}

impl TokenBucket {
    /// Returns when the bucket is full again. Taking from an empty bucket leaves it empty.
    fn take(&self, refilled_at: Time, now: Time) -> Time {
        after(refilled_at.max(now), self.refill_ms).min(after(now, self.burst * self.refill_ms))
    }

    fn next_token_at(&self, refilled_at: Time) -> Time {
        after(refilled_at, -(self.burst - 1) * self.refill_ms)
    }
}

pub fn after(time: Time, ms: i64) -> Time {
    Time::from_unix_ms(time.unix_ms() + ms).unwrap_or(time)
}

/// Renews after two thirds of the certificate's lifetime.
pub fn after_issue(mut history: OrderHistory, starts_at: Time, expires_at: Time, now: Time) -> NextOrder {
    (history.failures, history.outages) = (0, 0);
    history.issues_refilled_at = ISSUES.take(history.issues_refilled_at, now);

    // A private CA's certificates may last only hours, and the bucket must not hold their renewal until they expire.
    let (lifetime_ms, left_ms) = (expires_at.unix_ms() - starts_at.unix_ms(), expires_at.unix_ms() - now.unix_ms());
    let not_before = ISSUES.next_token_at(history.issues_refilled_at).min(after(now, left_ms / 3));
    NextOrder { at: after(starts_at, lifetime_ms / 3 * 2).max(not_before), not_before, history }
}

/// Schedules a retry of an order that the CA refused, or that failed after it was made.
pub fn after_failure(mut history: OrderHistory, retry_at: Option<Time>, now: Time) -> NextOrder {
    (history.failures, history.outages) = (history.failures.saturating_add(1), 0);
    history.failures_refilled_at = FAILURES.take(history.failures_refilled_at, now);

    let mut not_before = FAILURES.next_token_at(history.failures_refilled_at).max(retry_at.unwrap_or(now));
    if history.failures >= DAILY_FROM_FAILURES {
        not_before = not_before.max(after(now, DAY_MS));
    }

    let delay_ms = match history.failures {
        ..=1 => MINUTE_MS,
        2 => 5 * MINUTE_MS,
        // Each of these steps lasts until about a day, a week and two months after the first failure.
        3..=100 => 15 * MINUTE_MS,
        101..=250 => HOUR_MS,
        251..=550 => 4 * HOUR_MS,
        _ => DAY_MS,
    };
    NextOrder { at: after(now, delay_ms).max(not_before), not_before, history }
}

/// Schedules a retry of an attempt that found the CA unavailable, which counts against none of its limits.
pub fn after_outage(mut history: OrderHistory, retry_at: Option<Time>, now: Time) -> NextOrder {
    let delay_ms = (2000 << history.outages.min(10)).min(15 * MINUTE_MS);
    history.outages = history.outages.saturating_add(1);

    let not_before = retry_at.unwrap_or(now);
    NextOrder { at: after(now, delay_ms).max(not_before), not_before, history }
}

/// A time in the CA's window. It is spread over certificates as if at random, and is the same each time it is chosen.
pub fn renewal_time(window: &RenewalWindow, renewal_id: &str) -> Time {
    let width_ms = (window.end.unix_ms() - window.start.unix_ms()).max(1) as u64;
    after(window.start, (xxhash_rust::xxh3::xxh3_64(renewal_id.as_bytes()) % width_ms) as i64)
}

pub fn next_renewal_check(window: Option<&RenewalWindow>, now: Time) -> Time {
    let asked_ms = window.and_then(|window| window.retry_after).map(|wait| wait.as_millis() as i64);
    after(now, asked_ms.unwrap_or(CHECK_INTERVAL_MS).clamp(MINUTE_MS, DAY_MS))
}

#[cfg(test)]
mod tests {
    use super::*;

    const START_MS: i64 = 1000 * DAY_MS;

    fn start() -> (Time, OrderHistory) {
        let now = Time::from_unix_ms(START_MS).unwrap();
        (now, OrderHistory { failures: 0, outages: 0, failures_refilled_at: now, issues_refilled_at: now })
    }

    /// Fails if events at these times would overdraw a token bucket.
    fn assert_within(times: &[Time], burst: f64, refill_ms: i64) {
        let (mut tokens, mut last_ms) = (burst, START_MS);
        for (number, time) in times.iter().enumerate() {
            tokens = (tokens + (time.unix_ms() - last_ms) as f64 / refill_ms as f64).min(burst) - 1.0;
            last_ms = time.unix_ms();
            assert!(tokens > -1e-6, "event {number} at {time}");
        }
    }

    #[test]
    fn a_host_that_always_fails_stays_within_the_limits_even_if_an_admin_renews_it_constantly() {
        for is_impatient in [false, true] {
            let ((mut now, mut history), mut times) = (start(), Vec::new());
            for _ in 0..5000 {
                times.push(now);
                let next = after_failure(history, None, now);
                let age_ms = now.unix_ms() - START_MS;
                if !is_impatient && age_ms < 7 * DAY_MS {
                    assert!(next.at <= after(now, if age_ms < DAY_MS { 15 * MINUTE_MS } else { HOUR_MS }));
                }
                (now, history) = (if is_impatient { next.not_before } else { next.at }, next.history);
            }
            assert_within(&times, 5.0, 12 * MINUTE_MS);
            assert_within(&times, 1152.0, DAY_MS);
        }
    }

    #[test]
    fn constant_renewals_stay_within_the_limit_on_certificates_for_one_host() {
        for lifetime_ms in [160 * HOUR_MS, 45 * DAY_MS, 90 * DAY_MS] {
            let ((mut now, mut history), mut times) = (start(), Vec::new());
            for _ in 0..100 {
                times.push(now);
                let next = after_issue(history, now, after(now, lifetime_ms), now);
                assert_eq!(next.at, after(now, lifetime_ms / 3 * 2));
                (now, history) = (next.not_before.max(now), next.history);
            }
            assert_within(&times, 5.0, 34 * HOUR_MS);
        }
    }

    #[test]
    fn a_short_lived_certificate_is_always_renewed_in_time() {
        let (mut now, mut history) = start();
        for _ in 0..100 {
            let next = after_issue(history, now, after(now, 3 * HOUR_MS), now);
            assert_eq!(next.at, after(now, 2 * HOUR_MS));
            (now, history) = (next.at, next.history);
        }
    }

    #[test]
    fn retry_after_holds_back_both_the_schedule_and_admins() {
        let (now, history) = start();
        let retry_at = after(now, DAY_MS);
        for next in [after_failure(history, Some(retry_at), now), after_outage(history, Some(retry_at), now)] {
            assert_eq!((next.at, next.not_before), (retry_at, retry_at));
        }
        let long_outage = OrderHistory { outages: u32::MAX, ..history };
        assert_eq!(after_outage(long_outage, None, now).at, after(now, 15 * MINUTE_MS));
    }
}
