//! Importing and exporting links, a chunk at a time.

use std::collections::{HashMap, HashSet};

use super::Writer;
use super::caller::Caller;
use super::commit::Order;
use super::keys::owner_name;
use super::site::Site;
use super::store::{CodeWish, Content, Draft, LinkId, OwnerId, StoredLink};
use crate::link::Code;
use crate::link::time::Time;
use crate::protocol::Problem;
use crate::protocol::api::{BulkResult, DomainSettings, Fate, ImportMode, Imported, Line, LinkChange};

/// Keeps the feed's lock to about 20 ms, so that single creates get their turn.
const LINKS_PER_CHANGE: usize = 1000;
const EXPORT_LINKS_MAX: i64 = 4000;
/// So that a chunk of an export can be sent to import as it is.
const EXPORT_BYTES_TARGET: usize = 3 << 20;

/// A line that has passed the rules, and what it leaves unsaid.
struct Incoming {
    place: usize,
    link: StoredLink,
    has_created_at: bool,
    has_labels: bool,
    has_owner: bool,
    /// The count is from somewhere else, and so may replace an earlier imported one.
    has_foreign_clicks: bool,
}

fn not_imported(outcome: Fate, detail: impl Into<String>) -> Imported {
    Imported { detail: Some(detail.into()), ..outcome.into() }
}

impl Incoming {
    /// Changes the link that already has the code, as far as it should.
    fn settle(&self, held: &mut Content, overwrite: bool) -> Imported {
        let (new, before) = (&self.link.content, held.clone());
        let is_over = new.deleted || new.expires_at.is_some_and(|expiry| expiry <= Time::now());
        let conflict = |what: String| not_imported(Fate::Conflict, format!("{what}; --overwrite replaces it"));
        match (&held.long_url, &new.long_url) {
            _ if held.deleted && (is_over || new.disabled) => {}
            _ if held.deleted => {
                return not_imported(
                    Fate::Conflict,
                    "a link with this code was deleted here, and a code is never given out again",
                );
            }
            (_, None) if new.disabled && (held.disabled || held.blocked) => {}
            (_, None) if !overwrite => return conflict("it is gone there, and works here".into()),
            (_, None) => (held.disabled, held.locked, held.deleted) = (true, true, !new.disabled),
            (Some(ours), theirs) if !overwrite && Some(ours) != theirs.as_ref() => {
                return conflict(format!("the code already leads to {ours:.200}"));
            }
            _ if overwrite => {
                let (title, tags) = if self.has_labels {
                    (new.title.clone(), new.tags.clone())
                } else {
                    (before.title.clone(), before.tags.clone())
                };
                *held = Content {
                    owner: if self.has_owner { new.owner } else { held.owner },
                    created_at: if self.has_created_at { new.created_at } else { held.created_at },
                    is_alias: held.is_alias,
                    imported_clicks: held.imported_clicks,
                    title,
                    tags,
                    ..new.clone()
                };
            }
            _ => {}
        }
        if self.has_foreign_clicks && !held.deleted {
            held.imported_clicks = new.imported_clicks;
        }
        if *held == before { Fate::Unchanged } else { Fate::Updated }.into()
    }
}

/// Settles each line, in order, against the links that exist or that an earlier line has made.
fn settle_all<'a>(
    lines: impl Iterator<Item = &'a Incoming>,
    held: Vec<StoredLink>,
    overwrite: bool,
    results: &mut [Imported],
) -> Vec<StoredLink> {
    let mut held: HashMap<LinkId, (StoredLink, bool)> =
        held.into_iter().map(|link| (link.id(), (link, false))).collect();
    for line in lines {
        match held.get_mut(&line.link.id()) {
            None => drop(held.insert(line.link.id(), (line.link.clone(), false))),
            Some((link, is_changed)) => {
                results[line.place] = line.settle(&mut link.content, overwrite);
                *is_changed |= results[line.place].outcome == Fate::Updated;
            }
        }
    }
    held.into_values().filter(|(_, is_changed)| *is_changed).map(|(link, _)| link).collect()
}

