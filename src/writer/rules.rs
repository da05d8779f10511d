//! What a link must satisfy before it is stored, and how a stored one is shown.

use percent_encoding::percent_decode_str;

use super::store::{Draft, OwnerId, StoredLink};
use crate::config::WriterSettings;
use crate::link::time::Time;
use crate::link::{Code, Destination, DomainId, Host, PublicUrl, Schemes};
use crate::protocol::Problem;
use crate::protocol::api::{Link, NewLink};

pub struct Rules {
    public_url: PublicUrl,
    schemes: Schemes,
}

impl Rules {
    pub fn new(public_url: PublicUrl, settings: &WriterSettings) -> Self {
        Self { public_url, schemes: Schemes::new(&settings.allow_scheme) }
    }

    pub fn draft(&self, new: NewLink, owner: OwnerId) -> Result<Draft, Problem> {
        let alias = new
            .custom_alias
            .as_deref()
            .map(Code::parse)
            .transpose()
            .map_err(|cause| Problem::field("custom_alias", cause))?;
        if new.expires_at.is_some_and(|expiry| expiry <= Time::now()) {
            return Err(Problem::field("expires_at", "it is in the past"));
        }
        if new.starts_at.zip(new.expires_at).is_some_and(|(start, expiry)| start >= expiry) {
            return Err(Problem::field("starts_at", "it must be before expires_at"));
        }
        Ok(Draft {
            domain: self.domain(new.domain.as_deref())?,
            alias,
            owner,
            destination: self.destination(&new.long_url)?,
            status: new.redirect_status.unwrap_or_default(),
            forward_query: new.forward_query.unwrap_or_default(),
            starts_at: new.starts_at,
            expires_at: new.expires_at,
        })
    }

    pub fn domain(&self, name: Option<&str>) -> Result<DomainId, Problem> {
        match name {
            None | Some("default") => Ok(DomainId::DEFAULT),
            Some(name) if name.parse().ok() == Host::of(self.public_url.url()) => Ok(DomainId::DEFAULT),
            Some(name) => Err(Problem::field("domain", format!("{name:.80?} is not a registered domain"))),
        }
    }

    fn destination(&self, given: &str) -> Result<Destination, Problem> {
        let destination =
            Destination::parse(given, &self.schemes).map_err(|cause| Problem::field("long_url", cause))?;
        let url = destination.url();
        if self.public_url.serves(url) && !Code::is_reserved(&percent_decode_str(&url.path()[1..]).decode_utf8_lossy())
        {
            return Err(Problem::field(
                "long_url",
                "it is one of this server's own short links; give the page that it leads to",
            ));
        }
        Ok(destination)
    }

    pub fn show(&self, link: StoredLink) -> Link {
        Link {
            short_url: format!("{}/{}", self.public_url, link.code.as_path()),
            short_code: link.code.to_string(),
            long_url: link.long_url,
            custom_alias: link.is_alias.then(|| link.code.to_string()),
            domain: None,
            created_at: link.created_at,
            expires_at: link.expires_at,
            starts_at: link.starts_at,
            redirect_status: link.status,
            forward_query: link.forward_query,
            click_count: link.clicks,
        }
    }
}
