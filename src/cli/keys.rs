//! `carom keys`.

use clap::{Args, Subcommand};
use reqwest::Method;

use super::connect::Connect;
use super::output;
use crate::config::Secret;
use crate::protocol::api::{CreatedKey, NewKey, Role};
use crate::writer::keys;
use crate::writer::store::Store;

#[derive(Subcommand)]
pub enum Keys {
    /// Make a key, and print it this once
    Create(Create),
}

#[derive(Args)]
pub struct Create {
    #[arg(long, value_enum)]
    role: Role,

    /// Whose links the key makes and sees [default: the role's name]
    #[arg(long, value_name = "NAME")]
    owner: Option<String>,

    /// Write to this database and not through a server, as for the first key
    #[arg(long, value_name = "URL", env = "CAROM_DATABASE_URL", hide_env_values = true)]
    database_url: Option<Secret>,

    #[command(flatten)]
    connect: Connect,
}

impl Keys {
    pub async fn run(self) -> anyhow::Result<()> {
        let Self::Create(Create { role, owner, database_url, connect }) = self;
        let new = NewKey { role, owner };
        let created: CreatedKey = match database_url {
            Some(url) => keys::create(&Store::open(&url).await?, new).await?,
            None => {
                let api = connect.client()?;
                api.call(api.request(Method::POST, "keys").json(&new)).await?
            }
        };
        output::line(created.key)
    }
}