impl Writer {
    /// Sending the same lines again changes nothing, so a call that failed can be repeated.
    pub(super) async fn import(
        &self,
        caller: &Caller,
        lines: Vec<Result<Line, Problem>>,
        mode: ImportMode,
    ) -> Result<Vec<Imported>, Problem> {
        let mut site = Site::clone(&*self.site.refresh().await?);
        let mut results = vec![Imported::from(Fate::Created); lines.len()];
        let (mut named, mut unnamed, mut owners) = (Vec::new(), Vec::new(), HashMap::new());
        for (place, line) in lines.into_iter().enumerate() {
            let taken = async {
                match line? {
                    Line { register: Some(domain), deleted, .. } => {
                        results[place] = self.import_domain(caller, &mut site, domain, deleted, mode).await?.into()
                    }
                    Line { edge: Some(_), .. } => results[place] = Fate::Unchanged.into(),
                    line => {
                        let owner = self.import_owner(line.owner.as_deref(), &mut owners, mode).await?;
                        let has_code = line.short_code.is_some();
                        (if has_code { &mut named } else { &mut unnamed })
                            .push(self.check_line(caller, &site, line, owner, place)?);
                    }
                }
                Ok::<_, Problem>(())
            };
            match taken.await {
                Err(problem) if problem.status >= 500 => return Err(problem),
                Err(problem) => results[place] = not_imported(Fate::Refused, problem.detail),
                Ok(()) => {}
            }
        }
        for lines in named.chunks(LINKS_PER_CHANGE) {
            self.import_named(lines, mode, &mut results).await?;
        }
        for lines in unnamed.chunks(LINKS_PER_CHANGE / 4) {
            self.import_unnamed(&site, lines, mode, &mut results).await?;
        }
        Ok(results)
    }

    async fn import_domain(
        &self,
        caller: &Caller,
        site: &mut Site,
        domain: DomainSettings,
        removed: bool,
        mode: ImportMode,
    ) -> Result<Fate, Problem> {
        let host = domain.host.parse().map_err(|cause| Problem::field("host", cause))?;
        let domain = DomainSettings {
            host: site.find(&host).map_or(host.to_string(), |held| held.domain.host.clone()),
            ..domain
        };
        let is_bare = |settings: &DomainSettings| {
            *settings == DomainSettings { host: settings.host.clone(), ..DomainSettings::default() }
        };
        let fate = match site.find(&host).map(|held| (DomainSettings::from(&held.domain), held.domain.removed)) {
            None => Fate::Created,
            Some((held, was_removed))
                if removed
                    || !was_removed && (held == domain || is_bare(&domain) || !is_bare(&held) && !mode.overwrite) =>
            {
                return Ok(Fate::Unchanged);
            }
            Some(_) => Fate::Updated,
        };
        *site = if mode.dry_run {
            site.clone().supposing(&host)
        } else {
            self.put_domain(caller, |_| Ok(domain), removed).await?;
            self.until_ready(host.as_str()).await;
            Site::clone(&self.site.get())
        };
        Ok(fate)
    }

    async fn import_owner(
        &self,
        name: Option<&str>,
        known: &mut HashMap<String, OwnerId>,
        mode: ImportMode,
    ) -> Result<Option<OwnerId>, Problem> {
        let Some(given) = name else { return Ok(None) };
        if !known.contains_key(given) {
            let name = owner_name(given)?;
            let owner = if mode.dry_run {
                self.store.owner(&name).await?.unwrap_or(OwnerId(-1))
            } else {
                self.store.ensure_owner(&name).await?
            };
            known.insert(given.into(), owner);
        }
        Ok(Some(known[given]))
    }

