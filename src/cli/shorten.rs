//! `carom shorten`.

use clap::Args;
use reqwest::Method;

use super::connect::ConnectArgs;
use super::guard_options::GuardArgs;
use super::link_options::NewOptionArgs;
use super::output;
use super::routing_options::print_warning;
use crate::wire::api::{Link, NewLink};

#[derive(Args)]
#[command(after_help = "Example:\n  carom shorten https://example.com/autumn-sale --alias sale --expires 30d")]
pub struct Shorten {
    /// The destination: the URL that the short link redirects to
    #[arg(value_name = "URL")]
    long_url: String,

    /// Choose the code, which is the part of the short URL after the slash [default: a generated code]
    #[arg(long, value_name = "CODE")]
    alias: Option<String>,

    /// The domain to create the link on, from `carom domains list`
    #[arg(long, value_name = "HOST")]
    domain: Option<String>,

    #[command(flatten)]
    options: NewOptionArgs,

    #[command(flatten)]
    guards: GuardArgs,

    /// A title, for finding the link later; visitors do not see it
    #[arg(long)]
    title: Option<String>,

    /// A tag, for finding the link later; repeatable
    #[arg(long = "tag", value_name = "TAG")]
    tags: Option<Vec<String>>,

    /// If you already have a link to this destination with the same options, print it instead of creating another
    #[arg(long)]
    reuse: bool,

    /// The length of the generated code, from 7 to 16; longer is harder to guess
    #[arg(long, value_name = "N")]
    code_length: Option<i64>,

    #[command(flatten)]
    connect: ConnectArgs,
}

impl Shorten {
    pub async fn run(self) -> anyhow::Result<()> {
        let new = NewLink {
            long_url: self.long_url,
            custom_alias: self.alias,
            domain: self.domain,
            title: self.title,
            tags: self.tags,
            reuse: Some(self.reuse),
            code_length: self.code_length,
            ..self.options.into_request()
        };
        let api = self.connect.client()?;
        let new = self.guards.add_to(new)?;
        let link: Link = api.fetch(Method::POST, "urls", &new).await?;
        print_warning(&link);
        if self.connect.json {
            return output::json(&link);
        }
        if let Some(token) = link.manage_token {
            eprintln!("To manage this link later, use CAROM_KEY={token}");
        }
        output::line(link.short_url)
    }
}
