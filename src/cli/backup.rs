//! `carom backup`.

use std::path::PathBuf;

use anyhow::ensure;
use clap::Args;

use crate::config::{DataDir, Secret};
use crate::supervisor::backup;
use crate::writer::store::is_distributed;

#[derive(Args)]
#[command(
    after_help = "Example:\n  carom backup /var/backups/carom.backup\n  carom serve --restore /var/backups/carom.backup"
)]
pub struct Backup {
    /// The backup file to write. It contains API keys, so it is made readable only by you
    file: PathBuf,
    /// The data directory of the `carom serve` to back up, which must be running on this machine
    #[arg(long, value_name = "DIR", env = "CAROM_DATA_DIR", hide_env_values = true)]
    data_dir: Option<PathBuf>,
    /// Back up this Postgres database instead of the private one of `carom serve`. Prefer the environment variable,
    /// because other users of this machine can see arguments
    #[arg(long, value_name = "URL", env = "CAROM_DATABASE_URL", hide_env_values = true)]
    database_url: Option<Secret>,
}

impl Backup {
    pub async fn run(self) -> anyhow::Result<()> {
        if let Some(url) = &self.database_url {
            // Such a dump could have links without their owners, whose ids a restored database would give to others.
            ensure!(
                !is_distributed(url).await?,
                "this database is wholly or partly distributed, so a dump of it may not be consistent; back up \
                 every node with its WAL and call citus_create_restore_point, as docs/scaling.md describes"
            );
        }

        backup::write(&self.file, &DataDir::choose(self.data_dir.as_deref())?, self.database_url.as_ref())?;
        eprintln!("Wrote {} ({}).", self.file.display(), indicatif::HumanBytes(self.file.metadata()?.len()));
        Ok(())
    }
}
