//! Choosing a certificate for the name that a client asks for. A lookup takes no lock.

use std::net::IpAddr;
use std::sync::Arc;

use arc_swap::{ArcSwap, ArcSwapOption};
use hashbrown::HashMap;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{SignatureAlgorithm, SignatureScheme};

use super::certificate::Certificate;
use super::lazy::LazyCertificate;
use crate::link::time::Time;

/// The certificates of `--tls-cert`. A name may have several, such as one with an ECDSA key and one with an RSA key.
#[derive(Debug, Default)]
struct FromFiles {
    all: Vec<Arc<Certificate>>,
    by_name: HashMap<String, Vec<Arc<Certificate>>>,
    /// By the name that follows `*.`.
    wildcards: HashMap<String, Vec<Arc<Certificate>>>,
    /// The first IP address that any of them is for.
    first_address: Option<String>,
}

#[derive(Debug, Default)]
pub struct CertificateStore {
    from_files: ArcSwap<FromFiles>,
    /// The certificates from ACME, by host.
    managed: ArcSwap<HashMap<Arc<str>, Arc<LazyCertificate>>>,
    default_host: ArcSwapOption<String>,
    expects_addresses: bool,
}

impl CertificateStore {
    /// A client that connects to an IP address sends no name. Edges may reach a writer so, and must then get the
    /// certificate for that address and not the default domain's.
    pub fn for_writer() -> Self {
        Self { expects_addresses: true, ..Self::default() }
    }

    pub(super) fn set_files(&self, all: Vec<Arc<Certificate>>) {
        let mut files = FromFiles::default();
        for certificate in &all {
            for name in &certificate.names {
                let list = match name.strip_prefix("*.") {
                    Some(parent) => files.wildcards.entry(parent.into()).or_default(),
                    None => files.by_name.entry(name.clone()).or_default(),
                };
                list.push(certificate.clone());
                // RSA comes last, because its signature costs many times as much.
                list.sort_by_key(|certificate| certificate.key.key.algorithm() == SignatureAlgorithm::RSA);
            }
        }
        let mut names = all.iter().flat_map(|certificate| &certificate.names);
        files.first_address = names.find(|name| name.parse::<IpAddr>().is_ok()).cloned();
        self.from_files.store(Arc::new(FromFiles { all, ..files }));
    }

    /// Sets each host's certificate from ACME, or removes it if it is `None`. Calls must not overlap.
    pub fn update_managed(&self, changes: impl IntoIterator<Item = (String, Option<LazyCertificate>)>) {
        let mut managed = HashMap::clone(&self.managed.load());
        for (host, certificate) in changes {
            match certificate {
                Some(certificate) => managed.insert(host.into(), Arc::new(certificate)),
                None => managed.remove(host.as_str()),
            };
        }
        self.managed.store(Arc::new(managed));
    }

    /// Sets the host whose certificate a client gets if it asks for no name, or for an unknown one. Until that host
    /// has a certificate, such a client gets the first of the files.
    pub fn set_default_host(&self, host: &str) {
        self.default_host.store(Some(Arc::new(host.trim_matches(['[', ']']).into())));
    }

    /// Parses the certificates from ACME that no client has asked for yet. Left to the serving loops, that would scatter
    /// them over the loops' heaps, which slows every handshake's allocations.
    pub fn parse_managed(&self) {
        for certificate in self.managed.load_full().values() {
            certificate.get();
        }
    }

    /// When the first of the certificates expires. `None` if there are none.
    pub fn earliest_expiry(&self) -> Option<Time> {
        let (files, managed) = (self.from_files.load_full(), self.managed.load_full());
        let of_files = files.all.iter().map(|certificate| certificate.expires_at);
        of_files.chain(managed.values().map(|certificate| certificate.expires_at)).min()
    }

