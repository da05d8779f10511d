//! The names of the table's files.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

/// The subdirectory in which a shard's replacement is built.
pub const REPLACEMENTS_DIR: &str = "next";

/// Where one shard's files are, and the seed of the table that they must belong to.
#[derive(Clone)]
pub struct ShardFiles {
    pub dir: PathBuf,
    pub number: usize,
    pub seed: u64,
}

impl ShardFiles {
    pub fn new(dir: &Path, number: usize, seed: u64) -> Self {
        Self { dir: dir.into(), number, seed }
    }

    pub fn log(&self) -> PathBuf {
        self.dir.join(format!("{:02}.records", self.number))
    }

    pub fn index(&self) -> PathBuf {
        self.dir.join(format!("{:02}.index", self.number))
    }

    pub fn popular(&self) -> PathBuf {
        self.dir.join(format!("{:02}.popular", self.number))
    }
}

pub fn temporary_path(path: &Path) -> PathBuf {
    path.with_added_extension("new")
}

/// Creates the file that will be renamed to `path` once it is complete.
pub fn create_temporary(path: &Path) -> io::Result<File> {
    let temporary = temporary_path(path);
    // An abandoned temporary file may still be mapped, so it is unlinked and never truncated.
    let _ = fs::remove_file(&temporary);
    File::options().read(true).write(true).create_new(true).open(temporary)
}
