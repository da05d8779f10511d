//! `carom links qr`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::Args;
use reqwest::Method;

use super::arguments::LinkSelector;
use super::output;
use crate::client::ApiClient;
use crate::wire::api::{Link, QrFormat, QrQuery, qr_file_name};

#[derive(Args)]
pub struct SaveQr {
    #[command(flatten)]
    link: LinkSelector,

    /// The file to write, or - for standard output [default: the link's code, as in sale.svg]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,

    /// The image's format [default: png if the file's name ends in .png, and otherwise svg]
    #[arg(long, value_enum)]
    format: Option<QrFormat>,

    /// The width and height, from 64 to 2048
    #[arg(long, value_name = "PIXELS")]
    size: Option<u32>,

    /// The colour of the squares, such as 0b7a63 [default: black]
    #[arg(long, value_name = "HEX")]
    color: Option<String>,

    /// The colour behind the squares [default: white]
    #[arg(long, value_name = "HEX")]
    background: Option<String>,
}

impl SaveQr {
    pub async fn run(self, api: &ApiClient, as_json: bool) -> anyhow::Result<()> {
        let Self { link, output: file, format, size, color, background } = self;
        let by_extension = || file.as_ref()?.extension()?.to_str()?.to_lowercase().parse().ok();
        let format: QrFormat = format.or_else(by_extension).unwrap_or_default();

        let query = QrQuery { domain: None, format: Some(format), size, color, background };
        let response = api.send(link.request(api, Method::GET, "/qr").await?.query(&query)).await?;
        let image = response.bytes().await.context("the image did not arrive whole")?;

        let file = match file {
            Some(file) if file == Path::new("-") => return Ok(std::io::stdout().write_all(&image)?),
            Some(file) => file,
            None => {
                let link: Link = api.call(link.request(api, Method::GET, "").await?).await?;
                qr_file_name(&link.short_code, format).into()
            }
        };
        std::fs::write(&file, image).with_context(|| format!("cannot write {}", file.display()))?;
        if as_json {
            output::json(&serde_json::json!({"file": file.to_string_lossy()}))
        } else {
            output::line(file.display())
        }
    }
}
