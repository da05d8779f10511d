//! An HTTP client for one Carom server.

use std::time::{Duration, SystemTime};

use anyhow::Context;
use reqwest::header::{HeaderMap, RETRY_AFTER};
use reqwest::{Method, RequestBuilder, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;
use url::Url;

use crate::config::{Endpoint, Secret};
use crate::wire::Problem;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

/// A server and a pool of connections to it.
#[derive(Clone)]
pub struct Server {
    http: reqwest::Client,
    base: Url,
    pub endpoint: Endpoint,
}

impl Server {
    /// The client follows no redirect and no proxy setting, and never repeats a request that may have arrived.
    pub fn new(endpoint: &Endpoint) -> anyhow::Result<Self> {
        let builder = reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .no_proxy()
            .retry(reqwest::retry::never())
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_idle_timeout(Duration::from_secs(30));
        // Loading the system's certificates takes longer than the rest of an edge's start, so only HTTPS does it.
        let (builder, base) = match endpoint {
            Endpoint::Http(url) if url.scheme() == "https" => (builder, url.clone()),
            Endpoint::Http(url) => (builder.tls_certs_only([]), url.clone()),
            Endpoint::Unix(path) => {
                (builder.tls_certs_only([]).unix_socket(path.as_path()), "http://localhost".parse()?)
            }
        };
        let http = builder.build().with_context(|| format!("cannot set up a client for {endpoint}"))?;
        Ok(Self { http, base, endpoint: endpoint.clone() })
    }

    /// `target` is a percent-encoded path and an optional query.
    pub fn request(&self, method: Method, target: &str) -> RequestBuilder {
        let (path, query) = target.split_once('?').map_or((target, None), |(path, query)| (path, Some(query)));
        let mut url = self.base.clone();
        url.set_path(path);
        url.set_query(query);
        self.http.request(method, url)
    }
}

/// Why a request got no response.
pub fn describe_failure(error: reqwest::Error) -> String {
    let cause = anyhow::Error::new(error).root_cause().to_string();
    if cause.contains("UnknownIssuer") { format!("{cause}; name a private CA's root in SSL_CERT_FILE") } else { cause }
}

/// A client for a third-party service that the operator has configured. It uses proxy settings and follows redirects.
pub fn external_client(url: &Url, timeout: Duration) -> reqwest::Result<reqwest::Client> {
    let builder = reqwest::Client::builder().timeout(timeout).user_agent(concat!("carom/", env!("CARGO_PKG_VERSION")));
    // Send no `Referer` after a redirect, because the first URL may contain a key.
    builder.referer(false).https_only(url.scheme() == "https").build()
}

/// Reads a `Retry-After` header, which has seconds or a date.
pub fn retry_after(headers: &HeaderMap, max: Duration) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?;
    let wait = match text.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).unwrap_or_default(),
    };
    Some(wait.min(max))
}

/// Returns a 2xx response as it is, and turns any other into the `Problem` in its body.
pub async fn expect_success(response: Response) -> Result<Response, Problem> {
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let unexplained = |_| Problem::new(status.as_u16(), format!("the server answered {status}; is it Carom's API?"));
    let retry_after_seconds = response.headers().get(RETRY_AFTER).and_then(|wait| wait.to_str().ok()?.parse().ok());
    Err(Problem { retry_after_seconds, ..response.json().await.unwrap_or_else(unexplained) })
}

/// Whether the error is the server's refusal with this status.
pub fn has_status(error: &anyhow::Error, status: u16) -> bool {
    error.downcast_ref::<Problem>().is_some_and(|problem| problem.status == status)
}

/// Sends requests to `/api/v1` with one API key.
#[derive(Clone)]
pub struct ApiClient {
    server: Server,
    key: Option<Secret>,
}

impl ApiClient {
    pub fn new(endpoint: &Endpoint, key: Option<Secret>) -> anyhow::Result<Self> {
        let is_sendable = |key: &Secret| key.reveal().bytes().all(|byte| byte.is_ascii_graphic());
        anyhow::ensure!(
            key.as_ref().is_none_or(is_sendable),
            "the key contains spaces, control characters or non-ASCII characters; copy it again"
        );
        Ok(Self { server: Server::new(endpoint)?, key })
    }

    pub async fn login_link(&self) -> anyhow::Result<crate::wire::api::LoginLink> {
        self.call(self.request(Method::POST, "login-links")).await
    }

    /// `path` follows `/api/v1/`.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.server.request(method, &format!("/api/v1/{path}")).timeout(REQUEST_TIMEOUT);
        match &self.key {
            Some(key) => request.bearer_auth(key.reveal()),
            None => request,
        }
    }

    /// Sends a request. If the server refuses it, the error is a `Problem`.
    pub async fn send(&self, request: RequestBuilder) -> anyhow::Result<Response> {
        let response = request.send().await.map_err(|error| {
            let cause = describe_failure(error);
            let hint = if cause.contains("certificate") { "" } else { "; is it running?" };
            anyhow::anyhow!("cannot reach Carom at {} ({cause}){hint}", self.server.endpoint)
        })?;
        Ok(expect_success(response).await?)
    }

    pub async fn fetch<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: &impl Serialize,
    ) -> anyhow::Result<T> {
        self.call(self.request(method, path).json(body)).await
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        self.call(self.request(Method::GET, path)).await
    }

    pub async fn delete(&self, path: &str) -> anyhow::Result<()> {
        self.send(self.request(Method::DELETE, path)).await.map(drop)
    }

    pub async fn call<T: DeserializeOwned>(&self, request: RequestBuilder) -> anyhow::Result<T> {
        let response = self.send(request).await?;
        response
            .json()
            .await
            .with_context(|| format!("cannot read the response from {}; is it Carom's API?", self.server.endpoint))
    }
}
