//! What an import could not carry, and on which lines.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Seek};
use std::path::Path;

use indicatif::HumanCount;

use crate::transfer::import::RULES_ONLY;

/// How many lines the summary names for each kind of loss.
const LINES_MAX: usize = 20;

#[derive(Default)]
struct Loss {
    rows: u64,
    first_lines: Vec<u64>,
}

#[derive(Default)]
pub struct LossLog {
    kinds: BTreeMap<String, Loss>,
    /// Every loss, in a temporary file.
    all: Option<csv::Writer<File>>,
}

impl LossLog {
    pub fn add(&mut self, what: &str, line: u64) -> anyhow::Result<()> {
        let loss = self.kinds.entry(what.into()).or_default();
        loss.rows += 1;
        if loss.first_lines.len() < LINES_MAX {
            loss.first_lines.push(line);
            loss.first_lines.sort_unstable();
        }

        let all = match &mut self.all {
            Some(all) => all,
            none => {
                let all = none.insert(csv::Writer::from_writer(tempfile::tempfile()?));
                all.write_record(["line", "not carried over"])?;
                all
            }
        };
        Ok(all.write_record([&line.to_string(), what])?)
    }

    pub fn counts(&self) -> BTreeMap<String, u64> {
        self.kinds.iter().map(|(what, loss)| (what.clone(), loss.rows)).collect()
    }

    pub fn first_lines(&self) -> BTreeMap<String, Vec<u64>> {
        self.kinds.iter().map(|(what, loss)| (what.clone(), loss.first_lines.clone())).collect()
    }

    /// Whether there are more lines than the summary names.
    pub fn is_abridged(&self) -> bool {
        self.kinds.values().any(|loss| loss.rows > LINES_MAX as u64)
    }

    pub fn save(&mut self, path: &Path) -> io::Result<()> {
        let Some(all) = self.all.take() else { return Ok(()) };
        let mut all = all.into_inner().map_err(|error| error.into_error())?;
        all.rewind()?;
        io::copy(&mut all, &mut File::create(path)?).map(drop)
    }

    pub fn describe(&self) -> impl Iterator<Item = String> {
        self.kinds.iter().map(|(what, Loss { rows, first_lines })| {
            let label = if *rows == 1 { "line" } else { "lines" };
            let lines: Vec<String> = first_lines.iter().map(u64::to_string).collect();
            let more = if *rows > lines.len() as u64 { " and others" } else { "" };
            let heading = if what == RULES_ONLY { "Imported with rules only" } else { "Not carried over" };
            format!("{heading}: {} with {what}; {label} {}{more}", HumanCount(*rows), lines.join(", "))
        })
    }
}
