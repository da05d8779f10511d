//! The rate limits on keys and on client addresses. Each holds for all of the installation's writers together.

use std::hash::Hasher;
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::sync::Arc;

use prometheus_client::metrics::gauge::Gauge;
use sha2::{Digest, Sha256};
use siphasher::sip::SipHasher13;

use super::buckets::{BucketKey, Charge, Limit, Verdict};
use super::caller::Caller;
use super::shared_buckets::SharedBuckets;
use crate::admission::network;
use crate::config::WriterSettings;
use crate::writer::error::{ErrorKind, ServiceError};
use crate::writer::model::{ActiveKey, LinkId, Maker, Reporter};
use crate::writer::store::{Store, StoreError};

/// The limit for an address without a key, on top of the links that `--anonymous-rate` lets it create or edit. A link's
/// page in the console takes two requests.
const ANONYMOUS_REQUESTS_PER_MINUTE: NonZeroU32 = NonZeroU32::new(600).unwrap();

const REPORTS_PER_MINUTE: NonZeroU32 = NonZeroU32::new(5).unwrap();

/// Who sends a report: an IPv4 address, or an IPv6 /48, since one customer can get that many networks for free.
fn reporter_bytes(address: IpAddr) -> [u8; 16] {
    let mut bytes = address_bytes(address);
    if address.to_canonical().is_ipv6() {
        bytes[6..].fill(0);
    }
    bytes
}

/// An IPv6 /64 counts as one address.
fn address_bytes(address: IpAddr) -> [u8; 16] {
    match network(address) {
        IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
        IpAddr::V6(address) => address.octets(),
    }
}

/// The limits on wrong passwords, each with its subject and its rate a minute. An attempt that one refuses is not charged
/// to the later ones, so one address can use only a tenth of a link's attempts.
fn password_buckets((domain, code): &LinkId, address: IpAddr) -> [(Limit, Vec<u8>, NonZeroU32); 3] {
    let (link, address) = ([&domain.0.to_le_bytes(), code.as_str().as_bytes()].concat(), address_bytes(address));
    let rate = |per_minute| NonZeroU32::new(per_minute).expect("it is not 0");
    [
        (Limit::PasswordsForLinkFromAddress, [&address[..], &link].concat(), rate(10)),
        (Limit::PasswordsFromAddress, address.to_vec(), rate(30)),
        (Limit::PasswordsForLink, link, rate(100)),
    ]
}

pub struct RateLimits {
    user_rate: NonZeroU32,
    anonymous_rate: NonZeroU32,
    failure_rate: NonZeroU32,
    store: Store,
    /// Makes the ids of buckets, so that the database holds no address and no caller can choose a bucket.
    hasher: SipHasher13,
    buckets: Arc<SharedBuckets>,
}

impl RateLimits {
    /// `secret` must be the same on every writer.
    pub async fn start(store: Store, settings: &WriterSettings, secret: &[u8], writers_metric: Gauge) -> Self {
        let key = Sha256::new_with_prefix("rate limits").chain_update(secret).finalize();
        Self {
            user_rate: settings.user_rate,
            anonymous_rate: settings.anonymous_rate,
            failure_rate: settings.failed_sign_in_rate,
            hasher: SipHasher13::new_with_key(key[..16].try_into().expect("a digest has 32 bytes")),
            buckets: SharedBuckets::start(store.clone(), writers_metric).await,
            store,
        }
    }

    /// How many links a minute the caller's key may create or edit. `None` for an admin, who has no limit.
    pub fn link_rate(&self, caller: &Caller) -> Option<NonZeroU32> {
        caller.key().filter(|_| !caller.is_admin()).map(|key| self.rate_of(key))
    }

    fn rate_of(&self, key: &ActiveKey) -> NonZeroU32 {
        key.grant.rate.and_then(NonZeroU32::new).unwrap_or(self.user_rate)
    }

    /// Charges for links that are created or edited.
    pub async fn charge_links(&self, caller: &Caller, links: usize) -> Result<(), ServiceError> {
        let Some(links) = NonZeroU32::new(links as u32).filter(|_| !caller.is_admin()) else { return Ok(()) };
        match caller.key() {
            Some(key) => self.charge(Limit::KeyLinks, &key.id.0.to_be_bytes(), self.rate_of(key), links, "links").await,
            None => {
                let address = address_bytes(caller.origin.address);
                self.charge(Limit::AnonymousLinks, &address, self.anonymous_rate, links, "links").await
            }
        }
    }

