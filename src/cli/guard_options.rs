//! A link's password and click limit on the command line.

use std::io::IsTerminal;

use anyhow::Context;
use clap::Args;

use crate::config::Secret;
use crate::wire::api::{Link, LinkChange, NewLink};

#[derive(Args)]
pub struct GuardArgs {
    /// Make visitors enter this password. Other users of this machine can see arguments, so prefer --ask-password
    #[arg(long)]
    password: Option<Secret>,

    /// Read the password from a prompt, or from the first line of standard input if that is not a terminal
    #[arg(long, visible_alias = "password-stdin", conflicts_with = "password")]
    ask_password: bool,

    /// How many visits get the destination before the link expires. The clicks that a link already has count
    #[arg(long, value_name = "N")]
    max_clicks: Option<u64>,
}

impl GuardArgs {
    fn password(&self) -> anyhow::Result<Option<String>> {
        if !self.ask_password {
            return Ok(self.password.as_ref().map(|password| password.reveal().into()));
        }

        let password = if std::io::stdin().is_terminal() {
            rpassword::prompt_password("The link's password: ")
        } else {
            std::io::stdin().lines().next().unwrap_or(Ok(String::new()))
        };
        password.map(Some).context("cannot read the password")
    }

    pub fn add_to(&self, new: NewLink) -> anyhow::Result<NewLink> {
        Ok(NewLink { password: self.password()?, max_clicks: self.max_clicks, ..new })
    }
}

// For `carom links edit`, whose arguments can also remove a guard.
#[derive(Args)]
pub struct EditGuardArgs {
    #[command(flatten)]
    set: GuardArgs,

    /// Remove the link's password
    #[arg(long, conflicts_with_all = ["password", "ask_password"])]
    no_password: bool,

    /// Remove the link's click limit
    #[arg(long, conflicts_with = "max_clicks")]
    no_max_clicks: bool,
}

impl EditGuardArgs {
    pub fn add_to(&self, change: LinkChange) -> anyhow::Result<LinkChange> {
        Ok(LinkChange {
            password: if self.no_password { Some(None) } else { self.set.password()?.map(Some) },
            max_clicks: if self.no_max_clicks { Some(None) } else { self.set.max_clicks.map(Some) },
            ..change
        })
    }
}

/// The link's guards, as named values for `output::facts`.
pub fn guard_facts(link: &Link) -> Vec<(&'static str, String)> {
    let mut facts = Vec::new();
    if link.has_password {
        facts.push(("password", "set".into()));
    }
    if let Some(limit) = link.max_clicks {
        facts.push(("click limit", format!("{} of {limit} used", link.clicks_used.unwrap_or(0))));
    }
    facts
}
