//! Keeping an imported prefix from taking the path of a link that the server refused.
//!
//! The prefix may come before or after that link, so both are noted in temporary files until every row has been sent.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};

use serde::{Deserialize, Serialize};

use crate::link::prefixes_of;
use crate::transfer::DiskMap;
use crate::wire::api::{ImportOutcome, Line};

/// A closed link for the path of a refused one.
#[derive(Serialize, Deserialize)]
pub struct Placeholder {
    /// The refused row's line in the file.
    pub line: u64,
    pub link: Line,
}

pub struct Placeholders {
    /// The open prefixes that were stored.
    prefixes: DiskMap,
    /// A `Placeholder` on each line, for every refused link that could be below a prefix.
    candidates: BufWriter<File>,
}

fn key(link: &Line, code: &[u8]) -> Vec<u8> {
    [link.domain.as_deref().unwrap_or("default").as_bytes(), b"/", code].concat()
}

impl Placeholders {
    pub fn new(links_max: u64) -> io::Result<Self> {
        Ok(Self { prefixes: DiskMap::new(links_max)?, candidates: BufWriter::new(tempfile::tempfile()?) })
    }

    pub fn note(&mut self, line: u64, link: &Line, outcome: ImportOutcome) -> io::Result<()> {
        let Some(code) = &link.short_code else { return Ok(()) };
        match outcome {
            ImportOutcome::Refused if code.contains('/') => {
                let link = link.placeholder_for_path();
                serde_json::to_writer(&mut self.candidates, &Placeholder { line, link })?;
                self.candidates.write_all(b"\n")
            }
            ImportOutcome::Refused | ImportOutcome::Conflict => Ok(()),
            _ if link.forward_path && !link.disabled && !link.deleted => {
                self.prefixes.update(&key(link, code.as_bytes()), |_| 1).map(drop)
            }
            _ => Ok(()),
        }
    }

    /// The placeholders for the refused links that are below one of the prefixes.
    pub fn into_needed(self) -> io::Result<impl Iterator<Item = io::Result<Placeholder>>> {
        let Self { prefixes, candidates } = self;
        let mut file = candidates.into_inner()?;
        file.rewind()?;
        Ok(BufReader::new(file).lines().filter_map(move |json| if_below_prefix(json, &prefixes).transpose()))
    }
}

fn if_below_prefix(json: io::Result<String>, prefixes: &DiskMap) -> io::Result<Option<Placeholder>> {
    let candidate: Placeholder = serde_json::from_str(&json?)?;
    let mut is_below = false;
    for prefix in prefixes_of(candidate.link.short_code.as_deref().unwrap_or_default().as_bytes()) {
        is_below |= prefixes.get(&key(&candidate.link, prefix))?.is_some();
    }
    Ok(is_below.then_some(candidate))
}
