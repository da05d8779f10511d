//! Rows that are set aside in a temporary file, where each points to the previous row of its path.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};

use crate::transfer::DiskMap;
use crate::transfer::import::matcher::Route;
use crate::transfer::import::row::{Links, Row};

/// In place of an offset, for a path that has no row yet.
const NO_ROW: u64 = u64::MAX;

/// In the file, this is JSON that follows its length.
#[derive(Serialize, Deserialize)]
struct StoredRow {
    previous: u64,
    route: Route,
    line: u64,
    text: String,
    links: Links,
    /// Indexes into `Spool::losses`.
    losses: Vec<usize>,
}

pub struct SpooledRow {
    pub route: Route,
    pub row: Row,
    /// The offset of the path's previous row.
    pub previous: Option<u64>,
}

pub struct SpooledPath {
    /// The route of the path's first row.
    pub route: Route,
    pub last_row: u64,
}

pub struct Spool {
    file: File,
    len: u64,
    /// The offset of each path's last row.
    last_rows: DiskMap,
    /// Where `next_path` goes on.
    cursor: u64,
    losses: Vec<&'static str>,
}

fn key(route: &Route) -> Vec<u8> {
    format!("{}/{}", route.domain.as_deref().unwrap_or_default(), route.code).into_bytes()
}

impl Spool {
    pub fn new(paths_max: u64) -> io::Result<Self> {
        let (file, last_rows) = (tempfile::tempfile()?, DiskMap::new(paths_max)?);
        Ok(Self { file, len: 0, last_rows, cursor: 0, losses: Vec::new() })
    }

    /// Notes that the rows of the route's path are to be set aside.
    pub fn reserve(&mut self, route: &Route) -> io::Result<()> {
        self.last_rows.update(&key(route), |_| NO_ROW).map(drop)
    }

    pub fn is_reserved(&self, route: &Route) -> io::Result<bool> {
        Ok(self.last_rows.get(&key(route))?.is_some())
    }

    pub fn push(&mut self, route: Route, row: Row) -> anyhow::Result<()> {
        let previous = self.last_rows.update(&key(&route), |_| self.len)?.unwrap_or(NO_ROW);
        let mut losses = Vec::new();
        for loss in row.losses {
            if !self.losses.contains(&loss) {
                self.losses.push(loss);
            }
            losses.extend(self.losses.iter().position(|known| *known == loss));
        }

        let stored = StoredRow { previous, route, line: row.line, text: row.text, links: row.links, losses };
        let json = serde_json::to_vec(&stored)?;
        let record = [&(json.len() as u64).to_le_bytes()[..], &json].concat();
        self.file.write_all_at(&record, self.len)?;
        self.len += record.len() as u64;
        Ok(())
    }

    /// Each path in turn, in the order of their first rows.
    pub fn next_path(&mut self) -> anyhow::Result<Option<SpooledPath>> {
        while self.cursor < self.len {
            let (stored, len) = self.read(self.cursor)?;
            self.cursor += len;
            if stored.previous == NO_ROW {
                let last_row = self.last_rows.get(&key(&stored.route))?.expect("each row's path is in the map");
                return Ok(Some(SpooledPath { route: stored.route, last_row }));
            }
        }
        Ok(None)
    }

    pub fn row(&self, offset: u64) -> anyhow::Result<SpooledRow> {
        let (StoredRow { previous, route, line, text, links, losses }, _) = self.read(offset)?;
        let mut row = Row::new(line, text, |_| links);
        row.losses = losses.into_iter().map(|index| self.losses[index]).collect();
        Ok(SpooledRow { route, row, previous: Some(previous).filter(|&offset| offset != NO_ROW) })
    }

    /// The row at `offset`, and how many bytes it takes.
    fn read(&self, offset: u64) -> anyhow::Result<(StoredRow, u64)> {
        let mut len = [0; 8];
        self.file.read_exact_at(&mut len, offset)?;
        let mut json = vec![0; u64::from_le_bytes(len) as usize];
        self.file.read_exact_at(&mut json, offset + 8)?;
        Ok((serde_json::from_slice(&json)?, 8 + json.len() as u64))
    }
}