    /// Charges for any request without a key, whether or not it has a manage token.
    pub async fn charge_anonymous_request(&self, address: IpAddr) -> Result<(), ServiceError> {
        let rate = ANONYMOUS_REQUESTS_PER_MINUTE.saturating_add(self.anonymous_rate.get());
        let address = address_bytes(address);
        self.charge(Limit::AnonymousRequests, &address, rate, NonZeroU32::MIN, "calls without a key").await
    }

    pub async fn charge_failure(&self, address: IpAddr) -> Result<(), ServiceError> {
        let address = address_bytes(address);
        self.charge(Limit::FailedSignIns, &address, self.failure_rate, NonZeroU32::MIN, "failed sign-ins").await
    }

    pub fn has_failed_too_often(&self, address: IpAddr) -> bool {
        self.buckets.is_refusing(self.bucket(Limit::FailedSignIns, &address_bytes(address)))
    }

    /// Charges for an attempt at a link's password.
    pub async fn charge_password_attempt(&self, link: &LinkId, address: IpAddr) -> Result<(), ServiceError> {
        for (limit, subject, per_minute) in password_buckets(link, address) {
            self.charge(limit, &subject, per_minute, NonZeroU32::MIN, "wrong passwords").await?;
        }
        Ok(())
    }

    /// For an attempt whose password was right.
    pub fn refund_password_attempt(&self, link: &LinkId, address: IpAddr) {
        for (limit, subject, per_minute) in password_buckets(link, address) {
            self.refund(limit, &subject, per_minute);
        }
    }

    /// Charges for a report of abuse.
    pub async fn charge_report(&self, address: IpAddr) -> Result<(), ServiceError> {
        self.charge(Limit::AbuseReports, &reporter_bytes(address), REPORTS_PER_MINUTE, NonZeroU32::MIN, "reports").await
    }

    /// The maker of the caller's new links: its key, or the network that its limit on links applies to.
    pub fn maker_of(&self, caller: &Caller) -> Maker {
        match caller.key() {
            Some(key) => Maker::of_key(key.id),
            None => Maker::of_network_hash(self.hash(b"maker", &address_bytes(caller.origin.address))),
        }
    }

    /// It differs for each link, so it does not say what else the address has reported.
    pub fn reporter_of(&self, (domain, code): &LinkId, address: IpAddr) -> Reporter {
        let subject = [&reporter_bytes(address)[..], &domain.0.to_le_bytes(), code.as_str().as_bytes()].concat();
        Reporter::of_network_hash(self.hash(b"reporter", &subject), address.to_canonical().is_ipv6())
    }

    /// Returns whether more may be waiting.
    pub async fn delete_full_buckets(&self) -> Result<bool, StoreError> {
        self.store.delete_full_buckets().await
    }

    /// Takes `count` tokens from the bucket of `subject`, which holds a minute's tokens. `what` names them in the error.
    async fn charge(
        &self,
        limit: Limit,
        subject: &[u8],
        per_minute: NonZeroU32,
        count: NonZeroU32,
        what: &str,
    ) -> Result<(), ServiceError> {
        let charge = Charge::new(self.bucket(limit, subject), per_minute, count);
        let Verdict::Refused { wait } = self.buckets.take(charge).await else { return Ok(()) };

        let (seconds, advice) = if count > per_minute {
            (60, "send no more than that in one request")
        } else {
            (wait.as_secs(), "wait as long as Retry-After says")
        };
        let kind = ErrorKind::RateLimited { retry_after_seconds: seconds + 1 };
        Err(ServiceError::new(kind, format!("the limit is {per_minute} {what} a minute; {advice}")))
    }

    /// Gives back one token that `charge` took with the same arguments.
    fn refund(&self, limit: Limit, subject: &[u8], per_minute: NonZeroU32) {
        self.buckets.refund(Charge::new(self.bucket(limit, subject), per_minute, NonZeroU32::MIN));
    }

    fn bucket(&self, limit: Limit, subject: &[u8]) -> BucketKey {
        BucketKey { limit, id: self.hash(&[limit as u8], subject) }
    }

    fn hash(&self, purpose: &[u8], subject: &[u8]) -> i64 {
        let mut hasher = self.hasher;
        hasher.write(purpose);
        hasher.write(subject);
        hasher.finish() as i64
    }
}
