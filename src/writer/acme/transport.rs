//! HTTP requests to the CA.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use http::StatusCode;
use instant_acme::{BodyWrapper, BytesResponse, Error, HttpClient, Problem};
use url::Url;

use super::error::AcmeError;
use crate::client::{describe_failure, external_client, retry_after};
use crate::link::time::Time;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// The longest window of any of Let's Encrypt's limits.
pub(super) const RETRY_AFTER_MAX: Duration = Duration::from_secs(7 * 24 * 3600);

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

/// What `instant_acme` does not pass on of a response that is not a success.
#[derive(Clone, Copy)]
struct ErrorResponse {
    status: StatusCode,
    retry_at: Option<Time>,
}

/// Carries the requests of one order.
#[derive(Clone)]
pub(super) struct Transport {
    http: reqwest::Client,
    /// `None` unless the last request got such a response.
    last_error: Arc<Mutex<Option<ErrorResponse>>>,
}

impl Transport {
    pub fn new(ca: &Ca) -> Self {
        Self { http: ca.http.clone(), last_error: Arc::default() }
    }

    /// Converts the error of the last request.
    pub fn explain(&self, error: Error) -> AcmeError {
        let Some(ErrorResponse { status, retry_at }) = *self.last_error.lock().expect("no thread panics") else {
            return error.into();
        };
        let explained = match error {
            Error::Api(problem) => Problem { status: Some(status.as_u16()), ..problem }.into(),
            _ if status == StatusCode::NOT_FOUND => AcmeError::new("the CA answered 404; check --acme-directory"),
            _ => AcmeError::new(format!("the CA answered {status}")),
        };
        AcmeError { retry_at, ..explained }
    }

    async fn send(&self, request: http::Request<BodyWrapper<Bytes>>) -> reqwest::Result<BytesResponse> {
        *self.last_error.lock().expect("no thread panics") = None;
        let response = self.http.execute(request.map(reqwest::Body::wrap).try_into()?).await?;

        let status = response.status();
        if !status.is_success() {
            let wait = retry_after(response.headers(), RETRY_AFTER_MAX);
            let retry_at = wait.and_then(|wait| Time::new(Time::now().timestamp() + wait).ok());
            *self.last_error.lock().expect("no thread panics") = Some(ErrorResponse { status, retry_at });
        }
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
    AcmeError::new(format!("cannot reach the CA at {origin}: {}", describe_failure(error)))
}
