//! A process's copy of the installation's certificates, which it keeps in step with the database.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::lazy::LazyCertificate;
use super::server::ServerTls;
use super::tickets::TicketSecret;
use crate::link::time::Time;
use crate::wire::tls::{BUCKETS, Bucket, CertificatePem, TlsRequest, TlsUpdate, combined_digest};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct HeldBucket {
    /// The writer's digest when it last sent the bucket.
    digest: i64,
    by_host: BTreeMap<String, HeldCertificate>,
}

#[derive(Clone, Serialize, Deserialize)]
struct HeldCertificate {
    pem: CertificatePem,
    changed_at_ms: i64,
    /// The database has no entry as new as this one, as after a restore. It is kept until it expires.
    is_ahead: bool,
}

impl HeldBucket {
    /// Takes the writer's entries, except where this bucket's certificate is newer and has not expired.
    fn merge(&self, sent: Bucket, now: Time) -> Self {
        let mut by_host = BTreeMap::new();
        for (host, held) in &self.by_host {
            if held.pem.expires_at_ms > now.unix_ms() {
                by_host.insert(host.clone(), HeldCertificate { is_ahead: true, ..held.clone() });
            }
        }

        for entry in sent.entries {
            let changed_at_ms = entry.changed_at_ms;
            if by_host.get(&entry.host).is_some_and(|held| held.changed_at_ms > changed_at_ms) {
                continue;
            }
            match entry.certificate {
                Some(pem) => by_host.insert(entry.host, HeldCertificate { pem, changed_at_ms, is_ahead: false }),
                None => by_host.remove(&entry.host),
            };
        }
        Self { digest: sent.digest, by_host }
    }

    /// The bucket without the certificates that are ahead and have expired, if there are any. Its digest is reset, so
    /// that the writer sends the older entries which they stood in for.
    fn without_expired(&self, now: Time) -> Option<Self> {
        let is_expired = |held: &HeldCertificate| held.is_ahead && held.pem.expires_at_ms <= now.unix_ms();
        if !self.by_host.values().any(is_expired) {
            return None;
        }
        let mut by_host = self.by_host.clone();
        by_host.retain(|_, held| !is_expired(held));
        Some(Self { digest: 0, by_host })
    }
}

pub struct ManagedCertificates {
    tls: ServerTls,
    buckets: Vec<HeldBucket>,
    /// The writer's combined digest in its last update. `None` before the first.
    writers_digest: Option<i64>,
    ticket_secrets: Vec<TicketSecret>,
}

impl ManagedCertificates {
    pub fn new(tls: ServerTls) -> Self {
        Self { tls, buckets: vec![HeldBucket::default(); BUCKETS], writers_digest: None, ticket_secrets: Vec::new() }
    }

    pub fn bucket(&self, number: u8) -> &HeldBucket {
        &self.buckets[usize::from(number)]
    }

    pub fn count(&self) -> usize {
        self.buckets.iter().map(|bucket| bucket.by_host.len()).sum()
    }

    fn digests(&self) -> Vec<i64> {
        self.buckets.iter().map(|bucket| bucket.digest).collect()
    }

    /// Whether this copy had all the certificates of the writer's last update.
    pub fn is_current(&self) -> bool {
        self.writers_digest == Some(combined_digest(&self.digests()))
    }

    pub fn request(&self) -> TlsRequest {
        TlsRequest { digests: (!self.is_current()).then(|| self.digests()) }
    }

    /// Serves what the writer has sent. Returns the numbers of the buckets that it changed.
    pub fn apply(&mut self, update: TlsUpdate, now: Time) -> Vec<u8> {
        self.tls.certificates.set_default_host(&update.default_host);
        self.writers_digest = Some(update.digest);
        let Some(secrets) = update.secrets else { return Vec::new() };

        let tickets = Vec::from_iter(secrets.tickets.iter().map(|&(period, bytes)| TicketSecret { period, bytes }));
        if tickets != self.ticket_secrets {
            self.tls.tickets.set_shared(&tickets, now);
            self.ticket_secrets = tickets;
        }

        let merged = secrets.buckets.into_iter().map(|sent| (sent.number, self.bucket(sent.number).merge(sent, now)));
        self.replace(merged.collect())
    }

    /// Drops the expired certificates that the database lacks. Returns the numbers of the buckets that it changed.
    pub fn drop_expired(&mut self, now: Time) -> Vec<u8> {
        let pruned = (0..=u8::MAX).filter_map(|number| Some((number, self.bucket(number).without_expired(now)?)));
        self.replace(pruned.collect())
    }

    /// Serves these buckets in place of those with their numbers, and returns the numbers.
    pub fn replace(&mut self, buckets: Vec<(u8, HeldBucket)>) -> Vec<u8> {
        let (mut changes, mut numbers) = (Vec::new(), Vec::new());
        for (number, mut new) in buckets {
            let old = &mut self.buckets[usize::from(number)];
            for (host, held) in &mut new.by_host {
                match old.by_host.remove(host) {
                    // The store keeps the certificate that it may have parsed, and shares its text with the bucket.
                    Some(same) if same.pem.text == held.pem.text => held.pem = same.pem,
                    _ => {
                        let expires_at = Time::from_unix_ms(held.pem.expires_at_ms).unwrap_or_else(|_| Time::now());
                        changes.push((host.clone(), Some(LazyCertificate::new(held.pem.text.clone(), expires_at))));
                    }
                }
            }

            let gone = std::mem::replace(old, new).by_host;
            changes.extend(gone.into_keys().map(|host| (host, None)));
            numbers.push(number);
        }

        if !changes.is_empty() {
            self.tls.certificates.update_managed(changes);
        }
        numbers
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::tls::CertificateEntry;

    const LIFETIME_MS: i64 = 100;

    /// Each entry is a host, the time of its change, and whether it has a certificate.
    fn sent(entries: &[(&str, i64, bool)]) -> Bucket {
        let entry = |&(host, changed_at_ms, has_certificate): &(&str, i64, bool)| {
            let pem = CertificatePem { text: "".into(), expires_at_ms: changed_at_ms + LIFETIME_MS };
            CertificateEntry { host: host.into(), changed_at_ms, certificate: has_certificate.then_some(pem) }
        };
        Bucket { number: 0, digest: 1, entries: entries.iter().map(entry).collect() }
    }

    fn held(bucket: &HeldBucket) -> Vec<(&str, i64)> {
        bucket.by_host.iter().map(|(host, held)| (host.as_str(), held.changed_at_ms)).collect()
    }

    #[test]
    fn the_later_change_wins_and_a_certificate_that_the_database_lacks_stays_until_it_expires() {
        let at = |ms| Time::from_unix_ms(ms).unwrap();
        let before = ["lost", "older", "readded", "removed", "renewed", "same"].map(|host| (host, 20, true));
        let bucket = HeldBucket::default().merge(sent(&before), at(20));

        let restored = [
            ("older", 10, true),
            ("readded", 10, false),
            ("removed", 30, false),
            ("renewed", 30, true),
            ("same", 20, true),
        ];
        let bucket = bucket.merge(sent(&restored), at(30));
        assert_eq!(held(&bucket), [("lost", 20), ("older", 20), ("readded", 20), ("renewed", 30), ("same", 20)]);
        assert!(bucket.without_expired(at(119)).is_none());

        let pruned = bucket.without_expired(at(120)).unwrap();
        assert_eq!((held(&pruned), pruned.digest), (vec![("renewed", 30), ("same", 20)], 0));
        assert_eq!(held(&pruned.merge(sent(&restored), at(120))), [("older", 10), ("renewed", 30), ("same", 20)]);
    }
}
