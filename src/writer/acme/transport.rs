//! HTTP requests to the CA.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use anyhow::Context;
use bytes::Bytes;
use http::HeaderMap;
use http::header::RETRY_AFTER;
use instant_acme::{BodyWrapper, BytesResponse, Error, HttpClient};
use url::Url;

use super::error::AcmeError;
use crate::client::external_client;
use crate::link::time::Time;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// The longest window of any of Let's Encrypt's limits.
const RETRY_AFTER_MAX: Duration = Duration::from_secs(7 * 24 * 3600);

pub struct Ca {
    pub directory: Url,
    pub(super) http: reqwest::Client,
}

impl Ca {
    /// Sends no request yet.
    pub fn new(directory: Url) -> anyhow::Result<Self> {
        let http = external_client(&directory, REQUEST_TIMEOUT)
            .context("cannot set up a client for --acme-directory; if SSL_CERT_FILE is set, check that file")?;
        Ok(Self { directory, http })
    }
}

/// Carries the requests of one order. It remembers the `Retry-After` of an error response, which `instant_acme` does not
/// pass on.
#[derive(Clone)]
pub(super) struct Transport {
    http: reqwest::Client,
    retry_at: Arc<Mutex<Option<Time>>>,
}

impl Transport {
    pub fn new(ca: &Ca) -> Self {
        Self { http: ca.http.clone(), retry_at: Arc::default() }
    }

    /// Converts the error of the last request.
    pub fn explain(&self, error: Error) -> AcmeError {
        AcmeError { retry_at: *self.retry_at.lock().expect("no thread panics"), ..error.into() }
    }

    async fn send(&self, request: http::Request<BodyWrapper<Bytes>>) -> reqwest::Result<BytesResponse> {
        let response = self.http.execute(request.map(reqwest::Body::wrap).try_into()?).await?;

        let wait = retry_after(response.headers()).filter(|_| !response.status().is_success());
        let retry_at = wait.and_then(|wait| Time::new(Time::now().timestamp() + wait).ok());
        *self.retry_at.lock().expect("no thread panics") = retry_at;
        Ok(http::Response::from(response).into())
    }
}

impl HttpClient for Transport {
    fn request(
        &self,
        request: http::Request<BodyWrapper<Bytes>>,
    ) -> Pin<Box<dyn Future<Output = Result<BytesResponse, Error>> + Send>> {
        let transport = self.clone();
        Box::pin(async move { transport.send(request).await.map_err(|error| Error::Other(unreachable(error).into())) })
    }
}

pub(super) fn unreachable(error: reqwest::Error) -> AcmeError {
    let origin = error.url().map(|url| url.origin().ascii_serialization()).unwrap_or_default();
    let cause = anyhow::Error::new(error).root_cause().to_string();
    let advice = if cause.contains("UnknownIssuer") { "; name a private CA's root in SSL_CERT_FILE" } else { "" };
    AcmeError::new(format!("cannot reach the CA at {origin}: {cause}{advice}"))
}

/// Reads a `Retry-After` header, which has seconds or a date.
pub(super) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?;
    let wait = match text.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).unwrap_or_default(),
    };
    Some(wait.min(RETRY_AFTER_MAX))
}
