//! `carom export`.

use std::io::{BufRead, BufReader, BufWriter, Seek, Write, stdout};

use clap::{Args, ValueEnum};
use indicatif::HumanCount;
use reqwest::Method;

use super::connect::ConnectArgs;
use super::usage::UsageError;
use crate::client::{ApiClient, has_status};
use crate::link::{Code, Host};
use crate::transfer::DiskMap;
use crate::transfer::export::csv;
use crate::transfer::export::maps::{self, Losses, NGINX_END, NGINX_START, NginxKeys};
use crate::wire::api::{DomainSettings, ExportQuery, Line, NEXT_CURSOR_HEADER};

#[derive(Args)]
#[command(
    after_help = "Examples:\n  carom export > links.jsonl\n  carom export --format nginx --domain go.example.com > links.conf"
)]
pub struct Export {
    /// The output format. Only jsonl holds everything: csv lacks the domains' settings, and the maps for nginx and
    /// HAProxy hold only active links
    #[arg(long, value_enum, default_value_t = Format::Jsonl)]
    format: Format,

    /// For the nginx and haproxy formats: the domain whose links to export [default: the default domain]
    #[arg(long, value_name = "HOST")]
    domain: Option<Host>,

    #[command(flatten)]
    connect: ConnectArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    #[value(alias = "json")]
    Jsonl,
    Csv,
    Nginx,
    Haproxy,
}

async fn for_each_page(api: &ApiClient, mut take: impl FnMut(&[u8]) -> anyhow::Result<()>) -> anyhow::Result<()> {
    let mut cursor = None;
    loop {
        let response = api.send(api.request(Method::GET, "export").query(&ExportQuery { cursor })).await?;
        cursor =
            response.headers().get(NEXT_CURSOR_HEADER).map(|next| anyhow::Ok(next.to_str()?.parse()?)).transpose()?;
        take(&response.bytes().await?)?;
        if cursor.is_none() {
            return Ok(());
        }
    }
}

/// The name by which an export knows the domain. Only an admin can ask for it.
async fn stored_host(api: &ApiClient, host: &Host) -> anyhow::Result<String> {
    match api.get::<DomainSettings>(&format!("domains/{host}")).await {
        Err(error) if has_status(&error, 403) => Ok(host.to_string()),
        found => Ok(found?.host),
    }
}

fn lines(page: &[u8]) -> serde_json::Result<impl Iterator<Item = Line> + use<>> {
    serde_json::Deserializer::from_slice(page).into_iter().collect::<Result<Vec<Line>, _>>().map(Vec::into_iter)
}

/// Calls `take` with the code and destination of each link that belongs in a map for `domain`.
async fn for_each_map_entry(
    api: &ApiClient,
    domain: Option<&str>,
    losses: &mut Losses,
    mut take: impl FnMut(&Code, &str) -> std::io::Result<()>,
) -> anyhow::Result<()> {
    for_each_page(api, |page| {
        for line in lines(page)? {
            if let Some((code, destination)) = maps::map_entry(line, domain, losses) {
                take(&code, &destination)?;
            }
        }
        Ok(())
    })
    .await
}

impl Export {
    pub async fn run(self) -> anyhow::Result<()> {
        let (api, mut out, mut losses) = (self.connect.client()?, BufWriter::new(stdout()), Losses::new());
        let domain = match (&self.domain, self.format) {
            (None, _) => None,
            (Some(_), Format::Jsonl | Format::Csv) => {
                return Err(UsageError("--domain is for the nginx and haproxy formats".into()).into());
            }
            (Some(host), _) => Some(stored_host(&api, host).await?).filter(|host| host != "default"),
        };
        match self.format {
            Format::Jsonl => for_each_page(&api, |page| Ok(out.write_all(page)?)).await?,
            Format::Csv => {
                csv::write_header(&mut out)?;
                for_each_page(&api, |page| Ok(csv::write_rows(lines(page)?, &mut out).map_err(std::io::Error::from)?))
                    .await?;
            }
            Format::Haproxy => {
                for_each_map_entry(&api, domain.as_deref(), &mut losses, |code, destination| {
                    out.write_all(maps::haproxy_line(code, destination).as_bytes())
                })
                .await?;
            }
            Format::Nginx => {
                let (mut entries, mut count) = (BufWriter::new(tempfile::tempfile()?), 0);
                for_each_map_entry(&api, domain.as_deref(), &mut losses, |code, destination| {
                    count += 1;
                    writeln!(entries, "{code}\t{destination}")
                })
                .await?;
                write_nginx_map(&entries.into_inner()?, count, &mut out)?;
            }
        }

        for (what, links) in losses {
            eprintln!("{} links were {what}", HumanCount(links));
        }
        Ok(out.flush()?)
    }
}

/// Writes the map from `entries`, which has a code and a destination on each line. The first pass finds the codes that
/// differ only in case, and the second writes.
fn write_nginx_map(mut entries: &std::fs::File, count: u64, out: &mut impl Write) -> std::io::Result<()> {
    let mut keys = NginxKeys(DiskMap::new(count)?);
    out.write_all(NGINX_START.as_bytes())?;
    for is_writing in [false, true] {
        entries.rewind()?;
        for line in BufReader::new(entries).lines() {
            let line = line?;
            let (code, destination) = line.split_once('\t').expect("it was written with a tab");
            if is_writing { out.write_all(keys.line(code, destination)?.as_bytes())? } else { keys.count(code)? }
        }
    }
    out.write_all(NGINX_END.as_bytes())
}
