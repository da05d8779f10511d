//! Changing many links at once.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};
use serde_with::skip_serializing_none;
use utoipa::openapi::RefOr;
use utoipa::openapi::schema::Schema;
use utoipa::{PartialSchema, ToSchema};

use super::links::LinkChange;
use super::present;
use crate::link::quoted;
use crate::link::time::Time;

pub const BULK_CODES_MAX: usize = 10_000;
pub const BULK_MATCHED_MAX: usize = 1_000_000;
pub const BULK_REFUSALS_MAX: usize = 1000;
pub const BULK_UNMATCHED_CODES_MAX: usize = 100;

/// Which links to change. A link must pass every field that is given. An empty filter, an unknown field and `null` are
/// errors, so that no slip can select more than was meant.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct BulkFilter {
    #[serde(deserialize_with = "present")]
    #[schema(nullable = false)]
    pub tag: Option<String>,
    /// A registered host, or `default`.
    #[serde(deserialize_with = "present")]
    #[schema(nullable = false)]
    pub domain: Option<String>,
    /// Some destination of the link is on exactly this host. Its subdomains do not count.
    #[serde(deserialize_with = "present")]
    #[schema(nullable = false)]
    pub destination_host: Option<String>,
    /// Short URLs, or codes on `domain` or else on the default domain.
    #[serde(deserialize_with = "present")]
    #[schema(nullable = false, max_items = 10000)]
    pub codes: Option<Vec<String>>,
    /// The links that this earlier edit, delete or restore changed.
    #[serde(deserialize_with = "present")]
    #[schema(nullable = false)]
    pub job: Option<i64>,
    /// Admins only: this owner's links instead of your own. `*` means every owner's, and needs another field.
    #[serde(deserialize_with = "present")]
    #[schema(nullable = false)]
    pub owner: Option<String>,
    /// Allows a filter that has no other field, and so selects all of your links.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub all: bool,
}

/// The changes that only a bulk edit can make.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct BulkOnlyChange {
    /// Moves each destination on the filter's `destination_host`, or else on the host of the link's `long_url`, to this
    /// host. The rest of the URL stays, and so does its port unless one is given here.
    pub destination_host: Option<String>,
    pub add_tags: Option<Vec<String>>,
    pub remove_tags: Option<Vec<String>>,
    /// Admins only: hand the links to this owner.
    pub owner: Option<String>,
}

impl BulkOnlyChange {
    const FIELDS: [&str; 4] = ["destination_host", "add_tags", "remove_tags", "owner"];
}

/// One object with the fields of both parts.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct BulkChange {
    #[serde(flatten)]
    pub link: LinkChange,
    #[serde(flatten)]
    pub bulk: BulkOnlyChange,
}

// With `flatten`, serde would pass over a misspelt field, and its errors would name no field.
impl<'de> Deserialize<'de> for BulkChange {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (bulk, link): (Map<_, _>, Map<_, _>) = Map::deserialize(deserializer)?
            .into_iter()
            .partition(|(name, _)| BulkOnlyChange::FIELDS.contains(&name.as_str()));
        Ok(Self {
            link: serde_path_to_error::deserialize(Value::Object(link)).map_err(D::Error::custom)?,
            bulk: serde_path_to_error::deserialize(Value::Object(bulk)).map_err(D::Error::custom)?,
        })
    }
}

impl PartialSchema for BulkChange {
    fn schema() -> RefOr<Schema> {
        let [mut both, bulk] = [LinkChange::schema(), BulkOnlyChange::schema()].map(|schema| match schema {
            RefOr::T(Schema::Object(object)) => object,
            _ => unreachable!("the schema of a struct is an object"),
        });
        both.properties.extend(bulk.properties);
        both.into()
    }
}

impl ToSchema for BulkChange {}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object with a filter and a set")]
pub struct BulkEdit {
    pub filter: BulkFilter,
    pub set: BulkChange,
    /// Only count the links, and check `set`.
    #[serde(default)]
    pub dry_run: bool,
    /// Change nothing, and answer 409, if more links match than this. Pass the `matched` of a dry run.
    pub max_matched: Option<u64>,
}

/// The links to delete or restore.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object with a filter")]
pub struct BulkSelection {
    pub filter: BulkFilter,
    /// Only count the links.
    #[serde(default)]
    pub dry_run: bool,
    /// Change nothing, and answer 409, if more links match than this. Pass the `matched` of a dry run.
    pub max_matched: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display, strum::EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum BulkAction {
    Edit,
    Delete,
    Restore,
    /// Of a file that was uploaded in the console.
    Import,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display, strum::EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum BulkState {
    Running,
    Done,
    /// It ended early. The links that it had changed stay changed.
    Stopped,
}

/// A change to many links, and how far it has got.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct BulkJob {
    /// `null` in a dry run, or if no link matched.
    pub id: Option<i64>,
    pub action: BulkAction,
    pub state: BulkState,
    pub dry_run: bool,
    pub matched: u64,
    /// The sum of `changed`, `unchanged` and `refused`.
    pub processed: u64,
    pub changed: u64,
    /// The links that needed no change, or that no longer matched when their turn came.
    pub unchanged: u64,
    pub refused: u64,
    /// The first 1,000. Lists leave them out.
    pub refusals: Vec<BulkRefusal>,
    pub left_out: BulkLeftOut,
    /// In a dry run, the short URLs of the first few links that match.
    pub examples: Vec<String>,
    /// Why the job is waiting, or has stopped.
    pub detail: Option<String>,
    pub created_at: Time,
}

/// What the caller may have meant the filter to select, and it did not.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct BulkLeftOut {
    /// How many of the filter's `codes` selected no link. Someone else's link counts as a missing one does.
    pub code_count: u64,
    /// The first 100 of those, as they were given.
    pub codes: Vec<String>,
    /// In a handover, how many deleted links pass the filter. They keep their owner.
    pub deleted_links: u64,
}

impl BulkLeftOut {
    /// A sentence for each kind that was left out.
    pub fn notes(&self) -> Vec<String> {
        const NAMED_CODES_MAX: usize = 10;

        let mut notes = Vec::new();
        if self.code_count > 0 {
            let named = Vec::from_iter(self.codes.iter().take(NAMED_CODES_MAX).map(|code| quoted(code)));
            notes.push(match self.code_count.saturating_sub(named.len() as u64) {
                0 => format!("Nothing matches {}.", named.join(", ")),
                more => format!("Nothing matches {} and {more} more.", named.join(", ")),
            });
        }
        match self.deleted_links {
            0 => {}
            1 => notes.push("1 deleted link keeps its owner. To hand it over too, restore it first.".into()),
            count => notes
                .push(format!("{count} deleted links keep their owner. To hand them over too, restore them first.")),
        }
        notes
    }
}

/// A link that was left as it was, or a row that was not imported.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct BulkRefusal {
    pub short_code: Option<String>,
    /// Absent on the default domain.
    pub domain: Option<String>,
    /// The line of the uploaded file.
    pub line: Option<u64>,
    pub detail: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct BulkJobs {
    /// The newest first.
    pub jobs: Vec<BulkJob>,
}

#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, utoipa::IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct BulkWait {
    /// How many seconds to wait for the job to end, before answering 202. The default and the most is 14.
    pub wait: Option<u64>,
}
