//! Writing many links' rows in one statement, with an array for each column.

use std::collections::HashSet;
use std::sync::LazyLock;

use tokio_postgres::Row;

use super::options;
use super::read::id_of;
use super::spellings::{folded_code_of, spelling_of};
use crate::link::LinkOptions;
use crate::writer::model::{Actor, LinkContent, LinkId, StoredLink};
use crate::writer::store::pools::Store;
use crate::writer::store::postgres::{Param, StoreError};
use crate::writer::store::purges::QUEUE_PURGES;
use crate::writer::store::rows::column;
use crate::writer::store::transaction::{FeedTransaction, MAY_COMMIT};

/// The columns that both an insert and an update copy unchanged from `INPUT_ROWS`.
static COPIED_COLUMNS: LazyLock<String> = LazyLock::new(|| {
    let content = "folded_code, owner_id, is_alias, long_url, created_at, title, disabled, locked, blocked, deleted, \
                   imported_clicks, warned";
    format!("{content}, {}", options::COLUMNS)
});
/// A link's tags are sent as one string, joined by line breaks. A tag cannot contain a control character.
const TAGS: &str = r"string_to_array(nullif(joined_tags, ''), E'\n')";

/// The time of an edit. Recovery compares these in whole milliseconds, so each is at least 1 ms after the previous one.
/// Citus allows only immutable functions here, and adding to a time is immutable only without its time zone.
const EDIT_TIME: &str = "greatest(excluded.changed_at,
    (links.changed_at AT TIME ZONE 'UTC' + interval '1 millisecond') AT TIME ZONE 'UTC')";
/// Each column that records when a group of columns last changed, with that group.
const CHANGE_TIMES: [(&str, &str); 5] = [
    ("state_changed_at", "owner_id, disabled, locked, warned, deleted"),
    ("long_url_changed_at", "long_url"),
    ("options_changed_at", options::COLUMNS),
    ("password_changed_at", "password_hash"),
    ("max_clicks_changed_at", "max_clicks"),
];

/// The parameters that `INPUT_ROWS` reads.
fn arrays<'a>(links: &'a [&'a StoredLink]) -> Vec<Box<dyn Param + 'a>> {
    let mut arrays: Vec<Box<dyn Param>> = vec![
        Box::new(column(links, |link| link.code.as_str())),
        Box::new(column(links, |link| link.domain.0 as i32)),
        Box::new(column(links, |link| link.content.tags.join("\n"))),
        Box::new(column(links, |link| spelling_of(link.domain, link.code.as_str()))),
        Box::new(column(links, |link| Some(link.content.clicks_used as i64).filter(|&used| used > 0))),
        Box::new(column(links, |link| link.is_edited)),
        Box::new(column(links, |link| link.content.maker.map(|maker| maker.0))),
        Box::new(column(links, |link| folded_code_of(link.code.as_str(), link.content.options.forward_path))),
        Box::new(column(links, |link| link.content.owner.0)),
        Box::new(column(links, |link| link.content.is_alias)),
        Box::new(column(links, |link| link.content.long_url.as_deref())),
        Box::new(column(links, |link| link.content.created_at.timestamp())),
        Box::new(column(links, |link| link.content.title.as_deref())),
        Box::new(column(links, |link| link.content.disabled)),
        Box::new(column(links, |link| link.content.locked)),
        Box::new(column(links, |link| link.content.blocked)),
        Box::new(column(links, |link| link.content.deleted)),
        Box::new(column(links, |link| link.content.imported_clicks as i64)),
        Box::new(column(links, |link| link.content.warned.then_some(true))),
    ];
    arrays.extend(options::arrays(links, |link| &link.content.options));
    arrays
}

/// The links as a subquery, each with a new revision. `unnest` is in the select list because, in a FROM clause, it
/// would first copy each array to a temporary store.
static INPUT_ROWS: LazyLock<String> = LazyLock::new(|| {
    let columns = format!("code, domain_id, joined_tags, spelling, clicks_used, is_edited, maker, {}", *COPIED_COLUMNS);
    let arrays: Vec<String> = (1..=columns.split(',').count()).map(|number| format!("unnest(${number})")).collect();
    format!("(SELECT nextval('revs') AS new_rev, * FROM (SELECT {}) AS given ({columns})) AS given", arrays.join(", "))
});

/// `changed_at` is SQL.
fn insert_sql(changed_at: &str) -> String {
    let (copied, given) = (&*COPIED_COLUMNS, &*INPUT_ROWS);
    format!(
        "INSERT INTO links (rev, seq, changed_at, code, domain_id, {copied}, tags, spelling, clicks_used,
             maker, state_changed_at)
         SELECT new_rev, new_rev, {changed_at}, code, domain_id, {copied}, {TAGS}, spelling, clicks_used,
             maker, CASE WHEN is_edited THEN {changed_at} END
         FROM {given}"
    )
}

/// Postgres parses and plans the statement for each group of creates, at a cost that grows with its columns. Most new
/// links need only these.
const INSERT_WITH_DEFAULTS: &str =
    "INSERT INTO links (rev, seq, code, domain_id, owner_id, long_url, created_at, maker)
    SELECT new_rev, new_rev, code, domain_id, owner_id, long_url, created_at, maker FROM (
        SELECT nextval('revs') AS new_rev, *
        FROM (SELECT unnest($1), unnest($2), unnest($3), unnest($4), unnest($5), unnest($6))
            AS given (code, domain_id, owner_id, long_url, created_at, maker)) AS given";

