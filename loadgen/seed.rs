//! Making links through the API.

use std::time::Duration;

use anyhow::Context;
use carom::client::expect_success;
use carom::wire::api::{BULK_LINKS_MAX, Bulk, BulkResult, BulkResults, NewLink};
use futures_util::{StreamExt, stream};
use url::Url;

use crate::links::{Links, Saved};
use crate::options::Options;
use crate::progress::progress_bar;
use crate::server::Server;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const CONCURRENT_REQUESTS: usize = 3;

/// A destination of 100 bytes that no other number gives.
pub fn destination(number: u64) -> String {
    format!("https://shop.example/catalogue/item/{number:016x}?utm_source=newsletter&utm_campaign=autumn-sale1")
}

/// A client that verifies the server as the load does, and the URL of the bulk call.
fn bulk_client(options: &Options, server: &Server) -> anyhow::Result<(reqwest::Client, Url)> {
    let mut url = options.url.url().join("/api/v1/bulk")?;
    let mut builder =
        reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).timeout(REQUEST_TIMEOUT);
    let Some(tls) = &server.tls else { return Ok((builder.tls_certs_only([]).build()?, url)) };

    if let rustls::pki_types::ServerName::DnsName(name) = &tls.names[0] {
        url.set_host(Some(name.as_ref()))?;
        builder = builder.resolve(name.as_ref(), server.address);
    }
    Ok((builder.tls_backend_preconfigured(tls.config.clone()).build()?, url))
}

pub fn seed(options: &Options, server: &Server, count: usize, saved: &Saved) -> anyhow::Result<Links> {
    let (client, url) = bulk_client(options, server)?;
    let key = options.key.as_ref().map(|key| key.reveal()).unwrap_or_default();
    let create = async |start: usize| {
        let destinations: Vec<String> =
            (start..count.min(start + BULK_LINKS_MAX)).map(|_| destination(rand::random())).collect();
        let links =
            destinations.iter().map(|long_url| NewLink { long_url: long_url.clone(), ..NewLink::default() }).collect();
        let response = client.post(url.clone()).bearer_auth(key).json(&Bulk { links }).send().await?;
        let created: BulkResults =
            expect_success(response).await?.json().await.context("cannot read the response; is it Carom's API?")?;
        anyhow::ensure!(created.results.len() == destinations.len(), "the server gave the wrong number of results");
        let pair = |(result, destination)| match result {
            BulkResult::Link(link) => Ok((link.short_code, destination)),
            BulkResult::Problem(problem) => Err(problem.into()),
        };
        created.results.into_iter().zip(destinations).map(pair).collect::<anyhow::Result<Vec<(String, String)>>>()
    };
    let (mut links, bar) =
        (Links::default(), progress_bar(count as u64, "seeding {bar:30} {human_pos}/{human_len} {eta} left"));
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut batches = std::pin::pin!(
            stream::iter((0..count).step_by(BULK_LINKS_MAX)).map(&create).buffer_unordered(CONCURRENT_REQUESTS)
        );
        while let Some(batch) = batches.next().await {
            let batch = batch.map_err(|error| error.context("cannot seed links"))?;
            saved.append(batch.iter().map(|(code, destination)| (code.as_str(), destination.as_str())))?;
            batch.iter().for_each(|(code, destination)| links.push(code, destination, 302));
            bar.inc(batch.len() as u64);
        }
        bar.finish_and_clear();
        Ok(links)
    })
}
