//! Session tickets, with which a client resumes on any core of any edge.
//!
//! A ticket is a key's name, a nonce and the session under AES-256-GCM-SIV. That cipher stays safe if a random nonce
//! repeats, as it might among the billions of tickets that a fleet issues under one key.

use std::sync::Arc;

use arc_swap::ArcSwap;
use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use rustls::server::ProducesTickets;
use sha2::{Digest, Sha256};

use crate::link::time::{HOUR_MS, Time};

/// Each period has a new key.
const PERIOD_MS: i64 = 6 * HOUR_MS;
/// A key is kept for this many periods after its own, which is how long its last ticket is valid.
const LIFETIME_PERIODS: i64 = 2;
const NAME_BYTES: usize = 8;

/// The secret of one period's key.
#[derive(Clone, PartialEq, Eq)]
pub struct TicketSecret {
    pub period: i64,
    pub bytes: [u8; 32],
}

impl TicketSecret {
    pub fn generate(period: i64) -> Self {
        Self { period, bytes: rand::random() }
    }

    pub fn period_at(time: Time) -> i64 {
        time.unix_ms() / PERIOD_MS
    }

    /// The periods whose secrets a server should have at `time`. The next one is among them, so that every edge has it
    /// before any edge uses it.
    pub fn periods_in_use(time: Time) -> std::ops::RangeInclusive<i64> {
        let period = Self::period_at(time);
        period - LIFETIME_PERIODS..=period + 1
    }
}

#[derive(Debug)]
struct Key {
    name: [u8; NAME_BYTES],
    period: i64,
    /// Whether the installation's other edges have it too.
    is_shared: bool,
    cipher: LessSafeKey,
}

impl Key {
    fn new(secret: &TicketSecret, is_shared: bool) -> Arc<Self> {
        let name = *Sha256::digest(secret.bytes).first_chunk().expect("a hash is longer than a name");
        let cipher = UnboundKey::new(&AES_256_GCM_SIV, &secret.bytes).expect("the secret has the key's length");
        Arc::new(Self { name, period: secret.period, is_shared, cipher: LessSafeKey::new(cipher) })
    }
}

/// The keys of one process. The first key encrypts, and all of them decrypt.
#[derive(Debug)]
pub struct TicketKeys(ArcSwap<Vec<Arc<Key>>>);

impl TicketKeys {
    pub(super) fn new(now: Time) -> Self {
        let keys = Self(ArcSwap::default());
        keys.rotate(now);
        keys
    }

    /// Takes the installation's secrets in place of those that it gave before.
    pub fn set_shared(&self, secrets: &[TicketSecret], now: Time) {
        self.0.rcu(|keys| {
            let own = keys.iter().filter(|key| !key.is_shared).cloned();
            in_order_of_use(own.chain(secrets.iter().map(|secret| Key::new(secret, true))).collect(), now)
        });
    }

    /// Moves on to the current period's key, and forgets the keys that have expired.
    pub(super) fn rotate(&self, now: Time) {
        self.0.rcu(|keys| in_order_of_use(keys.to_vec(), now));
    }
}

/// Puts the current period's shared key first. If there is none, this process makes a key of its own.
fn in_order_of_use(mut keys: Vec<Arc<Key>>, now: Time) -> Vec<Arc<Key>> {
    let period = TicketSecret::period_at(now);
    keys.retain(|key| TicketSecret::periods_in_use(now).contains(&key.period));
    if !keys.iter().any(|key| key.period == period) {
        keys.push(Key::new(&TicketSecret::generate(period), false));
    }
    keys.sort_by_key(|key| (key.period != period, !key.is_shared));
    keys
}

impl ProducesTickets for TicketKeys {
    fn enabled(&self) -> bool {
        true
    }

    fn lifetime(&self) -> u32 {
        (LIFETIME_PERIODS * PERIOD_MS / 1000) as u32
    }

    fn encrypt(&self, session: &[u8]) -> Option<Vec<u8>> {
        let (keys, nonce) = (self.0.load(), rand::random::<[u8; NONCE_LEN]>());
        let mut ticket = [&keys[0].name[..], &nonce, session].concat();

        let sealed = &mut ticket[NAME_BYTES + NONCE_LEN..];
        let tag = keys[0].cipher.seal_in_place_separate_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), sealed);
        ticket.extend_from_slice(tag.ok()?.as_ref());
        Some(ticket)
    }

    fn decrypt(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        let (name, rest) = ticket.split_first_chunk::<NAME_BYTES>()?;
        let (&nonce, sealed) = rest.split_first_chunk::<NONCE_LEN>()?;
        let keys = self.0.load();
        let key = keys.iter().find(|key| key.name == *name)?;

        let mut session = sealed.to_vec();
        let len = key.cipher.open_in_place(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut session).ok()?.len();
        session.truncate(len);
        Some(session)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn period(number: i64) -> Time {
        Time::from_unix_ms(number * PERIOD_MS).unwrap()
    }

    #[test]
    fn a_ticket_opens_wherever_its_secret_is_shared_until_it_expires() {
        let (here, there) = (TicketKeys::new(period(10)), TicketKeys::new(period(10)));
        let local = here.encrypt(b"session").unwrap();
        assert_eq!(there.decrypt(&local), None);

        let secrets = [10, 11].map(TicketSecret::generate);
        here.set_shared(&secrets, period(10));
        there.set_shared(&secrets, period(10));
        let shared = here.encrypt(b"session").unwrap();
        assert_eq!(there.decrypt(&shared).unwrap(), b"session");
        assert_eq!(here.decrypt(&local).unwrap(), b"session");

        // One edge's clock reaches the next period first.
        here.rotate(period(11));
        let next = here.encrypt(b"session").unwrap();
        assert_ne!(next[..NAME_BYTES], shared[..NAME_BYTES]);
        assert!(there.decrypt(&next).is_some());

        // No writer gives any more secrets.
        there.rotate(period(12));
        assert!(there.decrypt(&shared).is_some());
        there.rotate(period(13));
        assert_eq!(there.decrypt(&shared), None);
        assert_eq!(there.decrypt(&there.encrypt(b"session").unwrap()).unwrap(), b"session");
    }

    #[test]
    fn a_changed_or_shortened_ticket_does_not_open() {
        let keys = TicketKeys::new(period(10));
        let ticket = keys.encrypt(b"session").unwrap();
        for place in 0..ticket.len() {
            let mut changed = ticket.clone();
            changed[place] ^= 1;
            assert_eq!((keys.decrypt(&changed), keys.decrypt(&ticket[..place])), (None, None));
        }
    }
}
