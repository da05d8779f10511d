//! Certificates for unit tests.

use super::Certificate;

/// Self-signed, with a P-256 key.
pub fn certificate(names: &[&str]) -> Certificate {
    certificate_and_root(names).0
}

/// Also returns what a client must trust.
pub fn certificate_and_root(names: &[&str]) -> (Certificate, rustls::pki_types::CertificateDer<'static>) {
    let made = rcgen::generate_simple_self_signed(Vec::from_iter(names.iter().map(|&name| name.to_owned()))).unwrap();
    let certificate = Certificate::from_pem(made.cert.pem().as_bytes(), made.signing_key.serialize_pem().as_bytes());
    (certificate.unwrap(), made.cert.der().clone())
}
