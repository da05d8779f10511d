//! Keeping one owner's prefix and another owner's links apart.
//!
//! A link below a prefix would take some of its visits, and a prefix above a link would take its mistyped ones. Both
//! are checked under the feed's lock, so two changes at once cannot each make half of such a pair. A caller's
//! new prefix is checked before that too, so that one which is refused does not hold up other changes.

use std::collections::{HashMap, HashSet};

use crate::link::spelling::fold_case;
use crate::link::{Code, DomainId, PREFIX_SEGMENTS_MAX, prefixes_of};
use crate::writer::error::ServiceError;
use crate::writer::model::{LinkContent, LinkDraft, LinkId, OwnerId, StoredLink};
use crate::writer::store::{FeedTransaction, Folder, PrefixReader, Store, StoreError, StoredPrefix};

/// How many links below new prefixes one transaction may read.
const ROWS_MAX: usize = 50_000;
const IMPORT_ROWS_MAX: usize = 500_000;
/// Most new prefixes have nothing below them, so many share one query. If that finds more links than this, each half is
/// read by itself.
const FOLDERS_PER_QUERY: usize = 100;
const SHARED_QUERY_ROWS_MAX: usize = 1000;

/// The links below one new prefix.
#[derive(Default)]
struct Below {
    has_links: bool,
    owners: HashSet<OwnerId>,
    is_too_large: bool,
}

/// Checks one transaction's links. Call `load` once, then `check` and `add` for each link in order, and `finish` once
/// the links are stored.
#[derive(Default)]
pub struct PrefixCheck {
    ignoring_case: HashSet<DomainId>,
    prefixes: HashMap<Folder, Vec<StoredPrefix>>,
    below: HashMap<Folder, Below>,
    /// The prefixes that edges must be told have links below them.
    to_mark: HashSet<LinkId>,
    rows_left: usize,
    /// The check takes these owners as changed already, since a prefix and the links below it can only change owners
    /// together.
    new_owners: HashMap<LinkId, OwnerId>,
}

/// Whether a link is a prefix, or could be below one.
pub fn involves_prefixes(code: &Code, link: &LinkContent) -> bool {
    link.options.forward_path || code.as_str().contains('/')
}

/// Whether storing `link` in place of `before` needs a `PrefixCheck`. Recovery disables a link that fails the check, so
/// enabling one needs it too.
pub fn needs_prefix_check(before: Option<&LinkContent>, StoredLink { code, content, .. }: &StoredLink) -> bool {
    involves_prefixes(code, content)
        && before.is_none_or(|before| {
            before.owner != content.owner
                || content.options.forward_path && !before.options.forward_path
                || before.disabled && !content.disabled
                || before.deleted && !content.deleted
        })
}

/// Anonymous callers share an owner, but are strangers to each other.
fn are_strangers(a: OwnerId, b: OwnerId) -> bool {
    a != b || a == OwnerId::ANONYMOUS
}

impl PrefixCheck {
    pub fn for_request() -> Self {
        Self { rows_left: ROWS_MAX, ..Self::default() }
    }

    pub fn for_edits(new_owners: HashMap<LinkId, OwnerId>) -> Self {
        Self { new_owners, ..Self::for_request() }
    }

    /// For an admin's import or recovery.
    pub fn for_import() -> Self {
        Self { rows_left: IMPORT_ROWS_MAX, ..Self::default() }
    }

    fn folder(&self, domain: DomainId, code: &str) -> Folder {
        let ignores_case = self.ignoring_case.contains(&domain);
        Folder { domain, code: if ignores_case { fold_case(code).collect() } else { code.into() }, ignores_case }
    }

    fn owner_of(&self, id: &LinkId, stored: OwnerId) -> OwnerId {
        self.new_owners.get(id).copied().unwrap_or(stored)
    }

    fn folders_above(&self, domain: DomainId, code: &Code) -> Vec<Folder> {
        let code = code.as_str();
        prefixes_of(code.as_bytes()).map(|prefix| self.folder(domain, &code[..prefix.len()])).collect()
    }

    pub async fn load(
        &mut self,
        transaction: &mut FeedTransaction,
        links: Vec<(DomainId, &Code, &LinkContent)>,
    ) -> Result<(), StoreError> {
        self.read(&mut PrefixReader::Locked(transaction), links).await
    }

    /// For a first check, which spares the lock the reads for links that are refused.
    pub async fn load_before_lock(
        &mut self,
        store: &Store,
        links: Vec<(DomainId, &Code, &LinkContent)>,
    ) -> Result<(), StoreError> {
        self.read(&mut PrefixReader::Unlocked(store), links).await
    }

