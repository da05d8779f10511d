//! The files of `--tls-cert` and `--tls-key`, which are read again when they change.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};

use super::certificate::Certificate;
use crate::config::TlsSettings;
use crate::link::time::Time;

/// How many pairs one `reload` looks at, so that thousands of files do not take a share of a serving core.
const PAIRS_PER_RELOAD: usize = 500;
const LOGGED_PAIRS_MAX: usize = 10;

pub struct CertificateFiles {
    pairs: Vec<Pair>,
    next_to_check: usize,
}

struct Pair {
    paths: Paths,
    /// As they were just before the files were last read, whether or not that succeeded.
    versions: [Option<FileVersion>; 2],
    certificate: Arc<Certificate>,
}

struct Paths {
    chain: PathBuf,
    key: PathBuf,
}

/// Differs after a file is written or replaced, its permissions change, or a link to it is pointed elsewhere.
#[derive(PartialEq, Eq)]
struct FileVersion {
    inode: u64,
    len: u64,
    changed_at: (i64, i64),
}

impl CertificateFiles {
    /// Fails if any pair is bad.
    pub fn load(settings: &TlsSettings) -> anyhow::Result<Self> {
        let mut pairs = Vec::new();
        for (chain, key) in settings.tls_cert.iter().zip(&settings.tls_key) {
            let paths = Paths { chain: chain.clone(), key: key.clone() };
            let (versions, certificate) = (paths.versions(), paths.read()?);
            // One expired certificate must not keep the other hosts from being served after a restart.
            if certificate.expires_at < Time::now() {
                tracing::warn!("the certificate {} expired at {}", chain.display(), certificate.expires_at);
            }
            if pairs.len() < LOGGED_PAIRS_MAX {
                let (names, expires_at) = (certificate.names.join(", "), certificate.expires_at);
                tracing::info!("the certificate {} is for {names}, until {expires_at}", chain.display());
            }
            pairs.push(Pair { paths, versions, certificate: Arc::new(certificate) });
        }
        Ok(Self { pairs, next_to_check: 0 })
    }

    /// Whether any of the certificates is valid for `host`.
    pub fn cover(&self, host: &str) -> bool {
        let wildcard = host.split_once('.').map(|(_, parent)| format!("*.{parent}"));
        let mut names = self.pairs.iter().flat_map(|pair| &pair.certificate.names);
        names.any(|name| name == host.trim_matches(['[', ']']) || Some(name) == wildcard.as_ref())
    }

    pub(super) fn certificates(&self) -> Vec<Arc<Certificate>> {
        self.pairs.iter().map(|pair| pair.certificate.clone()).collect()
    }

    /// Reads those of the next few pairs that have changed. Returns true if any certificate was replaced.
    pub(super) fn reload(&mut self) -> bool {
        let mut has_changed = false;
        for _ in 0..self.pairs.len().min(PAIRS_PER_RELOAD) {
            self.next_to_check = (self.next_to_check + 1) % self.pairs.len();
            match self.pairs[self.next_to_check].reload() {
                Ok(was_replaced) => has_changed |= was_replaced,
                Err(error) => tracing::error!("{error:#}; the certificate that was read before stays in use"),
            }
        }
        has_changed
    }
}

impl Pair {
    fn reload(&mut self) -> anyhow::Result<bool> {
        let versions = self.paths.versions();
        if versions == self.versions {
            return Ok(false);
        }
        self.versions = versions;

        let (certificate, path) = (self.paths.read()?, self.paths.chain.display());
        ensure!(certificate.expires_at > Time::now(), "the certificate {path} expired at {}", certificate.expires_at);
        tracing::info!("read the certificate {path} again; it expires at {}", certificate.expires_at);
        self.certificate = Arc::new(certificate);
        Ok(true)
    }
}

impl Paths {
    fn versions(&self) -> [Option<FileVersion>; 2] {
        [&self.chain, &self.key].map(|path| {
            let file = path.metadata().ok()?;
            Some(FileVersion { inode: file.ino(), len: file.len(), changed_at: (file.ctime(), file.ctime_nsec()) })
        })
    }

    fn read(&self) -> anyhow::Result<Certificate> {
        let (chain, key) = (read_pem(&self.chain, "--tls-cert")?, read_pem(&self.key, "--tls-key")?);
        Certificate::from_pem(chain.as_bytes(), key.as_bytes()).with_context(|| {
            format!("cannot use the certificate {} with the key {}", self.chain.display(), self.key.display())
        })
    }
}

fn read_pem(path: &Path, option: &str) -> anyhow::Result<String> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {option} {}", path.display()))?;
    // Windows editors save PEM with a byte order mark, or as UTF-16.
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}
