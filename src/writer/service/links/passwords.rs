//! Hashing passwords off the request threads, a few at a time, with callers taking turns.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;

use super::idempotency::IdempotencyKey;
use crate::admission::{Admission, CallerId, Concurrency, Permit, Work};
use crate::link::{PasswordHash, check_password};
use crate::wire::api::{NewLink, REQUEST_PASSWORDS_MAX};
use crate::writer::error::{ErrorKind, ServiceError};
use crate::writer::service::auth::Caller;

/// A hash takes 19 MiB, or up to 64 MiB if it was imported.
const THREADS_MAX: usize = 4;
const QUEUE_TIMEOUT: Duration = Duration::from_secs(5);

/// A writer has one pool for setting passwords and one for checking them, so that neither can starve the other.
pub struct HashPool {
    callers: Admission,
    threads: Arc<Semaphore>,
}

impl Default for HashPool {
    fn default() -> Self {
        let one = Concurrency { small_creates: 0, others: 1 };
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self { callers: Admission::new(one, one), threads: Arc::new(Semaphore::new((cores / 2).clamp(1, THREADS_MAX))) }
    }
}

impl HashPool {
    /// Waits for the caller's earlier hashes, so that each caller has only one in the pool's queue.
    pub async fn wait_for_turn(&self, caller: CallerId) -> Result<Permit, ServiceError> {
        let permit = self.callers.admit(caller, Work::Other { body_bytes: 0 }).await;
        permit.map_err(|full| ServiceError::new(ErrorKind::RateLimited { retry_after_seconds: 1 }, full.detail))
    }

    /// The work keeps its permits until it ends, even if the request that wanted it is dropped.
    pub async fn run<T: Send + 'static>(
        &self,
        turn: Permit,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, ServiceError> {
        let busy = || ServiceError::unavailable("too many passwords are waiting to be hashed; try again shortly");
        let thread = tokio::time::timeout(QUEUE_TIMEOUT, self.threads.clone().acquire_owned()).await;
        let permits = (turn, thread.map_err(|_| busy())?);

        let working = tokio::task::spawn_blocking(move || {
            let _permits = permits;
            work()
        });
        working.await.map_err(|_| busy())
    }

    async fn compute(&self, caller: &Caller, secret: String, salt: [u8; 16]) -> Result<PasswordHash, ServiceError> {
        let id = caller.key().map_or(CallerId::anonymous(caller.origin.address), |key| CallerId::Key(key.id.0));
        self.run(self.wait_for_turn(id).await?, move || PasswordHash::compute(&secret, salt)).await
    }

    /// Checks and hashes a password that is being set.
    pub async fn hash(&self, caller: &Caller, password: String, salt: [u8; 16]) -> Result<PasswordHash, ServiceError> {
        check_password(&password).map_err(|cause| ServiceError::field("password", cause))?;
        self.compute(caller, password, salt).await
    }

    /// Replaces each link's password with its hash. Links of one request that have the same password share one hash.
    pub async fn hash_all(
        &self,
        caller: &Caller,
        links: &mut [Result<NewLink, ServiceError>],
    ) -> Result<(), ServiceError> {
        let distinct: HashSet<&str> = links.iter().flatten().filter_map(|new| new.password.as_deref()).collect();
        if distinct.len() > REQUEST_PASSWORDS_MAX {
            let why =
                format!("a request may have at most {REQUEST_PASSWORDS_MAX} different passwords; send fewer links");
            return Err(ServiceError::field("password", why));
        }

        let mut hashes: HashMap<String, PasswordHash> = HashMap::new();
        for link in links {
            let Ok(new) = link else { continue };
            let Some(password) = new.password.take() else { continue };
            if let Some(hash) = hashes.get(&password) {
                new.password_hash = Some(hash.clone());
                continue;
            }

            match self.hash(caller, password.clone(), rand::random()).await {
                Ok(hash) => {
                    new.password_hash = Some(hash.clone());
                    hashes.insert(password, hash);
                }
                Err(error) if error.kind == ErrorKind::InvalidField("password") => *link = Err(error),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// For a request that has a password. Its digest is stored for a day, and a fast one would let whoever reads the
    /// database guess the password far sooner than its hash does.
    pub async fn slow_digest(&self, caller: &Caller, key: &mut IdempotencyKey) -> Result<(), ServiceError> {
        let salt = *key.id.first_chunk().expect("an id has 32 bytes");
        let hash = self.compute(caller, hex::encode(key.request_sha256), salt).await?;
        key.request_sha256 = Sha256::digest(hash.as_str()).into();
        Ok(())
    }
}
