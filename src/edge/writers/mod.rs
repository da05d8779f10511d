//! The writers that an edge can use. The edge stays with one writer until that writer fails.

mod key;
mod liveness;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use bytes::Bytes;
use http::Method;
use tokio::time::timeout;

use crate::client::{Server, describe_failure, expect_success};
use crate::config::Endpoint;
use crate::wire::feed::{DIVERGED_STATUS, FeedRequest, START_OVER_STATUS};
use crate::wire::{FEED_PATH, LEAVING_HEADER, Problem};
pub use key::{EdgeKey, KeySource};
use liveness::Liveness;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Writers {
    servers: Vec<Server>,
    /// One for each of `servers`.
    liveness: Arc<[Liveness]>,
    preferred: Arc<AtomicUsize>,
    pub key: Arc<EdgeKey>,
}

/// The status of the writer's response, if `error` is a refusal (below 500) and not a failure.
pub fn refusal_status(error: &anyhow::Error) -> Option<u16> {
    error.downcast_ref::<Problem>().map(|problem| problem.status).filter(|&status| status < 500)
}

impl Writers {
    pub fn new(endpoints: &[Endpoint], key: Arc<EdgeKey>) -> anyhow::Result<Self> {
        // A random start spreads a fleet's edges over its writers.
        let preferred = Arc::new(AtomicUsize::new(rand::random_range(0..endpoints.len())));
        let servers = endpoints.iter().map(Server::new).collect::<Result<_, _>>()?;
        let liveness = endpoints.iter().map(|_| Liveness::default()).collect();
        Ok(Self { servers, liveness, preferred, key })
    }

    /// The same writers and the same preference, over separate connections.
    pub fn with_own_connections(&self) -> anyhow::Result<Self> {
        let servers = self.servers.iter().map(|server| Server::new(&server.endpoint)).collect::<Result<_, _>>()?;
        Ok(Self { servers, liveness: self.liveness.clone(), preferred: self.preferred.clone(), key: self.key.clone() })
    }

    /// Like `with_own_connections`, for work whose failures must not move the rest of the edge to another writer.
    pub fn with_own_preference(&self) -> anyhow::Result<Self> {
        let preferred = Arc::new(AtomicUsize::new(self.preferred.load(Ordering::Relaxed)));
        Ok(Self { preferred, ..self.with_own_connections()? })
    }

    /// Each writer and its number, the preferred one first.
    pub fn in_order(&self) -> impl Iterator<Item = (usize, &Server)> {
        self.servers.iter().enumerate().cycle().skip(self.preferred.load(Ordering::Relaxed)).take(self.servers.len())
    }

    /// Runs an exchange with the writer `number`. Returns `None` if that writer hangs, or the exchange takes over 20 s.
    pub async fn unless_hung<T>(&self, number: usize, exchange: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            result = timeout(REQUEST_TIMEOUT, exchange) => result.ok(),
            () = self.liveness[number].until_hung(&self.servers[number]) => None,
        }
    }

    pub fn note_failure(&self, number: usize) {
        let _ = self.preferred.compare_exchange(
            number,
            (number + 1) % self.servers.len(),
            Ordering::Relaxed,
            Ordering::Relaxed,
        );
    }

    /// Prefers the next writer if this response says that its writer is about to stop.
    pub fn check_draining(&self, number: usize, response: &reqwest::Response) {
        if response.headers().contains_key(LEAVING_HEADER) {
            self.note_failure(number);
        }
    }

    pub async fn feed(&self, request: &FeedRequest) -> anyhow::Result<Bytes> {
        let page = self.post(FEED_PATH, serde_json::to_vec(request)?.into()).await;
        match page.as_ref().map_err(refusal_status) {
            // A key that keeps failing gets 429 in place of 401.
            Err(Some(401 | 403 | 429)) => self.key.note_refused(),
            Ok(_) | Err(Some(DIVERGED_STATUS | START_OVER_STATUS)) => self.key.note_accepted(),
            Err(_) => {}
        }
        page
    }

    /// Posts a request that must not be repeated. Another writer is tried only if the request was never sent.
    pub async fn post_once(&self, path: &str, body: Bytes) -> anyhow::Result<Bytes> {
        let key = self.key.header();
        for (number, server) in self.in_order() {
            let request = server.request(Method::POST, path).bearer_auth(key.to_str()?).body(body.clone());
            let exchange = async {
                let response = request.send().await?;
                self.check_draining(number, &response);
                response.error_for_status()?.bytes().await
            };

            match self.unless_hung(number, exchange).await {
                Some(Ok(answer)) => return Ok(answer),
                Some(Err(error)) if error.is_status() => return Err(error.into()),
                Some(Err(error)) if error.is_connect() => self.note_failure(number),
                _ => {
                    self.note_failure(number);
                    bail!("the writer at {} did not respond", server.endpoint);
                }
            }
        }
        bail!("no writer can be reached")
    }

    /// Posts a request that is safe to repeat. Tries each writer in turn, until one accepts or refuses it.
    pub async fn post(&self, path: &str, body: Bytes) -> anyhow::Result<Bytes> {
        let (mut failure, key) = (anyhow!("there is no writer"), self.key.header());
        for (number, server) in self.in_order() {
            let request = server.request(Method::POST, path).bearer_auth(key.to_str()?).body(body.clone());
            let unreachable = |error| anyhow!(describe_failure(error));
            let exchange = async {
                let response = request.send().await.map_err(unreachable)?;
                self.check_draining(number, &response);
                expect_success(response).await?.bytes().await.map_err(unreachable)
            };

            let result = self.unless_hung(number, exchange).await.unwrap_or_else(|| Err(anyhow!("no response")));
            match result.with_context(|| format!("the writer at {}", server.endpoint)) {
                Err(error) if refusal_status(&error).is_none() => failure = error,
                result => return result,
            }
            self.note_failure(number);
        }
        Err(failure)
    }
}
