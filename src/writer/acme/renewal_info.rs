//! Asking the CA when to renew a certificate (ARI, RFC 9773). These are plain requests, which need no account.

use std::time::Duration;

use anyhow::ensure;
use serde::Deserialize;

use super::transport::{Ca, RETRY_AFTER_MAX, unreachable};
use crate::client::retry_after;
use crate::link::time::Time;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Directory {
    renewal_info: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RenewalInfo {
    suggested_window: RenewalWindow,
}

#[derive(Clone, Copy, Debug, Deserialize)]
pub struct RenewalWindow {
    pub start: Time,
    pub end: Time,
    /// How long to wait before asking again.
    #[serde(skip)]
    pub retry_after: Option<Duration>,
}

impl Ca {
    /// `None` if the CA gives no renewal information.
    pub async fn renewal_info_url(&self) -> anyhow::Result<Option<String>> {
        let response = self.http.get(self.directory.clone()).send().await.map_err(unreachable)?;
        Ok(response.error_for_status()?.json::<Directory>().await?.renewal_info)
    }

    pub async fn renewal_window(&self, renewal_info_url: &str, renewal_id: &str) -> anyhow::Result<RenewalWindow> {
        let url = format!("{}/{renewal_id}", renewal_info_url.trim_end_matches('/'));
        let response = self.http.get(url).send().await.map_err(unreachable)?;
        ensure!(response.status().is_success(), "the CA answered {}", response.status());

        let retry_after = retry_after(response.headers(), RETRY_AFTER_MAX);
        let window = response.json::<RenewalInfo>().await?.suggested_window;
        ensure!(window.start < window.end, "the CA's window for renewal does not end after it starts");
        Ok(RenewalWindow { retry_after, ..window })
    }
}