    fn choose(&self, name: Option<&str>, schemes: &[SignatureScheme], now: Time) -> Option<Arc<CertifiedKey>> {
        let (files, managed) = (self.from_files.load(), self.managed.load());
        let is_usable = |certificate: &&Certificate| certificate.key.key.choose_scheme(schemes).is_some();
        let find = |name: &str| {
            let from_files = files.by_name.get(name).into_iter().flatten().map(Arc::as_ref);
            let from_acme = managed.get(name).into_iter().filter_map(|certificate| certificate.get());
            let wildcards = name.split_once('.').and_then(|(_, parent)| files.wildcards.get(parent));
            let mut usable =
                from_files.chain(from_acme).chain(wildcards.into_iter().flatten().map(Arc::as_ref)).filter(is_usable);

            let is_current = |certificate: &&Certificate| certificate.expires_at > now;
            let first = usable.next()?;
            Some(if is_current(&first) { first } else { usable.find(is_current).unwrap_or(first) })
        };

        let certificate = name
            .or(files.first_address.as_deref().filter(|_| self.expects_addresses))
            .and_then(|name| find(name.trim_end_matches('.')))
            .or_else(|| find(self.default_host.load().as_deref()?))
            .or_else(|| files.all.iter().map(Arc::as_ref).find(is_usable))?;
        Some(certificate.key.clone())
    }
}

impl ResolvesServerCert for CertificateStore {
    fn resolve(&self, hello: ClientHello) -> Option<Arc<CertifiedKey>> {
        // rustls has already put the name in lower case.
        self.choose(hello.server_name(), hello.signature_schemes(), Time::now())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tls::testing::certificate;

    #[test]
    fn a_name_gets_its_own_file_then_acmes_then_a_wildcard_then_the_default_domains() {
        let store = CertificateStore::default();
        let chosen = |name| {
            store.choose(name, &[SignatureScheme::ECDSA_NISTP256_SHA256], Time::now()).map(|key| key.cert.clone())
        };
        assert_eq!(chosen(Some("a.example")), None);

        let files = [&["first.test"][..], &["*.example"], &["A.example", "192.0.2.1"]]
            .map(|names| Arc::new(certificate(names)));
        let [first, wildcard, exact] = files.each_ref().map(|file| Some(file.key.cert.clone()));
        store.set_files(files.into());
        let managed = certificate(&["b.example"]);
        let from_acme = Some(managed.key.cert.clone());
        store.update_managed([
            ("b.example".into(), Some(managed.into())),
            ("a.example".into(), Some(certificate(&["a.example"]).into())),
        ]);

        assert_eq!(chosen(Some("a.example")), exact);
        assert_eq!(chosen(Some("b.example.")), from_acme);
        assert_eq!(chosen(Some("c.example")), wildcard);
        for unknown in [None, Some("example"), Some("deep.c.example")] {
            assert_eq!(chosen(unknown), first);
        }

        for (host, expected) in [("b.example", &from_acme), ("c.example", &wildcard), ("192.0.2.1", &exact)] {
            store.set_default_host(host);
            assert_eq!((&chosen(None), &chosen(Some("other.test"))), (expected, expected));
        }
        store.update_managed([("b.example".into(), None)]);
        assert_eq!(chosen(Some("b.example")), wildcard);
    }

    #[test]
    fn an_expired_certificate_is_served_only_if_the_name_has_no_other() {
        let store = CertificateStore::default();
        let at = |ms| Time::from_unix_ms(ms).unwrap();
        let files = [("a.example", 10), ("*.example", 20)]
            .map(|(name, ms)| Arc::new(Certificate { expires_at: at(ms), ..certificate(&[name]) }));
        store.set_files(files.to_vec());

        for (now_ms, expected) in [(9, 0), (10, 1), (20, 0)] {
            let chosen = store.choose(Some("a.example"), &[SignatureScheme::ECDSA_NISTP256_SHA256], at(now_ms));
            assert_eq!(chosen.unwrap().cert, files[expected].key.cert);
        }
    }

    #[test]
    fn a_writers_client_that_sends_no_name_gets_the_certificate_for_an_address() {
        let files = ["go.example", "192.0.2.1"].map(|name| Arc::new(certificate(&[name])));
        for (store, expected) in [(CertificateStore::default(), 0), (CertificateStore::for_writer(), 1)] {
            store.set_files(files.to_vec());
            store.set_default_host("go.example");
            let chosen = store.choose(None, &[SignatureScheme::ECDSA_NISTP256_SHA256], Time::now());
            assert_eq!(chosen.unwrap().cert, files[expected].key.cert);
        }
    }
}