    async fn read(
        &mut self,
        reader: &mut PrefixReader<'_>,
        links: Vec<(DomainId, &Code, &LinkContent)>,
    ) -> Result<(), StoreError> {
        if links.is_empty() {
            return Ok(());
        }
        let domains = Vec::from_iter(links.iter().map(|(domain, ..)| *domain));
        self.ignoring_case.extend(reader.domains_ignoring_case(&domains).await?);

        let (mut above, mut new_prefixes) = (HashSet::new(), Vec::new());
        for (domain, code, link) in links {
            above.extend(self.folders_above(domain, code));
            if link.options.forward_path {
                let folder = self.folder(domain, code.as_str());
                self.below.insert(folder.clone(), Below::default());
                new_prefixes.push(folder);
            }
        }

        for mut prefix in reader.prefixes_at(&Vec::from_iter(above)).await? {
            prefix.owner = self.owner_of(&prefix.id, prefix.owner);
            self.prefixes.entry(self.folder(prefix.id.0, prefix.id.1.as_str())).or_default().push(prefix);
        }

        let mut unread = Vec::from_iter(new_prefixes.chunks(FOLDERS_PER_QUERY));
        while let Some(folders) = unread.pop() {
            let rows_max = if folders.len() > 1 { self.rows_left.min(SHARED_QUERY_ROWS_MAX) } else { self.rows_left };
            let found = reader.links_below(folders, rows_max + 1).await?;
            self.rows_left = self.rows_left.saturating_sub(found.len());

            if found.len() > rows_max && folders.len() > 1 && self.rows_left > 0 {
                let (first, second) = folders.split_at(folders.len() / 2);
                unread.extend([first, second]);
                continue;
            }
            if found.len() > rows_max {
                for folder in folders {
                    self.below.entry(folder.clone()).or_default().is_too_large = true;
                }
            }
            for link in found {
                let owner = link.owner.map(|stored| self.owner_of(&link.id, stored));
                self.add_below(&link.id, owner);
            }
        }
        Ok(())
    }

    fn add_below(&mut self, (domain, code): &LinkId, owner: Option<OwnerId>) {
        for folder in self.folders_above(*domain, code) {
            if let Some(below) = self.below.get_mut(&folder) {
                below.has_links = true;
                below.owners.extend(owner);
            }
        }
    }

    /// The link must have been among those given to `load`.
    pub fn check(&self, StoredLink { domain, code, content, .. }: &StoredLink) -> Result<(), ServiceError> {
        let is_prefix = content.options.forward_path;
        if content.deleted && !is_prefix {
            return Ok(());
        }

        for folder in self.folders_above(*domain, code) {
            let mut prefixes = self.prefixes.get(&folder).into_iter().flatten();
            if let Some(prefix) = prefixes.find(|prefix| are_strangers(prefix.owner, content.owner)) {
                let (code, prefix) = (code.as_str(), prefix.id.1.as_str());
                let why = format!("{code:?} is below someone else's prefix {prefix:?}; choose another");
                return Err(ServiceError::conflict(format!("custom_alias: {why}")));
            }
        }
        if !is_prefix {
            return Ok(());
        }

        if code.as_str().split('/').count() > PREFIX_SEGMENTS_MAX {
            let why = format!("a prefix's code can have at most {PREFIX_SEGMENTS_MAX} segments");
            return Err(ServiceError::field("forward_path", why));
        }
        if code.as_str().ends_with('*') {
            let why = match code.as_str().trim_end_matches(['*', '/']) {
                "" => {
                    "a prefix cannot cover a whole domain; give the domain a not-found URL that keeps the path".into()
                }
                folder => format!("a prefix answers the paths below its code without a *; use the code {folder:?}"),
            };
            return Err(ServiceError::field("forward_path", why));
        }
        if code.as_str().eq_ignore_ascii_case(".well-known") {
            let why = "paths under .well-known/ speak for the whole domain, so each must be a link of its own";
            return Err(ServiceError::field("forward_path", why));
        }

        let Some(below) = self.below.get(&self.folder(*domain, code.as_str())) else { return Ok(()) };
        let why = if below.owners.iter().any(|&owner| are_strangers(owner, content.owner)) {
            format!("someone else has links below {:?}, so it cannot be a prefix", code.as_str())
        } else if below.is_too_large {
            format!(
                "too many links are below this request's prefixes to check who owns them; send this one alone, or if more than {ROWS_MAX} are below it, have an admin import it"
            )
        } else {
            return Ok(());
        };
        Err(ServiceError::conflict(format!("forward_path: {why}")))
    }

