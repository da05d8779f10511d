//! Importing a chunk of lines. Postgres stores one piece of it while the next is being checked.

mod intake;
mod settle;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tokio::task::JoinSet;

use super::Writer;
use super::caller::Caller;
use super::commit::Order;
use super::site::Site;
use super::store::{CodeWish, Draft, StoredLink};
use crate::link::Code;
use crate::protocol::Problem;
use crate::protocol::api::{BulkResult, Fate, ImportMode, Imported};
use intake::{Intake, Piece};
use settle::{Incoming, not_imported, settle_all};

/// Keeps the feed's lock to about 20 ms, so that single creates get their turn.
const PIECE_LINES: usize = 1000;
/// Postgres is idle until the first piece has been checked.
const FIRST_PIECE_LINES: usize = 200;

impl Writer {
    /// Sending the same lines again changes nothing, so a call that failed can be repeated.
    pub(super) async fn import(
        self: &Arc<Self>,
        caller: &Caller,
        lines: &[&[u8]],
        mode: ImportMode,
    ) -> Result<Vec<Imported>, Problem> {
        let site = Site::clone(&*self.site.refresh().await?);
        let mut intake = Intake { writer: self, caller, mode, site, owners: HashMap::new() };
        // A dry run stores nothing, so only lines of one piece can learn of each other.
        let (first, rest) = lines.split_at(if mode.dry_run { lines.len() } else { lines.len().min(FIRST_PIECE_LINES) });
        let mut pieces = std::iter::once(first).chain(rest.chunks(PIECE_LINES));
        let (mut results, mut storing) = (Vec::new(), JoinSet::<Result<Vec<Imported>, Problem>>::new());
        loop {
            let next = if let Some(lines) = pieces.next() { Some(intake.take(lines).await?) } else { None };
            if let Some(stored) = storing.join_next().await {
                results.extend(stored.expect("no task panics")?);
            }
            let Some(piece) = next else { return Ok(results) };
            // Codes that have all been free so far are likely to go on being so.
            let looks_new = !results.is_empty()
                && results.iter().all(|result| matches!(result.outcome, Fate::Created | Fate::Refused));
            storing.spawn(self.clone().store_piece(piece, intake.site.clone(), mode, looks_new));
        }
    }

    async fn store_piece(
        self: Arc<Self>,
        piece: Piece,
        site: Site,
        mode: ImportMode,
        looks_new: bool,
    ) -> Result<Vec<Imported>, Problem> {
        let Piece { mut results, named, unnamed } = piece;
        if !named.is_empty() {
            self.import_named(&named, mode, looks_new, &mut results).await?;
        }
        for lines in unnamed.chunks(PIECE_LINES / 4) {
            self.import_unnamed(&site, lines, mode, &mut results).await?;
        }
        Ok(results)
    }

    async fn import_named(
        &self,
        lines: &[Incoming],
        mode: ImportMode,
        looks_new: bool,
        results: &mut [Imported],
    ) -> Result<(), Problem> {
        if mode.dry_run {
            let held = self.store.links(&lines.iter().map(|line| line.link.id()).collect::<Vec<_>>()).await?;
            settle_all(lines.iter(), held, mode.overwrite, results);
            return Ok(());
        }
        let links: Vec<&StoredLink> = lines.iter().map(|line| &line.link).collect();
        if looks_new && self.store.add_links(&links).await? {
            return Ok(());
        }
        let mut change = self.store.begin_change().await?;
        let mut inserted = change.insert_links(&links).await?;
        // Of two lines with one code it is the first that went in.
        let clashes: Vec<&Incoming> = if inserted.len() == lines.len() {
            Vec::new()
        } else {
            lines.iter().filter(|line| !inserted.remove(&line.link.id())).collect()
        };
        if !clashes.is_empty() {
            let held = change.links(&clashes.iter().map(|line| line.link.id()).collect::<Vec<_>>()).await?;
            let changed = settle_all(clashes.into_iter(), held, mode.overwrite, results);
            change.update_links(&changed.iter().collect::<Vec<_>>()).await?;
        }
        Ok(change.commit().await?)
    }

    async fn import_unnamed(
        &self,
        site: &Site,
        lines: &[Incoming],
        mode: ImportMode,
        results: &mut [Imported],
    ) -> Result<(), Problem> {
        let draft = |line: &Incoming| Draft {
            domain: line.link.domain,
            code: CodeWish::Generated { len: Code::GENERATED_LEN },
            content: line.link.content.clone(),
            reuse: true,
        };
        let drafts: Vec<Draft> = lines.iter().map(draft).collect();
        let mut destinations = HashSet::new();
        for (line, held) in lines.iter().zip(self.store.reusable(&drafts.iter().collect::<Vec<_>>()).await?) {
            if !destinations.insert((line.link.domain, &line.link.content.long_url)) || held.is_some() {
                results[line.place] = Imported {
                    short_url: held.map(|link| site.short_url(link.domain, &link.code)),
                    ..Fate::Unchanged.into()
                };
            }
        }
        if mode.dry_run {
            return Ok(());
        }
        site.check_not_paused()?;
        let made = self
            .committer
            .create(Order { items: drafts.into_iter().map(Ok).collect(), quota_key: None, idempotency: None })
            .await?;
        for (line, result) in lines.iter().zip(made) {
            match result {
                BulkResult::Link(link) => results[line.place].short_url = Some(link.short_url),
                BulkResult::Problem(problem) => results[line.place] = not_imported(Fate::Refused, problem.detail),
            }
        }
        Ok(())
    }
}