    fn check_line(
        &self,
        caller: &Caller,
        site: &Site,
        line: Line,
        owner: Option<OwnerId>,
        place: usize,
    ) -> Result<Incoming, Problem> {
        let rules = self.rules(site, caller);
        // The links of a removed domain come along, for the day that it is added again.
        let removed =
            line.domain.as_deref().and_then(|host| site.find(&host.parse().ok()?)).filter(|found| found.domain.removed);
        let domain = removed.map_or_else(|| site.open_domain(line.domain.as_deref()), |found| Ok(found.domain.id))?;
        let code = Code::parse(line.short_code.as_deref().unwrap_or("generated"))
            .map_err(|cause| Problem::field("short_code", cause))?;
        let is_gone = line.deleted || line.long_url.is_none() && line.disabled;
        if is_gone && line.short_code.is_none() || !is_gone && line.long_url.is_none() {
            return Err(Problem::field("long_url", "it is missing"));
        }
        let imported_clicks = Some(line.click_count.unwrap_or(0))
            .filter(|&clicks| clicks < 1 << 53)
            .ok_or_else(|| Problem::field("click_count", "it is too large"))?;
        let blank = rules.blank(!line.generated && line.short_code.is_some());
        let mut content = Content {
            owner: owner.unwrap_or(blank.owner),
            created_at: line.created_at.unwrap_or(blank.created_at),
            ..blank
        };
        let has_labels = line.title.is_some() || line.tags.is_some();
        if !is_gone {
            let change = LinkChange {
                long_url: line.long_url,
                expires_at: Some(line.expires_at),
                starts_at: Some(line.starts_at),
                redirect_status: line.redirect_status,
                forward_query: Some(line.forward_query),
                title: Some(line.title),
                tags: line.tags,
                disabled: None,
            };
            rules.apply(rules.check(change)?, &mut content)?;
        }
        Ok(Incoming {
            place,
            link: StoredLink::new(
                domain,
                code,
                Content {
                    disabled: line.disabled,
                    locked: line.disabled && line.locked,
                    deleted: is_gone,
                    imported_clicks,
                    ..content
                },
            ),
            has_created_at: line.created_at.is_some(),
            has_labels,
            has_owner: owner.is_some(),
            has_foreign_clicks: line.click_count.is_some() && line.origin.as_ref() != Some(&self.origin),
        })
    }

    async fn import_named(
        &self,
        lines: &[Incoming],
        mode: ImportMode,
        results: &mut [Imported],
    ) -> Result<(), Problem> {
        if mode.dry_run {
            let held = self.store.links(&lines.iter().map(|line| line.link.id()).collect::<Vec<_>>()).await?;
            settle_all(lines.iter(), held, mode.overwrite, results);
            return Ok(());
        }
        let links: Vec<&StoredLink> = lines.iter().map(|line| &line.link).collect();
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

    /// A chunk of lines, and the cursor of the next. Links come in the order in which they were added, so an export
    /// has each link that existed when it began, once, whatever is edited meanwhile.
    pub(super) async fn export(&self, cursor: Option<i64>) -> Result<(Vec<u8>, Option<i64>), Problem> {
        let links = self.store.links_after(cursor.unwrap_or(0), EXPORT_LINKS_MAX).await?;
        let (site, mut out) = (self.site.refresh().await?, Vec::new());
        for domain in site.domains().into_iter().filter(|_| cursor.is_none()) {
            Line::of_domain(domain).write(&mut out);
        }
        let is_full = links.len() as i64 == EXPORT_LINKS_MAX;
        let mut last = None;
        for (seq, owner, link) in links {
            if out.len() > EXPORT_BYTES_TARGET && last.is_some() {
                return Ok((out, last));
            }
            self.line_of(&site, link, owner).write(&mut out);
            last = Some(seq);
        }
        Ok((out, last.filter(|_| is_full)))
    }

    fn line_of(&self, site: &Site, StoredLink { domain, code, content, clicks }: StoredLink, owner: String) -> Line {
        let name = Line {
            short_code: Some(code.to_string()),
            domain: site.host(domain).map(Into::into),
            created_at: Some(content.created_at),
            generated: !content.is_alias,
            deleted: content.deleted,
            owner: Some(owner),
            ..Line::default()
        };
        if content.deleted {
            return name;
        }
        Line {
            long_url: content.long_url,
            starts_at: content.starts_at,
            expires_at: content.expires_at,
            redirect_status: Some(content.status),
            forward_query: content.forward_query,
            title: content.title,
            tags: Some(content.tags).filter(|tags| !tags.is_empty()),
            // The blocklist does not travel, so a blocked link must not arrive open.
            disabled: content.disabled || content.blocked,
            locked: content.locked || content.blocked,
            click_count: Some(clicks + content.imported_clicks),
            origin: Some(self.origin.clone()),
            ..name
        }
    }
}