    /// Notes a link that the transaction will store or change.
    pub fn add(&mut self, link: &StoredLink) {
        let StoredLink { domain, code, content, .. } = link;
        if !involves_prefixes(code, content) {
            return;
        }

        let is_prefix = content.options.forward_path;
        self.add_below(&link.id(), (is_prefix || !content.deleted).then_some(content.owner));
        for folder in self.folders_above(*domain, code) {
            let unmarked = self.prefixes.get(&folder).into_iter().flatten().filter(|prefix| !prefix.has_links_below);
            self.to_mark.extend(unmarked.map(|prefix| prefix.id.clone()));
        }

        let folder = self.folder(*domain, code.as_str());
        if is_prefix && self.below.get(&folder).is_some_and(|below| below.has_links || below.is_too_large) {
            self.to_mark.insert(link.id());
        }
        let prefixes = self.prefixes.entry(folder).or_default();
        prefixes.retain(|prefix| prefix.id.1 != *code);
        if is_prefix {
            prefixes.push(StoredPrefix { id: link.id(), owner: content.owner, has_links_below: false });
        }
    }

    pub async fn finish(self, transaction: &mut FeedTransaction) -> Result<(), StoreError> {
        transaction.mark_links_below(&Vec::from_iter(self.to_mark)).await
    }
}

/// Refuses a link that is about to become a prefix or be enabled as one, if the check under the lock would.
pub async fn check_edit_before_lock(store: &Store, link: &StoredLink) -> Result<(), ServiceError> {
    let mut prefixes = PrefixCheck::for_request();
    prefixes.load_before_lock(store, vec![(link.domain, &link.code, &link.content)]).await?;
    prefixes.check(link)
}

/// Replaces each new prefix that the check under the lock would refuse with its error.
pub async fn check_drafts_before_lock(
    store: &Store,
    items: &mut [Result<LinkDraft, ServiceError>],
) -> Result<(), StoreError> {
    let mut links = Vec::new();
    for (place, item) in items.iter().enumerate() {
        if let Ok(draft) = item
            && let Some(alias) = draft.alias().filter(|_| draft.content.options.forward_path)
        {
            links.push((place, StoredLink::new(draft.domain, alias.clone(), draft.content.clone())));
        }
    }
    if links.is_empty() {
        return Ok(());
    }

    // A prefix that exists is reused, or refused as taken, and the links below it are not read.
    let (mut reader, mut prefixes) = (PrefixReader::Unlocked(store), PrefixCheck::for_request());
    let folders = Vec::from_iter(links.iter().map(|(_, link)| prefixes.folder(link.domain, link.code.as_str())));
    let existing: HashSet<LinkId> = reader.prefixes_at(&folders).await?.into_iter().map(|prefix| prefix.id).collect();
    links.retain(|(_, link)| !existing.contains(&link.id()));

    let unread = Vec::from_iter(links.iter().map(|(_, link)| (link.domain, &link.code, &link.content)));
    prefixes.read(&mut reader, unread).await?;
    for (place, link) in &links {
        if let Err(error) = prefixes.check(link) {
            items[*place] = Err(error);
        }
    }
    Ok(())
}

/// For a domain that begins to ignore case: marks the prefixes that then have links below them. Returns an error to
/// refuse the change with, if one of those links is another owner's.
pub async fn mark_other_cases(
    transaction: &mut FeedTransaction,
    domain: DomainId,
) -> Result<Option<ServiceError>, StoreError> {
    let mut prefixes: HashMap<String, Vec<StoredPrefix>> = HashMap::new();
    for prefix in transaction.prefixes_of_domain(domain).await? {
        prefixes.entry(fold_case(prefix.id.1.as_str()).collect()).or_default().push(prefix);
    }
    if prefixes.is_empty() {
        return Ok(None);
    }

    let (mut to_mark, mut conflict, mut after) = (HashSet::new(), None, String::new());
    loop {
        let page = transaction.links_in_folders(domain, &after).await?;
        let Some(last) = page.last() else { break };
        after = last.id.1.to_string();

        for link in &page {
            let code = link.id.1.as_str();
            for spelled in prefixes_of(code.as_bytes()).map(|prefix| &code[..prefix.len()]) {
                let in_any_case = prefixes.get(&String::from_iter(fold_case(spelled))).into_iter().flatten();
                for prefix in in_any_case.filter(|prefix| prefix.id.1.as_str() != spelled) {
                    if !prefix.has_links_below {
                        to_mark.insert(prefix.id.clone());
                    }
                    if !link.is_deleted && link.owner.is_some_and(|owner| are_strangers(owner, prefix.owner)) {
                        conflict.get_or_insert_with(|| (link.id.1.clone(), prefix.id.1.clone()));
                    }
                }
            }
        }
    }

    transaction.mark_links_below(&Vec::from_iter(to_mark)).await?;
    Ok(conflict.map(|(code, prefix)| {
        let why = format!("{:?} would be below another owner's prefix {:?}", code.as_str(), prefix.as_str());
        ServiceError::conflict(format!("ignore_case: {why}; delete that link, or turn off the prefix's forward_path"))
    }))
}
