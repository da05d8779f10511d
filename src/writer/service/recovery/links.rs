//! Recovering links: checking each line of a table, finding its domain and owner here, and storing what is missing.

use std::collections::{HashMap, HashSet};

use super::merge::{EdgeCopy, History};
use crate::link::time::Time;
use crate::link::{CLICK_LIMIT_MAX, Code, DESTINATION_BYTES_MAX, DomainId, Host, Schemes, quoted};
use crate::wire::api::{DomainSettings, Recovered, RecoveryMode, TableLink};
use crate::writer::error::ServiceError;
use crate::writer::model::{Actor, LinkContent, LinkId, Maker, OwnerId, StoredLink};
use crate::writer::service::auth::keys::owner_name;
use crate::writer::service::links::{PrefixCheck, needs_prefix_check};
use crate::writer::store::{FeedTransaction, StoreError};

/// A line whose values are safe to store.
pub struct CheckedLink {
    code: Code,
    line: TableLink,
}

/// Whether an edge may send `url` as a `Location`. It passed the full rules when it was first stored, and today's
/// rules must not lose it.
fn is_servable(url: &str) -> bool {
    url.len() <= DESTINATION_BYTES_MAX
        && url.bytes().all(|byte| byte.is_ascii_graphic())
        && url.split_once(':').is_some_and(|(scheme, _)| Schemes::parse_one(scheme).is_ok())
}

pub fn check_domain(domain: &DomainSettings) -> Result<(), ServiceError> {
    let is_host = domain.host.parse::<Host>().is_ok_and(|host| host.as_str() == domain.host);
    if is_host && [&domain.root_url, &domain.not_found_url].into_iter().flatten().all(|url| is_servable(url)) {
        Ok(())
    } else {
        Err(ServiceError::field("domains", format!("{} is not a domain as an edge stores it", quoted(&domain.host))))
    }
}

pub fn check(line: TableLink) -> Result<CheckedLink, ServiceError> {
    let refuse = |cause: String| ServiceError::field("links", format!("{}: {cause}", quoted(&line.short_code)));
    let code = Code::parse(&line.short_code).map_err(|cause| refuse(cause.to_string()))?;
    if !line.long_url.as_deref().map_or(line.disabled || line.deleted || line.guard.is_some(), is_servable) {
        return Err(refuse("its long_url is missing, or is not a destination as an edge stores it".into()));
    }
    let is_count = |count| count <= CLICK_LIMIT_MAX;
    if line.guard.is_some_and(|guard| !guard.max_clicks.is_none_or(is_count) || !is_count(guard.clicks_used)) {
        return Err(refuse("its guard is not as an edge stores it".into()));
    }
    if !line.options.urls().all(|(_, url)| is_servable(url)) {
        return Err(refuse("one of its rules, its split or its expired_url is not as an edge stores it".into()));
    }
    line.options
        .check(line.long_url.as_deref())
        .map_err(|error| refuse(format!("{}: {}", error.field, error.cause)))?;
    line.owner.as_deref().map(owner_name).transpose()?;
    Ok(CheckedLink { code, line })
}

/// The owners of some links, as this database knows them.
struct Owners {
    by_name: HashMap<String, OwnerId>,
    made_at: HashMap<i64, Time>,
}

impl Owners {
    async fn load(transaction: &mut FeedTransaction, links: &[CheckedLink]) -> Result<Self, StoreError> {
        let names: HashSet<&str> = links.iter().filter_map(|link| link.line.owner.as_deref()).collect();
        let mut by_name = transaction.owner_ids(names.iter().copied().collect()).await?;
        for name in names {
            if !by_name.contains_key(name) {
                by_name.insert(name.into(), transaction.ensure_owner(name).await?);
            }
        }

        let ids: HashSet<i64> = links.iter().filter_map(|link| link.line.owner_id).collect();
        Ok(Self { by_name, made_at: transaction.owners_created_at(ids.into_iter().collect()).await? })
    }

    fn of(&self, line: &TableLink) -> Option<OwnerId> {
        if let Some(name) = &line.owner {
            return Some(self.by_name[name]);
        }
        // A restored database gives the ids of lost owners to new ones, who are younger than the link.
        let id = line.owner_id?;
        (*self.made_at.get(&id)? <= line.changed_at.or(line.created_at)?).then_some(OwnerId(id))
    }
}

fn copy_of(line: TableLink, owner: Option<OwnerId>, fallback_owner: OwnerId) -> EdgeCopy {
    let history = match (line.created_at, line.changed_at) {
        (None, _) => History::AtRevision(line.rev.unwrap_or(0)),
        (Some(_), None) => History::NeverEdited,
        (Some(_), Some(time)) => History::EditedAt(time),
    };
    let content = LinkContent {
        owner: owner.unwrap_or(fallback_owner),
        maker: line.maker.map(Maker),
        is_alias: !line.generated,
        long_url: line.long_url,
        options: line.options,
        created_at: line.created_at.unwrap_or_else(Time::now),
        title: None,
        tags: Vec::new(),
        disabled: line.disabled,
        locked: line.locked,
        blocked: line.blocked,
        warned: line.warned,
        deleted: line.deleted,
        imported_clicks: 0,
        clicks_used: 0,
    };
    EdgeCopy { content, knows_owner: owner.is_some(), history, guard: line.guard }
}

