//! Admission control: how many requests one caller may have in progress, and the queue in which its other requests
//! wait.
//!
//! Edges and writers both use it. Everything that callers share, such as a pool of connections, is first come, first
//! served. So the most that one caller can put ahead of another is what this module lets it have in progress.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::http::{BODY_BYTES_MAX, Rejection};
use crate::link::DomainId;

/// A request or a response of up to this size costs no more to hold than its connection does.
pub const SMALL_BYTES: usize = 8 * 1024;
/// How long a request waits behind the same caller's other requests.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(5);
/// Idle callers are not removed until there are this many callers.
const CLEANUP_CALLERS_MIN: usize = 1024;

/// A header of a writer's response to an edge: the id of the key that made the request. An edge cannot check keys
/// itself.
pub const KEY_ID_HEADER: &str = "carom-key-id";
pub const SESSION_COOKIE: &str = "carom_session";

pub const TOO_MANY_REQUESTS: Rejection = Rejection {
    status: 429,
    detail: "too many of your requests are in progress, so this one was not started; \
             send fewer at once, and read each response",
};

/// Requests with the same `CallerId` share a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CallerId {
    /// A key, and the console's sessions that were opened with it.
    Key(i64),
    /// Requests from one network whose credentials have not been checked. They share a queue, so that making up keys
    /// gains nothing.
    Unverified(IpAddr),
    /// Requests from one network without a key, including those with a link's manage token.
    Anonymous(IpAddr),
    /// The visits to one link that has a password or a click limit. It has the limits of a key.
    Link(u64),
}

impl CallerId {
    pub fn unverified(address: IpAddr) -> Self {
        Self::Unverified(network(address))
    }

    pub fn anonymous(address: IpAddr) -> Self {
        Self::Anonymous(network(address))
    }

    pub fn link(domain: DomainId, code: &[u8]) -> Self {
        Self::Link(xxhash_rust::xxh3::xxh3_64_with_seed(code, domain.0.into()))
    }
}

/// The network that counts as one client: an IPv4 address, or an IPv6 /64, since a customer can use any address in
/// that.
pub fn network(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V4(_) => address,
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
    }
}

/// The key or token in the value of an `Authorization` header.
pub fn bearer_token(authorization: &str) -> Option<&str> {
    let (scheme, token) = authorization.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// The console's session in the value of a `Cookie` header.
pub fn session_cookie(cookies: &str) -> Option<&str> {
    cookies.split(';').find_map(|cookie| cookie.trim().strip_prefix(SESSION_COOKIE)?.strip_prefix('='))
}

/// How costly a request is, as far as its head tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// Creating one link from a small body. These share transactions, so many at once cost little more than one.
    SmallCreate,
    /// Anything else. It may take a database connection, much CPU time, or megabytes for its response.
    Other { body_bytes: usize },
}

impl Work {
    pub fn of(method: &http::Method, path: &str, body_bytes: usize) -> Self {
        if method == http::Method::POST && path == "/api/v1/urls" && body_bytes <= SMALL_BYTES {
            Self::SmallCreate
        } else {
            Self::Other { body_bytes }
        }
    }
}

/// How many requests of each kind one caller may have in progress.
#[derive(Clone, Copy)]
pub struct Concurrency {
    pub small_creates: usize,
    pub others: usize,
}

struct CallerQueues {
    small_creates: Arc<Semaphore>,
    others: Arc<Semaphore>,
    /// The bodies in progress add up to no more than one of the largest size, since parsing one multiplies it.
    body_bytes: Arc<Semaphore>,
}

/// The right to run one request. Dropping it lets the caller's next request start.
pub struct Permit {
    _request: OwnedSemaphorePermit,
    _body_bytes: Option<OwnedSemaphorePermit>,
    _queues: Arc<CallerQueues>,
}

#[derive(Default)]
struct Callers {
    queues: HashMap<CallerId, Arc<CallerQueues>>,
    next_cleanup_len: usize,
}

pub struct Admission {
    per_key: Concurrency,
    per_address: Concurrency,
    callers: Mutex<Callers>,
}

impl Admission {
    pub fn new(per_key: Concurrency, per_address: Concurrency) -> Self {
        Self { per_key, per_address, callers: Mutex::default() }
    }

    /// Waits until the caller has room for this request.
    pub async fn admit(&self, caller: CallerId, work: Work) -> Result<Permit, Rejection> {
        const OPEN: &str = "the semaphores are never closed";
        let queues = self.queues_of(caller);

        let wait = async {
            let (requests, body_bytes) = match work {
                Work::SmallCreate => (&queues.small_creates, 0),
                Work::Other { body_bytes } => (&queues.others, body_bytes.min(BODY_BYTES_MAX)),
            };
            // Take the bytes first, so that large bodies that wait for each other do not keep small requests waiting.
            let mut body_permit = None;
            if body_bytes > SMALL_BYTES {
                body_permit = Some(queues.body_bytes.clone().acquire_many_owned(body_bytes as u32).await.expect(OPEN));
            }
            let request_permit = requests.clone().acquire_owned().await.expect(OPEN);
            Permit { _request: request_permit, _body_bytes: body_permit, _queues: queues.clone() }
        };
        tokio::time::timeout(QUEUE_TIMEOUT, wait).await.map_err(|_| TOO_MANY_REQUESTS)
    }

    /// How many of the caller's requests are in progress or waiting.
    pub fn requests_of(&self, caller: CallerId) -> usize {
        let callers = self.callers.lock().expect("no thread panics");
        callers.queues.get(&caller).map_or(0, |queues| Arc::strong_count(queues) - 1)
    }

    fn queues_of(&self, caller: CallerId) -> Arc<CallerQueues> {
        let mut callers = self.callers.lock().expect("no thread panics");
        if callers.queues.len() >= callers.next_cleanup_len {
            callers.queues.retain(|_, queues| Arc::strong_count(queues) > 1);
            callers.next_cleanup_len = CLEANUP_CALLERS_MIN.max(2 * callers.queues.len());
        }

        let limits =
            if matches!(caller, CallerId::Key(_) | CallerId::Link(_)) { self.per_key } else { self.per_address };
        let queues = callers.queues.entry(caller).or_insert_with(|| {
            Arc::new(CallerQueues {
                small_creates: Arc::new(Semaphore::new(limits.small_creates)),
                others: Arc::new(Semaphore::new(limits.others)),
                body_bytes: Arc::new(Semaphore::new(BODY_BYTES_MAX)),
            })
        });
        queues.clone()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn idle_callers_are_forgotten_and_busy_ones_keep_their_limit() {
        let one = Concurrency { small_creates: 1, others: 1 };
        let admission = Admission::new(one, one);
        let _busy = admission.admit(CallerId::Key(0), Work::SmallCreate).await.unwrap();

        for id in 1..10_000 {
            admission.admit(CallerId::Key(id), Work::SmallCreate).await.unwrap();
        }

        assert!(admission.callers.lock().unwrap().queues.len() <= CLEANUP_CALLERS_MIN);
        tokio::task::yield_now().await;
        assert!(admission.admit(CallerId::Key(0), Work::SmallCreate).now_or_never().is_none());
    }
}
