//! The settings of automatic certificates.

use clap::Args;
use url::{Host, Url};

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "HTTPS")]
pub struct AcmeSettings {
    /// Get and renew a certificate for the host of --public-url and for every registered domain. The CA must be able to
    /// reach an edge on port 80 of each host. Passing this accepts the CA's terms of service
    #[arg(long)]
    pub acme: bool,

    /// An address at which the CA may write to you
    #[arg(long, value_name = "ADDRESS", value_parser = parse_email)]
    pub acme_email: Option<String>,

    /// The CA's ACME directory. To trust a private CA, name its root certificate in the variable SSL_CERT_FILE
    #[arg(
        long,
        value_name = "URL",
        default_value = "https://acme-v02.api.letsencrypt.org/directory",
        value_parser = parse_directory
    )]
    pub acme_directory: Url,
}

/// The address goes into a `mailto:` URL, which must name one recipient and have no query.
fn parse_email(text: &str) -> Result<String, &'static str> {
    let is_plain =
        |part: &str| !part.is_empty() && part.chars().all(|c| c.is_ascii_graphic() && !"@,:?#%<>".contains(c));
    match text.split_once('@') {
        Some((name, host)) if is_plain(name) && is_plain(host) => Ok(text.into()),
        _ => Err("give one email address, such as ops@example.com"),
    }
}

fn parse_directory(text: &str) -> Result<Url, &'static str> {
    let is_loopback = |url: &Url| match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        _ => false,
    };
    match Url::parse(text) {
        Ok(url) if url.scheme() == "https" || url.scheme() == "http" && is_loopback(&url) => Ok(url),
        _ => Err("give an https URL, such as https://acme-staging-v02.api.letsencrypt.org/directory"),
    }
}
