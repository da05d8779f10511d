//! The edge's copy of the certificates on disk: a file for each bucket, and one for the default host.
//!
//! A file is `MAGIC`, the XXH3 hash of the rest as 8 little-endian bytes, and a value in Postcard.

use std::fs::{self, DirBuilder, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::PathBuf;

use anyhow::Context;
use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_64;

use crate::config::DataDir;
use crate::tls::HeldBucket;

const MAGIC: &[u8; 8] = b"caromtl1";
const DEFAULT_HOST_FILE: &str = "default-host";
/// Each file is written under this name, and then renamed.
const TEMPORARY_FILE: &str = "new";

#[derive(Clone)]
pub struct CertificateDir(PathBuf);

/// Some or all of the directory's files.
#[derive(Default)]
pub struct Contents {
    pub buckets: Vec<(u8, HeldBucket)>,
    pub default_host: Option<String>,
}

fn bucket_file(number: u8) -> String {
    format!("{number:02x}")
}

impl CertificateDir {
    pub fn new(data_dir: &DataDir) -> Self {
        Self(data_dir.path().join("certificates"))
    }

    /// Leaves out each file that is damaged.
    pub fn load(&self) -> Contents {
        // A crash can leave this behind, with keys in it. Usually there is none to remove.
        let _ = fs::remove_file(self.0.join(TEMPORARY_FILE));

        let buckets = (0..=u8::MAX).filter_map(|number| Some((number, self.read(&bucket_file(number))?)));
        Contents { buckets: buckets.collect(), default_host: self.read(DEFAULT_HOST_FILE) }
    }

    fn read<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        let path = self.0.join(name);
        let problem = match fs::read(&path).map(|bytes| decode(&bytes)) {
            Ok(Some(value)) => return Some(value),
            Ok(None) => "it is damaged".into(),
            Err(error) if error.kind() == ErrorKind::NotFound => return None,
            Err(error) => error.to_string(),
        };
        tracing::warn!("cannot use {}: {problem}; the edge will get its contents from a writer again", path.display());
        None
    }

    pub fn save(&self, contents: &Contents) -> anyhow::Result<()> {
        let save = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
            for (number, bucket) in &contents.buckets {
                self.write(&bucket_file(*number), bucket)?;
            }
            if let Some(host) = &contents.default_host {
                self.write(DEFAULT_HOST_FILE, host)?;
            }
            File::open(&self.0)?.sync_all()
        };
        save().with_context(|| self.0.display().to_string())
    }

    fn write(&self, name: &str, value: &impl Serialize) -> std::io::Result<()> {
        let body = postcard::to_stdvec(value).expect("the value is plain data");
        let temporary = self.0.join(TEMPORARY_FILE);

        let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&temporary)?;
        file.write_all(&[MAGIC, &xxh3_64(&body).to_le_bytes(), &body[..]].concat())?;
        file.sync_all()?;
        fs::rename(temporary, self.0.join(name))
    }
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    let (&checksum, body) = bytes.strip_prefix(MAGIC)?.split_first_chunk()?;
    if u64::from_le_bytes(checksum) != xxh3_64(body) {
        return None;
    }
    postcard::from_bytes(body).ok()
}
