//! A map from hashes to numbers in a temporary file, so that noticing repeats in a huge file takes no memory.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

/// A hash table with linear probing. A slot is 16 bytes: the key's hash, which is never zero, and then the value.
pub struct DiskMap {
    file: File,
    slots: u64,
}

impl DiskMap {
    /// Makes room for `keys` keys. The map never grows, so the caller must not insert more.
    pub fn new(keys: u64) -> io::Result<Self> {
        let (file, slots) = (tempfile::tempfile()?, 2 * keys + 1);
        file.set_len(slots * 16)?;
        Ok(Self { file, slots })
    }

    pub fn get(&self, key: &[u8]) -> io::Result<Option<u64>> {
        Ok(self.find(hash_of(key))?.1)
    }

    /// Replaces the key's value with the result of `change`, and returns the old value.
    pub fn update(&mut self, key: &[u8], change: impl FnOnce(Option<u64>) -> u64) -> io::Result<Option<u64>> {
        let hash = hash_of(key);
        let (index, old) = self.find(hash)?;
        let slot = u128::from(hash) << 64 | u128::from(change(old));
        self.file.write_all_at(&slot.to_be_bytes(), index * 16)?;
        Ok(old)
    }

    /// The index of the slot that has the hash or is free for it, and its value.
    fn find(&self, hash: u64) -> io::Result<(u64, Option<u64>)> {
        let mut index = hash % self.slots;
        for _ in 0..self.slots {
            let mut slot = [0; 16];
            self.file.read_exact_at(&mut slot, index * 16)?;
            let slot = u128::from_be_bytes(slot);
            if slot == 0 || slot >> 64 == hash.into() {
                return Ok((index, (slot != 0).then_some(slot as u64)));
            }
            index = (index + 1) % self.slots;
        }
        Err(io::Error::other("the file has grown since it was first read"))
    }
}

fn hash_of(key: &[u8]) -> u64 {
    xxhash_rust::xxh3::xxh3_64(key).max(1)
}
