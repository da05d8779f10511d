//! The writers that an edge may use. It stays with one until that one fails.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, anyhow};
use bytes::Bytes;
use http::{HeaderValue, Method};

use crate::config::{Endpoint, Secret};
use crate::protocol::{Server, expect_success};

pub struct Writers {
    servers: Vec<Server>,
    preferred: Arc<AtomicUsize>,
    key: Secret,
    pub key_header: HeaderValue,
}

impl Writers {
    pub fn new(endpoints: &[Endpoint], key: &Secret) -> anyhow::Result<Self> {
        let mut key_header = HeaderValue::from_str(key.reveal()).context("--key is not a key")?;
        key_header.set_sensitive(true);
        // A random start spreads a fleet's edges over its writers.
        let preferred = Arc::new(AtomicUsize::new(rand::random_range(0..endpoints.len())));
        Ok(Self {
            servers: endpoints.iter().map(Server::new).collect::<Result<_, _>>()?,
            preferred,
            key: key.clone(),
            key_header,
        })
    }

    /// The same writers and the same preference, over separate connections.
    pub fn with_own_connections(&self) -> anyhow::Result<Self> {
        let servers = self.servers.iter().map(|server| Server::new(&server.endpoint)).collect::<Result<_, _>>()?;
        Ok(Self {
            servers,
            preferred: self.preferred.clone(),
            key: self.key.clone(),
            key_header: self.key_header.clone(),
        })
    }

    /// Each writer and its number, the preferred one first.
    pub fn in_order(&self) -> impl Iterator<Item = (usize, &Server)> {
        self.servers.iter().enumerate().cycle().skip(self.preferred.load(Ordering::Relaxed)).take(self.servers.len())
    }

    pub fn note_failure(&self, number: usize) {
        let _ = self.preferred.compare_exchange(
            number,
            (number + 1) % self.servers.len(),
            Ordering::Relaxed,
            Ordering::Relaxed,
        );
    }

    /// Posts something that is safe to repeat to each writer in turn, until one answers. A refusal is a `Problem`.
    pub async fn post(&self, path: &str, body: Bytes, timeout: Duration) -> anyhow::Result<Bytes> {
        let mut failure = anyhow!("there is no writer");
        for (number, server) in self.in_order() {
            let request =
                server.request(Method::POST, path).bearer_auth(self.key.reveal()).timeout(timeout).body(body.clone());
            let unreachable = |error| anyhow!("{}", anyhow::Error::new(error).root_cause());
            let error = match request.send().await {
                Err(error) => unreachable(error),
                Ok(response) => match expect_success(response).await {
                    Err(problem) if problem.status < 500 => {
                        return Err(problem).context(format!("the writer at {} refuses", server.endpoint));
                    }
                    Err(problem) => problem.into(),
                    Ok(response) => match response.bytes().await {
                        Ok(bytes) => return Ok(bytes),
                        Err(error) => unreachable(error),
                    },
                },
            };
            self.note_failure(number);
            failure = error.context(format!("the writer at {}", server.endpoint));
        }
        Err(failure)
    }
}
