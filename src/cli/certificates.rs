//! `carom certificates`.

use std::time::{Duration, Instant};

use anyhow::bail;
use clap::{Args, Subcommand};
use reqwest::Method;

use super::connect::ConnectArgs;
use super::output::{self, or_dash};
use crate::client::ApiClient;
use crate::link::Host;
use crate::wire::api::{self, CertificateQuery, CertificateState, HostCertificate};

const RENEW_TIMEOUT: Duration = Duration::from_secs(180);
const POLL_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Args)]
#[command(after_help = "Examples:
  carom certificates list --failing
  carom certificates renew go.example.com")]
pub struct Certificates {
    #[command(subcommand)]
    action: Option<Action>,

    #[command(flatten)]
    connect: ConnectArgs,
}

#[derive(Subcommand)]
enum Action {
    /// List each host's issuer, expiry, next order and last error
    List {
        /// List only the hosts whose last order failed
        #[arg(long)]
        failing: bool,
    },
    /// Order a host's certificate now, such as after correcting its DNS, and wait for the result
    Renew {
        /// The host name, or `default` for the host of --public-url
        host: Host,
    },
}

impl Certificates {
    pub async fn run(self) -> anyhow::Result<()> {
        let api = self.connect.client()?;
        match self.action.unwrap_or(Action::List { failing: false }) {
            Action::List { failing } => {
                let all = list(&api, failing).await?;
                if self.connect.json {
                    return output::json(&all);
                }
                if all.certificates.is_empty() && !failing {
                    eprintln!("There are no automatic certificates. To get them, start the server with --acme.");
                }
                print_table(&all.certificates)
            }
            Action::Renew { host } => {
                let renewed = renew(&api, &host).await?;
                if self.connect.json { output::json(&renewed) } else { print_table(&[renewed]) }
            }
        }
    }
}

async fn list(api: &ApiClient, failing: bool) -> anyhow::Result<api::Certificates> {
    let mut query = CertificateQuery { cursor: None, limit: Some(1000), failing: Some(failing) };
    let mut certificates = Vec::new();
    loop {
        let page: api::Certificates = api.call(api.request(Method::GET, "certificates").query(&query)).await?;
        certificates.extend(page.certificates);
        query.cursor = page.next_cursor;
        if query.cursor.is_none() {
            return Ok(api::Certificates { certificates, next_cursor: None });
        }
    }
}

async fn renew(api: &ApiClient, host: &Host) -> anyhow::Result<HostCertificate> {
    let (path, started) = (format!("certificates/{host}"), Instant::now());
    let mut certificate: HostCertificate = api.call(api.request(Method::POST, &format!("{path}/renew"))).await?;
    loop {
        match certificate.state {
            CertificateState::Valid => return Ok(certificate),
            CertificateState::Failing => bail!(
                "cannot get a certificate for {}: {}; the next attempt is at {}",
                certificate.host,
                or_dash(certificate.error),
                output::time(certificate.next_attempt_at)
            ),
            _ if started.elapsed() > RENEW_TIMEOUT => bail!(
                "the order for {} has not finished yet, and goes on in the background; see `carom certificates list`",
                certificate.host
            ),
            CertificateState::Waiting | CertificateState::Ordering => tokio::time::sleep(POLL_INTERVAL).await,
        }
        certificate = api.get(&path).await?;
    }
}

fn print_table(certificates: &[HostCertificate]) -> anyhow::Result<()> {
    let row = |certificate: &HostCertificate| {
        [
            certificate.host.clone(),
            certificate.state.to_string(),
            or_dash(certificate.issuer.as_ref()),
            or_dash(certificate.expires_at.map(output::time)),
            output::time(certificate.next_attempt_at),
            or_dash(certificate.error.as_ref()),
        ]
    };
    output::table(["HOST", "STATE", "ISSUER", "EXPIRES", "NEXT ATTEMPT", "LAST ERROR"], certificates.iter().map(row))
}
