//! `carom table`: checking or rescuing an edge's table from its files alone, whether or not the edge is running.

use std::io::{BufWriter, Write};
use std::path::PathBuf;

use anyhow::ensure;
use clap::{Args, Subcommand};

use super::output;
use crate::config::DataDir;
use crate::table::{SHARDS, TableInspector};
use crate::transfer::export::export_table;
use crate::wire::api::TABLE_EXPORT_HEADER;

#[derive(Args)]
#[command(after_help = "Example:\n  carom table export --data-dir /var/lib/carom-edge | carom import - --overwrite")]
pub struct Table {
    #[command(subcommand)]
    action: Action,

    /// The edge's data directory
    #[arg(long, global = true, value_name = "DIR", env = "CAROM_DATA_DIR", hide_env_values = true)]
    data_dir: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Action {
    /// Check the table's records and indexes for damage
    Verify,
    /// Print the table as JSON Lines, for `carom import` to recover the changes that a restored backup lacks. A table
    /// has no titles, tags or clicks, and a bounded edge's has only some of the links
    Export,
}

impl Table {
    pub fn run(self) -> anyhow::Result<()> {
        let data_dir = DataDir::choose(self.data_dir.as_deref())?;
        let table = TableInspector::open(&data_dir.table())?;
        if table.manifest.partial.is_some() {
            eprintln!("This is a bounded edge's table: it holds new and popular links, and may not be everything.");
        }
        match self.action {
            Action::Verify => verify(&table),
            Action::Export => export(&table, crate::edge::edge_id(&data_dir, &table.manifest)),
        }
    }
}

fn verify(table: &TableInspector) -> anyhow::Result<()> {
    table.domains()?;
    let (mut links, mut damaged_shards) = (0, 0);
    for shard in 0..SHARDS {
        if let Some(damage) = table.shard(shard, |record| links += usize::from(!record.is_auxiliary()))? {
            eprintln!("shard {shard}: {damage}");
            damaged_shards += 1;
        }
    }
    ensure!(
        damaged_shards == 0,
        "{damaged_shards} of the {SHARDS} shards are damaged; a running edge repairs them by fetching their links from the writer"
    );
    output::line(format_args!("{links} links and tombstones; no damage was found"))
}

fn export(table: &TableInspector, edge_id: String) -> anyhow::Result<()> {
    let mut out = BufWriter::new(std::io::stdout());
    writeln!(out, "{TABLE_EXPORT_HEADER}")?;
    export_table(table, edge_id, |line| Ok(writeln!(out, "{}", serde_json::to_string(&line)?)?))?;
    Ok(out.flush()?)
}
