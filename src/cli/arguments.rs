//! Reading the arguments that several commands share.

use clap::Args;
use reqwest::{Method, RequestBuilder};

use crate::client::ApiClient;
use crate::link::{Code, RedirectStatus, split_short_url};
use crate::wire::Problem;
use crate::wire::api::{InDomain, Link};

pub fn parse_status(text: &str) -> Result<RedirectStatus, String> {
    text.parse::<i64>().map_err(|_| "use 301, 302, 307 or 308".to_owned())?.try_into()
}

/// Parses a code or a short URL. For a short URL, the host is returned too.
pub fn parse_code(text: &str) -> Result<(Code, Option<String>), String> {
    let (host, code) = split_short_url(text);
    Ok((Code::parse(&code).map_err(|cause| cause.to_string())?, host.map(|host| host.to_string())))
}

#[derive(Args)]
pub struct LinkSelector {
    /// The link's code (sale), or its short URL (https://go.example.com/sale)
    #[arg(value_parser = parse_code)]
    pub code: (Code, Option<String>),

    /// The link's domain [default: the host of the short URL, or else the key's only domain, or else the default domain]
    #[arg(long, value_name = "HOST")]
    pub domain: Option<String>,
}

impl LinkSelector {
    /// Builds an API request for the link. `suffix`, such as `/stats`, follows the code in the path.
    pub async fn request(&self, api: &ApiClient, method: Method, suffix: &str) -> anyhow::Result<RequestBuilder> {
        let domain = self.domain_for(api, &method).await?;
        Ok(self.request_on(domain, api, method, suffix))
    }

    fn request_on(&self, domain: Option<String>, api: &ApiClient, method: Method, suffix: &str) -> RequestBuilder {
        api.request(method, &format!("urls/{}{suffix}", self.code.0.as_segment())).query(&InDomain { domain })
    }

    /// The domain to name in a request for the link.
    pub async fn domain_for(&self, api: &ApiClient, method: &Method) -> anyhow::Result<Option<String>> {
        let host = &self.code.1;
        let mut domain = self.domain.clone().or(host.clone());
        // As for a visitor, a host that is not registered means the default domain.
        if self.domain.is_none() && host.is_some() {
            let response = api.call::<Link>(self.request_on(host.clone(), api, Method::GET, "")).await;
            if response.is_err_and(|error| error.downcast_ref::<Problem>().is_some_and(|problem| problem.status == 400))
            {
                anyhow::ensure!(
                    method == Method::GET,
                    "{} is not a registered domain; give the code alone to change the default domain's link",
                    host.as_deref().unwrap_or_default()
                );
                domain = None;
            }
        }
        Ok(domain)
    }
}
