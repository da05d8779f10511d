//! Creating, revoking and looking up API keys.

use std::num::NonZeroUsize;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use lru::LruCache;
use rand::distr::{Alphanumeric, SampleString};
use sha2::{Digest, Sha256};

use crate::config::Secret;
use crate::link::{Host, labels, quoted};
use crate::wire::api::{Key, NewKey, Role};
use crate::writer::error::{ErrorKind, ServiceError};
use crate::writer::model::{ActiveKey, Actor, Grant, KeyId, OwnerId};
use crate::writer::store::{Revocation, Store, StoreError};

/// How long a writer caches a key, and so how long a revoked key may still work.
const CACHE_TTL: Duration = Duration::from_secs(1);
const CACHED_KEYS_MAX: NonZeroUsize = NonZeroUsize::new(10_000).unwrap();
const OWNER_BYTES_MAX: usize = 100;

/// A new secret. It has 238 random bits, so a fast hash is enough to store it safely.
pub fn generate() -> Secret {
    format!("carom_{}", Alphanumeric.sample_string(&mut rand::rng(), 40)).as_str().into()
}

pub(super) fn hash(key: &str) -> [u8; 32] {
    Sha256::digest(key).into()
}

/// `None` if the database does not know the key.
pub async fn is_revoked(store: &Store, key: &Secret) -> Result<Option<bool>, StoreError> {
    store.is_revoked(&hash(key.reveal())).await
}

/// Stores `key` for the owner that is named after its role, unless the database already knows it.
pub async fn register(store: &Store, key: &Secret, role: Role) -> Result<(), StoreError> {
    let owner = store.ensure_owner(&role.to_string()).await?;
    store
        .add_key(Actor::Command, &hash(key.reveal()), &Grant { role, owner, rate: None, quota: None, domains: None })
        .await
        .map(drop)
}

pub fn owner_name(given: &str) -> Result<String, ServiceError> {
    let name = labels::line(given, OWNER_BYTES_MAX).map_err(|cause| ServiceError::field("owner", cause))?;
    name.filter(|name| name != "*").ok_or_else(|| ServiceError::field("owner", "give a name"))
}

pub async fn create(store: &Store, actor: Actor, new: NewKey) -> Result<Key, ServiceError> {
    create_with_secret(store, actor, new, &generate()).await
}

async fn create_with_secret(store: &Store, actor: Actor, new: NewKey, key: &Secret) -> Result<Key, ServiceError> {
    let NewKey { role, owner, rate, quota, domains } = new;
    if role != Role::User && (rate.is_some() || quota.is_some() || domains.is_some()) {
        return Err(ServiceError::field("role", "only a user key has a rate, a quota or a list of domains"));
    }
    if rate.is_some_and(|rate| rate == 0 || rate > i32::MAX as u32) {
        return Err(ServiceError::field("rate", "the rate must be from 1 to 2147483647 links a minute"));
    }
    if domains.as_ref().is_some_and(Vec::is_empty) {
        return Err(ServiceError::field(
            "domains",
            "name at least one domain, or leave the field out to allow all domains",
        ));
    }
    let known = store.domain_ids().await?;
    let find = |name: &String| {
        name.parse::<Host>().ok().and_then(|host| known.get(host.as_str()).copied()).ok_or_else(|| {
            ServiceError::field("domains", format!("{} is neither `default` nor a registered domain", quoted(name)))
        })
    };
    let domains = domains.map(|names| names.iter().map(find).collect()).transpose()?;
    let owner = match (owner, role) {
        (Some(name), _) => owner_name(&name)?,
        // Users who were given no name must not end up sharing their links.
        (None, Role::User) => format!("user-{}", Alphanumeric.sample_string(&mut rand::rng(), 10).to_lowercase()),
        (None, _) => role.to_string(),
    };
    let owner = store.ensure_owner(&owner).await?;
    if owner == OwnerId::ANONYMOUS {
        return Err(ServiceError::field("owner", "that name is for links that were made without a key"));
    }
    let id = store.add_key(actor, &hash(key.reveal()), &Grant { role, owner, rate, quota, domains }).await?;
    let id =
        id.ok_or_else(|| ServiceError::conflict("that key was made before, and has been revoked; make another"))?;
    Ok(Key { key: Some(key.reveal().into()), ..store.keys(Some(id)).await?.remove(0) })
}

pub async fn revoke(store: &Store, actor: Actor, id: i64) -> Result<(), ServiceError> {
    match store.revoke_key(actor, KeyId(id)).await? {
        Revocation::Done => Ok(()),
        Revocation::UnknownKey => Err(ServiceError::not_found(format!("there is no key with the id {id}"))),
        Revocation::LastAdminKey => Err(ServiceError::conflict(
            "this is the only admin key, so revoking it would lock every admin out; \
             first make another with `carom keys create --role admin`",
        )),
    }
}

/// Manages keys, and looks them up through a short-lived cache.
pub struct KeyService {
    store: Store,
    cache: Mutex<LruCache<[u8; 32], CachedKey>>,
}

struct CachedKey {
    key: ActiveKey,
    read_at: Instant,
}

impl KeyService {
    pub fn new(store: Store) -> Self {
        Self { store, cache: Mutex::new(LruCache::new(CACHED_KEYS_MAX)) }
    }

    pub async fn list(&self) -> Result<Vec<Key>, ServiceError> {
        Ok(self.store.keys(None).await?)
    }

    pub async fn create(&self, actor: Actor, new: NewKey) -> Result<Key, ServiceError> {
        create(&self.store, actor, new).await
    }

    /// Creates a key with this secret, unless one is active already. Two requests that race make one key, and both
    /// succeed.
    pub async fn create_once(&self, actor: Actor, new: NewKey, secret: &Secret) -> Result<(), ServiceError> {
        let is_active = async || self.store.active_key(&hash(secret.reveal())).await.map(|key| key.is_some());
        if is_active().await? {
            return Ok(());
        }

        match create_with_secret(&self.store, actor, new, secret).await {
            Err(error) if error.kind == ErrorKind::Unavailable || !is_active().await? => Err(error),
            _ => Ok(()),
        }
    }

    /// `id` is the key's number as the caller wrote it.
    pub async fn revoke(&self, actor: Actor, id: &str) -> Result<(), ServiceError> {
        let id = id.parse().map_err(|_| ServiceError::field("id", "give the number from the list of keys"))?;
        revoke(&self.store, actor, id).await?;
        self.clear_cache();
        Ok(())
    }

    /// Whether the key was valid when this writer last looked it up.
    pub fn is_cached(&self, secret: &str) -> bool {
        self.cache.lock().expect("no thread panics").contains(&hash(secret))
    }

    pub fn clear_cache(&self) {
        self.cache.lock().expect("no thread panics").clear();
    }

    /// `None` if the key is unknown or revoked.
    pub async fn look_up(&self, secret: &str) -> Result<Option<ActiveKey>, ServiceError> {
        let (hash, now) = (hash(secret), Instant::now());
        if let Some(cached) = self.cache.lock().expect("no thread panics").get(&hash)
            && now < cached.read_at + CACHE_TTL
        {
            return Ok(Some(cached.key.clone()));
        }

        let found = self.store.active_key(&hash).await?;
        let mut cache = self.cache.lock().expect("no thread panics");
        match &found {
            Some(key) => cache.put(hash, CachedKey { key: key.clone(), read_at: now }),
            None => cache.pop(&hash),
        };
        Ok(found)
    }
}
