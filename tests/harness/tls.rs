//! A private CA, and a client that trusts it.

use std::io::BufReader;
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, SignatureAlgorithm};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::{Client, TempDir, scratch};

pub type TlsClient = Client<StreamOwned<ClientConnection, TcpStream>>;

pub struct Ca {
    /// The path of the CA's own certificate.
    pub root: String,
    issuer: CertifiedIssuer<'static, KeyPair>,
    issued: AtomicUsize,
    dir: TempDir,
}

/// The paths of a certificate and of its key.
pub struct CertificateFile {
    pub cert: String,
    pub key: String,
}

impl Ca {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "Carom test CA");
        let issuer =
            CertifiedIssuer::self_signed(params, KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap())
                .unwrap();

        let dir = scratch();
        let root = dir.path().join("root.pem").display().to_string();
        std::fs::write(&root, issuer.pem()).unwrap();
        Self { root, issuer, issued: AtomicUsize::new(0), dir }
    }

    /// With a P-256 key.
    pub fn issue(&self, names: &[&str]) -> CertificateFile {
        self.issue_with(names, &rcgen::PKCS_ECDSA_P256_SHA256, |_| {})
    }

    pub fn issue_with(
        &self,
        names: &[&str],
        algorithm: &'static SignatureAlgorithm,
        change: impl FnOnce(&mut CertificateParams),
    ) -> CertificateFile {
        let mut params = CertificateParams::new(Vec::from_iter(names.iter().map(|&name| name.to_owned()))).unwrap();
        change(&mut params);
        let key_pair = KeyPair::generate_for(algorithm).unwrap();

        let number = self.issued.fetch_add(1, Ordering::Relaxed);
        let [cert, key] = ["crt", "key"].map(|ending| format!("{}/{number}.{ending}", self.dir.path().display()));
        std::fs::write(&cert, params.signed_by(&key_pair, &self.issuer).unwrap().pem()).unwrap();
        std::fs::write(&key, key_pair.serialize_pem()).unwrap();
        CertificateFile { cert, key }
    }

    pub fn connector(&self) -> TlsConnector {
        TlsConnector::trusting(&self.root)
    }
}

impl CertificateFile {
    pub fn args(&self) -> [&str; 4] {
        ["--tls-cert", &self.cert, "--tls-key", &self.key]
    }

    pub fn der(&self) -> CertificateDer<'static> {
        CertificateDer::from_pem_file(&self.cert).unwrap()
    }
}

/// Opens connections, and resumes the sessions of its earlier ones.
#[derive(Clone)]
pub struct TlsConnector(pub Arc<ClientConfig>);

impl TlsConnector {
    pub fn trusting(roots: impl AsRef<Path>) -> Self {
        Self::with_versions(roots, rustls::ALL_VERSIONS)
    }

    pub fn with_versions(roots: impl AsRef<Path>, versions: &[&'static rustls::SupportedProtocolVersion]) -> Self {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(CertificateDer::pem_file_iter(roots).unwrap().map(Result::unwrap));
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder = ClientConfig::builder_with_provider(provider).with_protocol_versions(versions).unwrap();
        Self(Arc::new(builder.with_root_certificates(store).with_no_client_auth()))
    }

    pub fn session(&self, name: &str) -> ClientConnection {
        ClientConnection::new(self.0.clone(), name.to_owned().try_into().unwrap()).unwrap()
    }

    #[track_caller]
    pub fn connect(&self, address: SocketAddr, name: &str) -> TlsClient {
        self.try_connect(address, name).unwrap()
    }

    pub fn try_connect(&self, address: SocketAddr, name: &str) -> std::io::Result<TlsClient> {
        self.handshake(Client::over(TcpStream::connect(address)?), name)
    }

    /// Does the handshake on a connection that may already have sent a PROXY header.
    pub fn handshake(&self, plain: Client, name: &str) -> std::io::Result<TlsClient> {
        let mut stream = StreamOwned::new(self.session(name), plain.0.into_inner());
        stream.conn.complete_io(&mut stream.sock)?;
        Ok(Client(BufReader::new(stream)))
    }
}

impl TlsClient {
    /// The server's certificate.
    pub fn certificate(&self) -> CertificateDer<'static> {
        self.0.get_ref().conn.peer_certificates().unwrap()[0].clone()
    }

    pub fn is_resumed(&self) -> bool {
        self.0.get_ref().conn.handshake_kind() == Some(rustls::HandshakeKind::Resumed)
    }
}
