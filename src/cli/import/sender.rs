//! Sending lines to the server, within the limits of the key.

use std::time::Duration;

use bytes::Bytes;
use reqwest::Method;

use crate::cli::domains;
use crate::client::{ApiClient, has_status};
use crate::wire::Problem;
use crate::wire::api::{DomainSettings, Domains, ImportLimits, ImportMode, ImportResults, Imported, JSON_LINES};

const TRIES_MAX: u32 = 6;
/// A user's minute of lines is spread over this many requests, so that each wait for the rate limit is short.
const REQUESTS_PER_RATE: usize = 4;

pub struct Sender<'a> {
    pub api: &'a ApiClient,
    pub mode: ImportMode,
    /// The most lines that a user's key may send at once. `None` for an admin's.
    pub user_lines_max: Option<usize>,
}

impl<'a> Sender<'a> {
    /// Also returns the domains that the key can import to.
    pub async fn connect(api: &'a ApiClient, mode: ImportMode) -> anyhow::Result<(Self, Domains)> {
        match domains::hosts(api).await {
            Err(error) if has_status(&error, 403) => {
                let ImportLimits { public_url, domains, lines_max } = api.get("import/limits").await?;
                let domains = domains.into_iter().map(DomainSettings::bare).collect();
                let sender = Self { api, mode, user_lines_max: Some(lines_max) };
                Ok((sender, Domains { public_url, domains, next_cursor: None }))
            }
            domains => Ok((Self { api, mode, user_lines_max: None }, domains?)),
        }
    }

    /// Returns a result for each line.
    pub async fn send(&self, body: Vec<u8>) -> anyhow::Result<Vec<Imported>> {
        // A dry run does not count against the rate.
        let Some(lines_max) = self.user_lines_max.filter(|_| !self.mode.dry_run) else {
            return self.request(body.into()).await;
        };
        let (lines, mut results) = (Vec::from_iter(body.split_inclusive(|&byte| byte == b'\n')), Vec::new());
        for lines in lines.chunks(lines_max.div_ceil(REQUESTS_PER_RATE).max(1)) {
            results.extend(self.request(lines.concat().into()).await?);
        }
        Ok(results)
    }

    /// The request is idempotent, so it is repeated if the writer is unavailable, as during a restart.
    async fn request(&self, body: Bytes) -> anyhow::Result<Vec<Imported>> {
        let mut tries = 1;
        loop {
            let request = self.api.request(Method::POST, "import").query(&self.mode).header("content-type", JSON_LINES);
            let error = match self.api.call(request.body(body.clone())).await {
                Ok(ImportResults { results }) => return Ok(results),
                Err(error) => error,
            };

            let pause = match error.downcast_ref::<Problem>() {
                Some(Problem { status: 429, retry_after_seconds, .. }) => {
                    let seconds = retry_after_seconds.unwrap_or(1);
                    eprintln!("Waiting {seconds} s, to keep to the key's limits.");
                    Duration::from_secs(seconds)
                }
                None | Some(Problem { status: 503, .. }) if tries < TRIES_MAX => {
                    tries += 1;
                    Duration::from_millis(50 << tries)
                }
                _ => return Err(error),
            };
            tokio::time::sleep(pause).await;
        }
    }
}
