//! Finding out who sent a request.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::extract::ConnectInfo;
use axum::http::header::{AUTHORIZATION, COOKIE};
use axum::http::request::Parts;
use tokio::sync::Semaphore;

use crate::admission::{Admission, CallerId, Permit, Work, bearer_token, session_cookie};
use crate::wire::Problem;
use crate::writer::model::ActiveKey;
use crate::writer::service::Services;
use crate::writer::service::auth::{Caller, Identity, RequestOrigin, missing_key};

/// Addresses that keep failing to sign in cost Postgres at most two lookups in this time, all together.
const THROTTLED_LOOKUP_DELAY: Duration = Duration::from_millis(40);

/// Marks a request whose key has been refused already, so that the key is not looked up and counted as a failure twice.
#[derive(Clone)]
pub(super) struct RefusedKey(pub Problem);

/// Looks up credentials, and limits the load that made-up ones can put on the database.
pub struct Authenticator {
    services: Arc<Services>,
    admission: Arc<Admission>,
    /// Limits how many keys are looked up at once for addresses that keep failing to sign in.
    throttled_lookups: Semaphore,
}

impl Authenticator {
    pub fn new(services: Arc<Services>, admission: Arc<Admission>) -> Self {
        Self { services, admission, throttled_lookups: Semaphore::new(2) }
    }

    /// Bounds the database connections that one address can take with credentials that may be made up.
    pub(super) async fn admit_lookup(&self, address: IpAddr) -> Result<Permit, Problem> {
        let permit = self.admission.admit(CallerId::unverified(address), Work::Other { body_bytes: 0 }).await;
        permit.map_err(|full| Problem::new(full.status, full.detail))
    }

    /// A valid key works even from an address with many failures. Otherwise a stranger behind the same proxy could lock
    /// its holder out.
    pub(super) async fn look_up(&self, key: &str, address: IpAddr) -> Result<Option<ActiveKey>, Problem> {
        if self.services.keys.is_cached(key) {
            return Ok(self.services.keys.look_up(key).await?);
        }
        if !self.services.limits.has_failed_too_often(address) {
            let _permit = self.admit_lookup(address).await?;
            return Ok(self.services.keys.look_up(key).await?);
        }
        // Refuse rather than wait. Waiting guesses would fill their address's queue on the edge, and so delay the first
        // request with a valid key.
        let Ok(_permit) = self.throttled_lookups.try_acquire() else {
            return Err(Problem::new(
                429,
                "there have been too many failed sign-ins from this address; try again shortly",
            ));
        };
        tokio::time::sleep(THROTTLED_LOOKUP_DELAY).await;
        Ok(self.services.keys.look_up(key).await?)
    }

    pub async fn identify(&self, parts: &Parts, key: Option<&str>) -> Result<Caller, Problem> {
        let origin = origin(parts);
        let Some(key) = key else { return Ok(Caller { identity: Identity::Anonymous, origin }) };
        if let Some(RefusedKey(problem)) = parts.extensions.get() {
            return Err(problem.clone());
        }
        let identity = match self.services.tokens.verify(key) {
            Some(token) => Some(Identity::Token(token)),
            None => self.look_up(key, origin.address).await?.map(Identity::Key),
        };
        let Some(identity) = identity else {
            self.services.limits.charge_failure(origin.address).await?;
            return Err(Problem::new(401, "the key is unknown or has been revoked, or it has expired"));
        };
        Ok(Caller { identity, origin })
    }
}

/// The key in the `Authorization` header, or `None` if there is no such header.
pub fn bearer(parts: &Parts) -> Result<Option<&str>, Problem> {
    let Some(given) = parts.headers.get(AUTHORIZATION) else { return Ok(None) };
    let key = given.to_str().ok().and_then(bearer_token).ok_or_else(missing_key)?;
    Ok(Some(key))
}

/// The secret in the console's session cookie.
pub fn session(parts: &Parts) -> Option<&str> {
    let mut cookies = parts.headers.get_all(COOKIE).iter().filter_map(|header| header.to_str().ok());
    cookies.find_map(session_cookie)
}

/// A Unix socket's peer is this machine.
pub fn peer(parts: &Parts) -> IpAddr {
    parts
        .extensions
        .get::<ConnectInfo<SocketAddr>>()
        .map_or(Ipv4Addr::LOCALHOST.into(), |peer| peer.ip().to_canonical())
}

pub fn origin(parts: &Parts) -> RequestOrigin {
    parts.extensions.get().cloned().unwrap_or(RequestOrigin { address: peer(parts), request_host: None })
}
