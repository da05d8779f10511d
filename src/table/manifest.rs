//! The manifest: a small file that says how far the table has followed the feed, and how much of each shard is durable.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};
use sha2::Digest;

use super::files::{create_temporary, temporary_path};
use super::hash::SHARDS;
use crate::link::Domain;
use crate::wire::Cursor;

const VERSION: u32 = 2;

/// How much of a shard's log has reached the disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub generation: u64,
    pub bytes: usize,
}

impl Checkpoint {
    /// How many bytes must be intact in a log of this generation, or `None` if the log is not this shard's. A slightly
    /// later generation is accepted, because compaction makes its new log durable before the manifest is updated.
    pub(super) fn durable_bytes_of(self, generation: u64) -> Option<usize> {
        match generation.wrapping_sub(self.generation) {
            0 => Some(self.bytes),
            later => (later < 1 << 16 || self == Self::default()).then_some(0),
        }
    }
}

/// One of the files that hold the table's domains. `domains.rs` reads and writes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct DomainFile {
    pub name: u64,
    pub bytes: usize,
    pub hash: u64,
}

/// Marks a table that holds only some of the links.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partial {
    /// The table lacks the entries between this revision and its cursor.
    pub entries_after: Option<u64>,
}

impl Partial {
    pub const WITHOUT_ENTRIES: Self = Self { entries_after: Some(0) };
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    pub seed: u64,
    pub cursor: Cursor,
    /// Whether the table has ever held all of the feed, or if it is partial, all of the domains.
    pub synced: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partial: Option<Partial>,
    /// The oldest format of the feed that any of the records came in. Version 1 of the manifest does not say.
    #[serde(default)]
    pub feed_format: u32,
    /// Only version 1 has the domains themselves. They move to files before the table first changes.
    #[serde(default, rename = "domains", skip_serializing_if = "Vec::is_empty")]
    pub(super) inline_domains: Vec<Domain>,
    #[serde(default)]
    pub(super) domain_files: Vec<DomainFile>,
    pub shards: Vec<Checkpoint>,
    /// The shards that have lost records. A miss in one of them does not prove that a link does not exist.
    pub refilling: BTreeSet<usize>,
    /// The boot during which the indexes were last open for writing; `None` once they are closed and durable.
    pub open_in_boot: Option<String>,
}

impl Manifest {
    /// The manifest of an empty table. Its seed is new, so no shard that is already on disk matches it.
    fn new(boot: &str) -> Self {
        Self {
            seed: rand::random(),
            cursor: Cursor::default(),
            synced: false,
            partial: None,
            feed_format: u32::MAX,
            inline_domains: Vec::new(),
            domain_files: Vec::new(),
            shards: vec![Checkpoint::default(); SHARDS],
            refilling: BTreeSet::new(),
            open_in_boot: Some(boot.into()),
        }
    }

    /// Identifies the edge that has this table. The seed itself stays secret, or an attacker could choose colliding
    /// codes.
    pub fn edge_id(&self) -> String {
        sha2::Sha256::digest(self.seed.to_le_bytes())[..4].iter().map(|byte| format!("{byte:02x}")).collect()
    }

    pub fn domain_bytes(&self) -> usize {
        self.domain_files.iter().map(|file| file.bytes).sum()
    }

    pub(super) fn forget_shard(&mut self, number: usize) {
        self.shards[number] = Checkpoint::default();
        self.refilling.extend((self.cursor.rev > 0).then_some(number));
    }
}

pub struct ManifestFile {
    path: PathBuf,
    boot: String,
    saved: Manifest,
}

impl ManifestFile {
    pub(super) fn open(dir: &Path) -> anyhow::Result<Self> {
        let path = dir.join("manifest");
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")
            .context("cannot read the kernel's boot id")?
            .trim()
            .to_owned();
        let found = match fs::read(&path) {
            Ok(bytes) => decode(&bytes).with_context(|| format!("cannot use {}", path.display()))?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(error).with_context(|| format!("cannot read {}", path.display())),
        };
        if let Some(saved) = found {
            return Ok(Self { path, boot, saved });
        }
        if path.exists() {
            tracing::error!("{} is damaged; building the table again from the feed", path.display());
        }
        let saved = Manifest::new(&boot);
        save(&path, &saved)?;
        Ok(Self { path, boot, saved })
    }

    pub fn get(&self) -> &Manifest {
        &self.saved
    }

    /// Discards everything in the table. Call this only before the shards are opened.
    pub(super) fn reset(&mut self) -> anyhow::Result<()> {
        let empty = Manifest::new(&self.boot);
        self.update(|manifest| *manifest = empty)
    }

    /// An index that was not synced survives a crash of the edge in the page cache, but does not survive a reboot.
    pub(super) fn indexes_are_trusted(&self) -> bool {
        self.saved.open_in_boot.as_ref().is_none_or(|boot| *boot == self.boot)
    }

    /// Must succeed before any shard is changed.
    pub fn mark_open(&mut self) -> anyhow::Result<()> {
        let boot = self.boot.clone();
        self.update(|manifest| manifest.open_in_boot = Some(boot))
    }

    /// Changes the manifest durably, or not at all.
    pub fn update(&mut self, change: impl FnOnce(&mut Manifest)) -> anyhow::Result<()> {
        let mut changed = self.saved.clone();
        change(&mut changed);
        if changed != self.saved {
            save(&self.path, &changed)?;
            self.saved = changed;
        }
        Ok(())
    }
}

fn first_line(version: u32, json: &str) -> String {
    format!("carom table {version} {:016x}", xxhash_rust::xxh3::xxh3_64_with_seed(json.as_bytes(), version.into()))
}

/// `None` if the bytes are damaged.
pub(super) fn decode(bytes: &[u8]) -> anyhow::Result<Option<Manifest>> {
    let whole = std::str::from_utf8(bytes).ok().and_then(|text| {
        let (line, json) = text.split_once('\n')?;
        let version: u32 = line.split(' ').nth(2)?.parse().ok()?;
        (line == first_line(version, json)).then_some((version, json))
    });
    match whole {
        None => Ok(None),
        Some((1..=VERSION, json)) => {
            Ok(serde_json::from_str(json).ok().filter(|manifest: &Manifest| manifest.shards.len() == SHARDS))
        }
        Some((version, _)) => bail!(
            "the table has format {version}, from a newer Carom; run that version, or move the table away to sync afresh"
        ),
    }
}

fn save(path: &Path, manifest: &Manifest) -> anyhow::Result<()> {
    let json = serde_json::to_string(manifest)?;
    let version = if manifest.inline_domains.is_empty() { VERSION } else { 1 };
    let write = || {
        let dir = File::open(path.parent().expect("the manifest is in a directory"))?;
        let mut file = create_temporary(path)?;
        file.write_all(format!("{}\n{json}", first_line(version, &json)).as_bytes())?;
        file.sync_all()?;
        // The directory entries of the files that the manifest describes must be durable before the manifest is.
        dir.sync_all()?;
        fs::rename(temporary_path(path), path)?;
        dir.sync_all()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
