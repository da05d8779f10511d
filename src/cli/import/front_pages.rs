//! Setting a domain's root URL from a row of the file. Some products export the front page as if it were a link.

use std::collections::HashMap;

use reqwest::Method;

use crate::client::{ApiClient, has_status};
use crate::transfer::import::FrontPage;
use crate::wire::api::{DomainChange, DomainSettings, ImportMode, ImportOutcome, Imported};

pub struct FrontPages<'a> {
    api: &'a ApiClient,
    mode: ImportMode,
    /// The front pages that a dry run would have set so far, by the domain's API path.
    simulated: HashMap<String, String>,
}

impl<'a> FrontPages<'a> {
    pub fn new(api: &'a ApiClient, mode: ImportMode) -> Self {
        Self { api, mode, simulated: HashMap::new() }
    }

    /// Like a link, a front page that leads somewhere else is replaced only by an overwrite.
    pub async fn set(&mut self, page: &FrontPage) -> anyhow::Result<Imported> {
        let path = format!("domains/{}", page.domain.as_deref().unwrap_or("default"));
        let stored = match self.api.get::<DomainSettings>(&path).await {
            Ok(domain) => domain.root_url,
            // A dry run has not registered the file's domains.
            Err(error) if self.mode.dry_run && has_status(&error, 404) => None,
            Err(error) if has_status(&error, 403) => {
                let detail = Some("this row is a domain's front page, which only an admin can set".into());
                return Ok(Imported { detail, ..ImportOutcome::Refused.into() });
            }
            Err(error) => return Err(error),
        };
        let outcome = match self.simulated.get(&path).or(stored.as_ref()) {
            None => ImportOutcome::Created,
            Some(url) if *url == page.url => return Ok(ImportOutcome::Unchanged.into()),
            Some(_) if self.mode.overwrite => ImportOutcome::Updated,
            Some(url) => {
                let detail = format!("the front page already leads to {url:.200}; --overwrite replaces it");
                return Ok(Imported { detail: Some(detail), ..ImportOutcome::Conflict.into() });
            }
        };

        if self.mode.dry_run {
            self.simulated.insert(path, page.url.clone());
            return Ok(outcome.into());
        }
        let change = DomainChange { root_url: Some(Some(page.url.clone())), ..DomainChange::default() };
        match self.api.fetch::<DomainSettings>(Method::PATCH, &path, &change).await {
            Ok(_) => Ok(outcome.into()),
            Err(error) if has_status(&error, 400) => {
                Ok(Imported { detail: Some(error.to_string()), ..ImportOutcome::Refused.into() })
            }
            Err(error) => Err(error),
        }
    }
}
