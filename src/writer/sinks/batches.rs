//! Cutting a batch into requests, and halving a refused request until the events at fault are alone.

use std::num::NonZeroUsize;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use lru::LruCache;
use xxhash_rust::xxh3::Xxh3;

use crate::wire::event::Event;

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Standard Webhooks recommends 15 to 30 seconds.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
/// A delivery begins no request after this long.
const DELIVERY_TIME: Duration = Duration::from_secs(8);
/// Enough for a batch of 10,000 events that are all refused, which takes 20,000 requests.
const REMEMBERED_REQUESTS_MAX: NonZeroUsize = NonZeroUsize::new(20_000).unwrap();

/// The sink has taken the whole batch, apart from the events that it refused for good.
#[derive(Debug, Default)]
pub struct Delivered {
    pub refused: u64,
    /// Why the last of those was refused.
    pub refusal: Option<String>,
}

impl Delivered {
    pub(super) fn add(&mut self, other: Self) {
        self.refused += other.refused;
        self.refusal = other.refusal.or(self.refusal.take());
    }
}

/// The batch must be delivered again later. Some of it may have arrived.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct SinkError {
    pub message: String,
    /// How long the sink asked to be left alone.
    pub retry_after: Option<Duration>,
}

impl SinkError {
    pub(super) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), retry_after: None }
    }

    pub(super) fn timed_out() -> Self {
        Self::new(format!("no answer within {} seconds", REQUEST_TIMEOUT.as_secs()))
    }
}

#[derive(Clone)]
pub enum Reply {
    Accepted,
    /// At least one of the events is at fault, or there are too many for one request.
    Refused(String),
    /// One event has waited long enough for a sink that refuses everything. It is refused unless the sink is mended before
    /// the rest of its batch is done.
    GivenUp(String),
}

/// Something that takes events in requests, each of which it accepts or refuses as a whole.
pub trait Receiver {
    const EVENTS_PER_REQUEST: usize;

    /// `request_id` is the same whenever the events are.
    fn send(&self, request_id: u128, events: &[Event]) -> impl Future<Output = Result<Reply, SinkError>> + Send;
}

/// Remembers the replies to recent requests, so that a batch which is delivered again goes on from where it failed.
/// Otherwise a slow or rate-limited sink might never get to the end of it.
pub struct Batcher {
    replies: Mutex<LruCache<u128, Reply>>,
}

impl Batcher {
    pub fn new() -> Self {
        // `LruCache::new` would allocate all of its room at once.
        let mut replies = LruCache::unbounded();
        replies.resize(REMEMBERED_REQUESTS_MAX);
        Self { replies: Mutex::new(replies) }
    }