fn arrays_without_defaults<'a>(links: &'a [&'a StoredLink]) -> Vec<Box<dyn Param + 'a>> {
    vec![
        Box::new(column(links, |link| link.code.as_str())),
        Box::new(column(links, |link| link.domain.0 as i32)),
        Box::new(column(links, |link| link.content.owner.0)),
        Box::new(column(links, |link| link.content.long_url.as_deref())),
        Box::new(column(links, |link| link.content.created_at.timestamp())),
        Box::new(column(links, |link| link.content.maker.map(|maker| maker.0))),
    ]
}

/// Whether `INSERT_WITH_DEFAULTS` stores all of the link. The pattern names every field, so a new one is not overlooked.
fn has_only_defaults(link: &StoredLink) -> bool {
    let LinkContent {
        owner: _,
        maker: _,
        long_url: _,
        created_at: _,
        is_alias: false,
        options,
        title: None,
        tags,
        disabled: false,
        locked: false,
        blocked: false,
        warned: false,
        deleted: false,
        imported_clicks: 0,
        clicks_used: 0,
    } = &link.content
    else {
        return false;
    };
    let needs_spelling = spelling_of(link.domain, link.code.as_str()).is_some();
    *options == LinkOptions::default() && tags.is_empty() && !link.is_edited && !needs_spelling
}

impl Store {
    /// Stores all of the links in one round trip, and returns true. If a code is taken, a value is rejected or a sink
    /// wants link events, it stores none and returns false. This is faster than `insert_links`, but a failure closes a
    /// connection and leaves an error in Postgres's log.
    pub async fn add_links(&self, links: &[&StoredLink]) -> Result<bool, StoreError> {
        let (sql, arrays) = if links.iter().all(|link| has_only_defaults(link)) {
            (INSERT_WITH_DEFAULTS.into(), arrays_without_defaults(links))
        } else {
            (insert_sql("now()"), arrays(links))
        };
        let sql = format!("{sql} WHERE {MAY_COMMIT}");
        match self.commit_one_statement(&sql, &column(&arrays, |array| &**array)).await {
            // Citus sends the rows by COPY, and loses the SQLSTATE of a worker's error.
            Err(error) if error.is_data_error() || error.is_unclassified() => Ok(false),
            stored => stored,
        }
    }
}

impl FeedTransaction {
    /// Inserts, in order, the links whose codes are free, and returns their ids.
    pub async fn insert_links(&mut self, links: &[&StoredLink]) -> Result<HashSet<LinkId>, StoreError> {
        let sql = format!("{} ON CONFLICT DO NOTHING RETURNING domain_id, code", insert_sql("now()"));
        let inserted: HashSet<LinkId> = self.write(&sql, links).await?.iter().map(id_of).collect();

        if self.wants_link_events() {
            // Of several links with one code, only the first was inserted.
            let mut unnoted = inserted.clone();
            for link in links {
                if let Some(id) = unnoted.take(&link.id()) {
                    self.note_link_change(&id, None, &link.content);
                }
            }
        }
        Ok(inserted)
    }

    /// The links must exist, and each may come only once. This is an upsert because Citus then sends each shard only
    /// its own rows, and can draw their revisions. What differs from the stored rows goes into the audit log.
    pub async fn update_links(&mut self, actor: Actor, links: &[&StoredLink]) -> Result<(), StoreError> {
        self.audit_links(actor, links).await?;

        // An erased link has no maker, and one that recovery has replaced with a younger link has another.
        const LOSES_MAKER: &str = "excluded.deleted AND excluded.long_url IS NULL
            OR excluded.maker IS NULL AND excluded.created_at > links.created_at";
        let copied = &*COPIED_COLUMNS;
        let times = CHANGE_TIMES.map(|(time, columns)| {
            let [old, new] = ["links.", "excluded."].map(|table| options::prefixed(table, columns));
            format!(
                "{time} = CASE WHEN ({old}) IS DISTINCT FROM ({new}) THEN {EDIT_TIME} ELSE coalesce(links.{time}, links.changed_at) END"
            )
        });
        let sql = format!(
            "WITH changed AS (
                 {} ON CONFLICT (code, domain_id) DO UPDATE
                 SET (rev, changed_at, {copied}, tags) = (excluded.rev, {EDIT_TIME}, {}, excluded.tags),
                     maker = CASE WHEN {LOSES_MAKER} THEN NULL ELSE links.maker END,
                     has_history = true, clicks_used = greatest(links.clicks_used, excluded.clicks_used), {}
                 RETURNING domain_id, code, rev)
             {QUEUE_PURGES}",
            insert_sql("statement_timestamp()"),
            options::prefixed("excluded.", copied),
            times.join(", ")
        );
        self.write(&sql, links).await.map(drop)
    }

    /// Stores only the links' imported totals. That is no edit, and edges do not have them, so the revisions stay.
    pub async fn set_imported_clicks(&mut self, links: &[&StoredLink]) -> Result<(), StoreError> {
        if links.is_empty() {
            return Ok(());
        }
        let sql = "UPDATE links SET imported_clicks = total
                   FROM unnest($1, $2, $3) AS given (given_code, given_domain, total)
                   WHERE code = ANY ($1) AND (code, domain_id) = (given_code, given_domain)";
        let codes = column(links, |link| link.code.as_str());
        let domains = column(links, |link| link.domain.0 as i32);
        let totals = column(links, |link| link.content.imported_clicks as i64);
        self.connection.query(sql, &[&codes, &domains, &totals]).await.map(drop)
    }

    async fn write(&mut self, sql: &str, links: &[&StoredLink]) -> Result<Vec<Row>, StoreError> {
        if links.is_empty() {
            return Ok(Vec::new());
        }
        let arrays = arrays(links);
        self.connection.query(sql, &column(&arrays, |array| &**array)).await
    }
}
