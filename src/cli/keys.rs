//! `carom keys`.

use clap::{Args, Subcommand};
use reqwest::Method;

use super::connect::ConnectArgs;
use super::link_options::parse_when;
use super::output::{self, or_dash};
use crate::config::Secret;
use crate::link::time::Time;
use crate::wire::api;
use crate::wire::api::{Key, NewKey, Role};
use crate::writer::store::Store;
use crate::writer::{Actor, keys};

#[derive(Args)]
#[command(after_help = "Examples:
  carom keys create --role user --owner marketing --rate 100 --domain go.example.com
  carom keys create --role reader --owner marketing --name dashboard --expires 90d
  CAROM_DATABASE_URL=postgres://carom@db/carom carom keys create --role admin
  carom keys revoke 3")]
pub struct Keys {
    #[command(subcommand)]
    action: Action,

    /// Work directly on this Postgres database instead of through a server. Use it to create the first key
    #[arg(
        long,
        global = true,
        value_name = "URL",
        env = "CAROM_DATABASE_URL",
        hide_env_values = true,
        help_heading = "Server"
    )]
    database_url: Option<Secret>,

    #[command(flatten)]
    connect: ConnectArgs,
}

#[derive(Subcommand)]
enum Action {
    /// Create a key and print it. The key cannot be shown again
    Create {
        /// What the key may do
        #[arg(long, value_enum)]
        role: Role,

        /// What the key is for. Lists and the audit log show this name
        #[arg(long)]
        name: Option<String>,

        /// When the key stops working: a time such as 2030-01-31T12:00:00Z, or a span from now such as 90d [default: never]
        #[arg(long, value_name = "WHEN", value_parser = parse_when)]
        expires: Option<Time>,

        /// The user whose links the key creates and sees. To replace a key, give the old key's owner [default: a new user]
        #[arg(long, value_name = "NAME")]
        owner: Option<String>,

        /// The most links that the key may create per minute [default: the writer's --user-rate]
        #[arg(long, value_name = "N")]
        rate: Option<u32>,

        /// The most links that the key may create in total [default: no limit]
        #[arg(long, value_name = "N")]
        quota: Option<u32>,

        /// Let the key create links only on this domain, which may be `default`; repeatable [default: any domain]
        #[arg(long = "domain", value_name = "HOST", value_delimiter = ',')]
        domains: Option<Vec<String>>,
    },
    /// List the keys
    List,
    /// Stop a key from working; its owner's links stay
    Revoke {
        /// The key's ID, from `carom keys list`
        id: i64,
    },
}

impl Keys {
    pub async fn run(self) -> anyhow::Result<()> {
        let store = if let Some(url) = &self.database_url { Some(Store::open(url).await?) } else { None };
        let connect = || self.connect.client();
        match self.action {
            Action::Create { role, name, expires, owner, rate, quota, domains } => {
                let new = NewKey { role, name, expires_at: expires, owner, rate, quota, domains };
                let key: Key = match &store {
                    Some(store) => keys::create(store, Actor::Command, new).await?,
                    None => connect()?.fetch(Method::POST, "keys", &new).await?,
                };
                if self.connect.json {
                    return output::json(&key);
                }
                eprintln!("Key {}, for the owner {}. It is shown only this once.", key.id, key.owner);
                output::line(key.key.unwrap_or_default())
            }
            Action::List => {
                let all = match &store {
                    Some(store) => api::Keys { keys: store.keys(None).await? },
                    None => connect()?.get("keys").await?,
                };
                if self.connect.json {
                    output::json(&all)
                } else {
                    output::table(HEADINGS, all.keys.into_iter().map(row))
                }
            }
            Action::Revoke { id } => match &store {
                Some(store) => Ok(keys::revoke(store, Actor::Command, id).await?),
                None => connect()?.delete(&format!("keys/{id}")).await,
            },
        }
    }
}

const HEADINGS: [&str; 12] =
    ["ID", "ROLE", "OWNER", "RATE", "QUOTA", "DOMAINS", "CREATED", "REVOKED", "EXPIRES", "LAST USED", "PREFIX", "NAME"];

fn row(key: Key) -> [String; 12] {
    let (quota, domains) =
        (key.quota.map(|quota| format!("{} of {quota}", key.quota_used)), key.domains.map(|hosts| hosts.join(",")));
    [
        key.id.to_string(),
        key.role.to_string(),
        key.owner,
        or_dash(key.rate),
        or_dash(quota),
        or_dash(domains),
        output::time(key.created_at),
        or_dash(key.revoked_at.map(output::time)),
        or_dash(key.expires_at.map(output::time)),
        or_dash(key.last_used_at.map(output::time)),
        or_dash(key.prefix),
        or_dash(key.name),
    ]
}

#[derive(Args)]
pub struct LoginLink {
    #[command(flatten)]
    connect: ConnectArgs,
}

impl LoginLink {
    pub async fn run(self) -> anyhow::Result<()> {
        let link = self.connect.client()?.login_link().await?;
        if self.connect.json { output::json(&link) } else { output::line(link.url) }
    }
}
