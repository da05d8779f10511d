//! API keys: making them, and finding out whose one is.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rand::distr::{Alphanumeric, SampleString};
use sha2::{Digest, Sha256};

use super::store::{KeyHolder, Store, StoreError};
use crate::config::Secret;
use crate::protocol::Problem;
use crate::protocol::api::{CreatedKey, NewKey, Role};

/// How long a writer believes what it last read about a key, and so how long a revoked one may still work.
const CACHE_TIME: Duration = Duration::from_secs(2);
const CACHED_KEYS_MAX: usize = 10_000;

/// 238 random bits, so a fast hash is enough to store it.
pub fn generate() -> Secret {
    format!("carom_{}", Alphanumeric.sample_string(&mut rand::rng(), 40)).as_str().into()
}

fn hash(key: &str) -> [u8; 32] {
    Sha256::digest(key).into()
}

/// Stores `key` for the owner that is named after its role, unless the database already knows it.
pub async fn register(store: &Store, key: &Secret, role: Role) -> Result<(), StoreError> {
    store.add_key(&hash(key.reveal()), role, role.as_str()).await.map(drop)
}

pub async fn create(store: &Store, NewKey { role, owner }: NewKey) -> Result<CreatedKey, Problem> {
    let owner = owner.unwrap_or_else(|| role.as_str().into());
    if owner.trim() != owner || !(1..=100).contains(&owner.len()) || owner.contains(char::is_control) {
        return Err(Problem::field(
            "owner",
            "give a name of 1 to 100 bytes, without control characters or outer spaces",
        ));
    }
    let key = generate();
    let id = store.add_key(&hash(key.reveal()), role, &owner).await?.expect("a new key is unique");
    Ok(CreatedKey { id, role, owner, key: key.reveal().into() })
}

pub(super) struct Keys {
    store: Store,
    cache: Mutex<HashMap<[u8; 32], (KeyHolder, Instant)>>,
}

impl Keys {
    pub fn new(store: Store) -> Self {
        Self { store, cache: Mutex::default() }
    }

    pub async fn holder_of(&self, key: &str) -> Result<Option<KeyHolder>, StoreError> {
        let (hash, now) = (hash(key), Instant::now());
        if let Some((holder, _)) =
            self.cache.lock().expect("no thread panics").get(&hash).filter(|(_, read)| now < *read + CACHE_TIME)
        {
            return Ok(Some(holder.clone()));
        }
        let holder = self.store.key_holder(&hash).await?;
        if let Some(holder) = &holder {
            let mut cache = self.cache.lock().expect("no thread panics");
            if cache.len() >= CACHED_KEYS_MAX {
                cache.clear();
            }
            cache.insert(hash, (holder.clone(), now));
        }
        Ok(holder)
    }
}
