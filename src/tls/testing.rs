//! Certificates for unit tests.

use super::Certificate;

/// Self-signed, with a P-256 key.
pub fn certificate(names: &[&str]) -> Certificate {
    certificate_and_root(names).0
}

/// Also returns what a client must trust.
pub fn certificate_and_root(names: &[&str]) -> (Certificate, rustls::pki_types::CertificateDer<'static>) {
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let params = rcgen::CertificateParams::new(Vec::from_iter(names.iter().map(|&name| name.to_owned()))).unwrap();
    let made = params.self_signed(&key).unwrap();
    (Certificate::from_pem(made.pem().as_bytes(), key.serialize_pem().as_bytes()).unwrap(), made.der().clone())
}