pub async fn recover(
    transaction: &mut FeedTransaction,
    links: Vec<CheckedLink>,
    fallback_owner: OwnerId,
    mode: RecoveryMode,
    recovered: &mut Recovered,
) -> Result<(), ServiceError> {
    if links.is_empty() {
        return Ok(());
    }
    let owners = Owners::load(transaction, &links).await?;
    let domains = transaction.domain_ids(links.iter().filter_map(|link| link.line.domain.as_deref()).collect()).await?;

    let mut copies: HashMap<LinkId, EdgeCopy> = HashMap::new();
    let mut erased_at: HashMap<LinkId, Time> = HashMap::new();
    for CheckedLink { code, line } in links {
        let domain = match &line.domain {
            None => DomainId::DEFAULT,
            Some(host) if domains.contains_key(host) => domains[host],
            // In a real run, an earlier request would have added the domain.
            Some(_) if mode.dry_run => {
                recovered.created += 1;
                continue;
            }
            Some(host) => {
                return Err(ServiceError::field("links", format!("send the domain {} before its links", quoted(host))));
            }
        };
        let owner = owners.of(&line);
        erased_at.extend(line.changed_at.filter(|_| line.erased).map(|time| ((domain, code.clone()), time)));
        copies.insert((domain, code), copy_of(line, owner, fallback_owner));
    }

    let ids: Vec<LinkId> = copies.keys().cloned().collect();
    let mut stored_times = transaction.change_times(&ids).await?;
    let (mut updated, mut new_times, mut to_check) = (Vec::new(), Vec::new(), HashSet::new());
    for mut link in transaction.links(&ids).await? {
        let (id, before) = (link.id(), link.content.clone());
        let (mut copy, times) = copies.remove(&id).zip(stored_times.remove(&id)).expect("it was asked for");
        let mut merged_times = times;
        copy.erase_if_replaced(&mut link.content, times);
        let is_incomplete = copy.fill_in_hidden(Some((&link.content, times)));
        copy.merge_into(&mut link.content, &mut merged_times);
        // The backup must not bring back the values of a link that has been erased since.
        if link.content.deleted && erased_at.get(&id).is_some_and(|&time| time >= times.latest) {
            link.content.erase();
        }
        recovered.incomplete += u64::from(is_incomplete && link.content != before);
        // One side's destination may not suit the other side's options.
        if link.content.options.check(link.content.long_url.as_deref()).is_err() {
            close(&mut link.content);
        }
        if needs_prefix_check(Some(&before), &link) {
            to_check.insert(id.clone());
        }

        if !copy.agrees_with(&link.content) {
            count_superseded(&id.1, recovered);
        }
        if link.content == before {
            recovered.unchanged += 1;
        } else {
            recovered.updated += 1;
        }
        // The edges must get the new times too, or this change would lose the merge after the next restore.
        if link.content != before || merged_times != times {
            new_times.push((id, merged_times));
            updated.push(link);
        }
    }

    let mut created = Vec::new();
    for ((domain, code), mut copy) in copies {
        recovered.incomplete += u64::from(copy.fill_in_hidden(None));
        new_times.push(((domain, code.clone()), copy.times()));
        created.push(StoredLink::new(domain, code, copy.content));
    }
    created.sort_by_key(|link| link.content.created_at);
    recovered.created += created.len() as u64;

    to_check.extend(created.iter().filter(|link| needs_prefix_check(None, link)).map(StoredLink::id));
    let changed = updated.iter_mut().chain(&mut created).collect();
    let prefixes = close_captures(transaction, changed, &to_check, recovered).await?;

    transaction.insert_links(&created.iter().collect::<Vec<_>>()).await?;
    transaction.update_links(Actor::RECOVERY, &updated.iter().collect::<Vec<_>>()).await?;
    prefixes.finish(transaction).await?;
    Ok(transaction.set_change_times(&new_times).await?)
}

fn close(link: &mut LinkContent) {
    (link.disabled, link.locked) = (true, true);
}

fn count_superseded(code: &Code, recovered: &mut Recovered) {
    recovered.superseded += 1;
    if recovered.examples.len() < Recovered::EXAMPLES_MAX {
        recovered.examples.push(code.to_string());
    }
}

/// Since the restore, another owner may have made a prefix above a lost link, or links below a lost prefix. The lost
/// one comes back closed, for an admin to decide.
async fn close_captures(
    transaction: &mut FeedTransaction,
    links: Vec<&mut StoredLink>,
    to_check: &HashSet<LinkId>,
    recovered: &mut Recovered,
) -> Result<PrefixCheck, StoreError> {
    let mut prefixes = PrefixCheck::for_import();
    let checked = links.iter().filter(|link| to_check.contains(&link.id()));
    let checked = checked.map(|link| (link.domain, &link.code, &link.content)).collect();
    prefixes.load(transaction, checked).await?;

    for link in links {
        if to_check.contains(&link.id()) && !link.content.deleted && prefixes.check(link).is_err() {
            close(&mut link.content);
            count_superseded(&link.code, recovered);
        }
        prefixes.add(link);
    }
    Ok(prefixes)
}