    /// Sends the events in their order, one request at a time.
    pub async fn deliver<R: Receiver>(&self, receiver: &R, events: &[Event<'_>]) -> Result<Delivered, SinkError> {
        let mut started = Instant::now();
        let mut delivered = Delivered::default();
        let mut unsent = Vec::from_iter(events.chunks(R::EVENTS_PER_REQUEST).rev());
        let mut may_be_mended = true;
        while let Some(part) = unsent.pop() {
            let id = request_id(part);
            let remembered = self.replies.lock().expect("no thread panics").get(&id).cloned();
            // The first event that was given up shows whether the others are worth another try.
            let remembered = remembered.filter(|reply| !(may_be_mended && matches!(reply, Reply::GivenUp(_))));
            let reply = match remembered {
                Some(reply) => reply,
                None if started.elapsed() > DELIVERY_TIME => {
                    return Err(SinkError::new("the sink is slow, and has taken only a part of a batch so far"));
                }
                None => {
                    let reply = receiver.send(id, part).await?;
                    self.replies.lock().expect("no thread panics").put(id, reply.clone());
                    reply
                }
            };

            match reply {
                Reply::Accepted => {}
                Reply::GivenUp(why) => {
                    // Every attempt asks about this event again, which must not use up the time of those behind it.
                    if std::mem::take(&mut may_be_mended) {
                        started = Instant::now();
                    }
                    delivered.add(Delivered { refused: 1, refusal: Some(why) });
                }
                Reply::Refused(why) if part.len() == 1 => delivered.add(Delivered { refused: 1, refusal: Some(why) }),
                Reply::Refused(_) => {
                    let (first, second) = part.split_at(part.len() / 2);
                    unsent.extend([second, first]);
                }
            }
        }
        Ok(delivered)
    }
}

fn request_id(events: &[Event]) -> u128 {
    let mut hasher = Xxh3::new();
    for event in events {
        hasher.update(&event.id.0.to_le_bytes());
    }
    hasher.digest128()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::link::time::Time;
    use crate::wire::event::EventId;

    /// Refuses the ids 3 and 17, and fails every third request.
    #[derive(Default)]
    struct Flaky {
        requests: Mutex<u32>,
        accepted: Mutex<Vec<u128>>,
    }

    impl Receiver for Flaky {
        const EVENTS_PER_REQUEST: usize = 8;

        async fn send(&self, _: u128, events: &[Event<'_>]) -> Result<Reply, SinkError> {
            let mut requests = self.requests.lock().unwrap();
            *requests += 1;
            if requests.is_multiple_of(3) {
                return Err(SinkError::new("busy"));
            }
            if events.iter().any(|event| matches!(event.id.0, 3 | 17)) {
                return Ok(Reply::Refused("bad".into()));
            }
            self.accepted.lock().unwrap().extend(events.iter().map(|event| event.id.0));
            Ok(Reply::Accepted)
        }
    }

    /// Gives up on one more event at each attempt, until it is mended.
    #[derive(Default)]
    struct Broken {
        given_up: Mutex<u128>,
        is_mended: Mutex<bool>,
        accepted: Mutex<Vec<u128>>,
    }

    impl Receiver for Broken {
        const EVENTS_PER_REQUEST: usize = 1;

        async fn send(&self, _: u128, events: &[Event<'_>]) -> Result<Reply, SinkError> {
            let (id, mut given_up) = (events[0].id.0, self.given_up.lock().unwrap());
            if *self.is_mended.lock().unwrap() {
                self.accepted.lock().unwrap().push(id);
                Ok(Reply::Accepted)
            } else if id < *given_up {
                Ok(Reply::GivenUp("400".into()))
            } else {
                *given_up += 1;
                Err(SinkError::new("400"))
            }
        }
    }

    fn events(count: u128) -> Vec<Event<'static>> {
        Vec::from_iter((0..count).map(|id| Event {
            id: EventId(id),
            event_type: Event::TEST_TYPE,
            time: Time::now(),
            short_code: "a",
            domain: None,
            owner: None,
            tags: &[],
            url: None,
            click: None,
        }))
    }

    #[tokio::test]
    async fn events_that_were_given_up_are_lost_only_if_their_batch_ends_before_the_sink_is_mended() {
        for (is_mended, refused, accepted) in [(true, 0, vec![0, 1, 2, 3]), (false, 4, vec![])] {
            let (batcher, receiver, events) = (Batcher::new(), Broken::default(), events(4));
            for _ in 0..4 {
                assert!(batcher.deliver(&receiver, &events).await.is_err());
            }
            *receiver.is_mended.lock().unwrap() = is_mended;
            assert_eq!(batcher.deliver(&receiver, &events).await.unwrap().refused, refused);
            assert_eq!(*receiver.accepted.lock().unwrap(), accepted);
        }
    }

    #[tokio::test]
    async fn retries_go_on_from_where_they_failed_and_lose_only_refused_events() {
        let events = events(30);
        let (batcher, receiver) = (Batcher::new(), Flaky::default());
        let mut refused = None;
        for _ in 0..10 {
            refused = batcher.deliver(&receiver, &events).await.ok().map(|delivered| delivered.refused);
        }

        assert_eq!(refused, Some(2));
        assert_eq!(*receiver.accepted.lock().unwrap(), Vec::from_iter((0..30).filter(|id| !matches!(id, 3 | 17))));
    }
}
