//! `carom database`.

use std::cell::Cell;

use clap::{Args, Subcommand};
use indicatif::HumanBytes;

use crate::config::Secret;
use crate::writer::store::{Distributor, Progress};

#[derive(Args)]
pub struct Database {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Spread the large tables over the workers of a Citus cluster, while Carom runs. It is safe to run again
    #[command(after_help = "Example:\n  carom database distribute --database-url postgres://carom@coordinator/carom")]
    Distribute {
        /// The database on the cluster's coordinator. Prefer the environment variable, because other users of this
        /// machine can see arguments
        #[arg(long, value_name = "URL", env = "CAROM_DATABASE_URL", hide_env_values = true)]
        database_url: Secret,
        /// How many shards each table gets, which is the most workers that can share it [default: 4 for each worker]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=4096))]
        shards: Option<u32>,
    },
}

impl Database {
    pub async fn run(self) -> anyhow::Result<()> {
        let Command::Distribute { database_url, shards } = self.command;
        let distributor = Distributor::open(&database_url).await?;
        let has_skipped = Cell::new(false);
        let on_progress = |table: &str, progress: Progress| {
            has_skipped.set(has_skipped.get() || matches!(progress, Progress::AlreadyDistributed { .. }));
            report(table, progress);
        };
        distributor.run(shards, on_progress).await?;

        if shards.is_some() && has_skipped.get() {
            eprintln!("--shards had no effect on the tables that were already distributed, or are colocated with one.");
        }
        eprintln!("Every large table is distributed. Workers that take shards: {}.", distributor.workers);
        Ok(())
    }
}

fn report(table: &str, progress: Progress) {
    match progress {
        Progress::WaitingForCopy => eprintln!("{table}: waiting for a copy that another run began"),
        Progress::WaitingForLock => eprintln!("{table}: waiting for the transactions that are using it"),
        Progress::Copying { table_bytes, copied_bytes } => {
            eprintln!("{table}: copied {} of about {}", HumanBytes(copied_bytes), HumanBytes(table_bytes));
        }
        Progress::Distributed { shards } => eprintln!("{table}: distributed, in {shards} shards"),
        Progress::AlreadyDistributed { shards } => eprintln!("{table}: already distributed, in {shards} shards"),
    }
}
