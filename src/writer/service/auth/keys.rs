//! Creating, revoking and looking up API keys.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use lru::LruCache;
use rand::distr::{Alphanumeric, SampleString};
use sha2::{Digest, Sha256};

use crate::config::Secret;
use crate::link::time::Time;
use crate::link::{Host, labels, quoted};
use crate::wire::api::{Key, NewKey, Role};
use crate::writer::error::{ErrorKind, ServiceError};
use crate::writer::model::{ActiveKey, Actor, Grant, KeyId, OwnerId};
use crate::writer::store::{KeyIdentity, Revocation, Store, StoreError};

/// How long a writer caches a key, and so how long a revoked key may still work.
const CACHE_TTL: Duration = Duration::from_secs(1);
const CACHED_KEYS_MAX: NonZeroUsize = NonZeroUsize::new(10_000).unwrap();
const OWNER_BYTES_MAX: usize = 100;
const NAME_BYTES_MAX: usize = 100;
/// A key's use is recorded only if its last recorded use is older than this.
const USE_INTERVAL_MS: i64 = 60_000;
const SECRET_START: &str = "carom_";
const RANDOM_CHARS: usize = 40;
/// How many of a secret's random characters are stored, to tell keys apart. The rest still have 214 bits.
const SHOWN_CHARS: usize = 4;

/// A new secret. It has 238 random bits, so a fast hash is enough to store it safely.
pub fn generate() -> Secret {
    format!("{SECRET_START}{}", Alphanumeric.sample_string(&mut rand::rng(), RANDOM_CHARS)).as_str().into()
}

/// `None` for a secret of another form, which may be too short to show any of.
fn prefix_of(secret: &str) -> Option<&str> {
    let is_ours = secret.strip_prefix(SECRET_START).is_some_and(|random| random.len() >= RANDOM_CHARS);
    secret.get(..SECRET_START.len() + SHOWN_CHARS).filter(|_| is_ours)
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
    let grant = Grant { role, owner, rate: None, quota: None, domains: None, expires_at: None };
    let identity = KeyIdentity { sha256: &hash(key.reveal()), prefix: prefix_of(key.reveal()), name: None };
    store.add_key(Actor::Command, identity, &grant).await.map(drop)
}

pub fn owner_name(given: &str) -> Result<String, ServiceError> {
    let name = labels::line(given, OWNER_BYTES_MAX).map_err(|cause| ServiceError::field("owner", cause))?;
    name.filter(|name| name != "*").ok_or_else(|| ServiceError::field("owner", "give a name"))
}

pub async fn create(store: &Store, actor: Actor, new: NewKey) -> Result<Key, ServiceError> {
    create_with_secret(store, actor, new, &generate()).await
}

async fn create_with_secret(store: &Store, actor: Actor, new: NewKey, key: &Secret) -> Result<Key, ServiceError> {
    let NewKey { role, name, expires_at, owner, rate, quota, domains } = new;
    let name =
        labels::line(&name.unwrap_or_default(), NAME_BYTES_MAX).map_err(|cause| ServiceError::field("name", cause))?;
    if expires_at.is_some_and(|time| time <= Time::now()) {
        return Err(ServiceError::field("expires_at", "the time is in the past"));
    }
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
    let mut domains: Option<Vec<_>> = domains.map(|names| names.iter().map(find).collect()).transpose()?;
    if let Some(domains) = &mut domains {
        domains.sort_unstable();
        domains.dedup();
    }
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
    let identity = KeyIdentity { sha256: &hash(key.reveal()), prefix: prefix_of(key.reveal()), name: name.as_deref() };
    let id = store.add_key(actor, identity, &Grant { role, owner, rate, quota, domains, expires_at }).await?;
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
    /// The keys whose use is due to be recorded, with their prefixes where those are known.
    unrecorded_uses: Mutex<HashMap<KeyId, Option<String>>>,
}

struct CachedKey {
    key: ActiveKey,
    read_at: Instant,
}

impl KeyService {
    pub fn new(store: Store) -> Self {
        Self { store, cache: Mutex::new(LruCache::new(CACHED_KEYS_MAX)), unrecorded_uses: Mutex::default() }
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

    /// Call this with a key that has just been read from the database.
    pub(super) fn note_use(&self, key: &ActiveKey, secret: Option<&str>) {
        if key.last_used_at.is_some_and(|time| Time::now().unix_ms() - time.unix_ms() < USE_INTERVAL_MS) {
            return;
        }
        let mut uses = self.unrecorded_uses.lock().expect("no thread panics");
        if uses.len() < CACHED_KEYS_MAX.get() {
            let prefix = uses.entry(key.id).or_default();
            *prefix = secret.and_then(prefix_of).map(Into::into).or(prefix.take());
        }
    }

    /// Stores the uses that have been noted. No request waits for that.
    pub async fn record_uses(&self) -> Result<(), StoreError> {
        let uses = Vec::from_iter(self.unrecorded_uses.lock().expect("no thread panics").drain());
        if uses.is_empty() { Ok(()) } else { self.store.record_key_uses(&uses).await }
    }

    /// `None` if the key is unknown, has expired or has been revoked.
    pub async fn look_up(&self, secret: &str) -> Result<Option<ActiveKey>, ServiceError> {
        let (hash, now) = (hash(secret), Instant::now());
        if let Some(cached) = self.cache.lock().expect("no thread panics").get(&hash)
            && now < cached.read_at + CACHE_TTL
            && cached.key.grant.expires_at.is_none_or(|time| Time::now() < time)
        {
            return Ok(Some(cached.key.clone()));
        }

        let found = self.store.active_key(&hash).await?.inspect(|key| self.note_use(key, Some(secret)));
        let mut cache = self.cache.lock().expect("no thread panics");
        match &found {
            Some(key) => cache.put(hash, CachedKey { key: key.clone(), read_at: now }),
            None => cache.pop(&hash),
        };
        Ok(found)
    }
}
