//! Importing the rows of an uploaded file.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::link_batch::refusal_detail;
use crate::wire::api::{BulkRefusal, ImportMode, ImportOutcome, Imported, Line};
use crate::writer::error::ServiceError;
use crate::writer::model::UploadedRow;
use crate::writer::service::auth::Caller;
use crate::writer::service::import::Importer;

#[derive(Default)]
pub struct ImportedRows {
    pub created: usize,
    pub updated: usize,
    pub refusals: Vec<BulkRefusal>,
    /// Each remark on rows that were imported, with their lines.
    pub remarks: BTreeMap<String, BTreeSet<u64>>,
}

async fn import<'a>(
    importer: &Arc<Importer>,
    caller: &Caller,
    links: impl Iterator<Item = &'a Line>,
    mode: ImportMode,
) -> Result<Vec<Imported>, ServiceError> {
    let lines = Vec::from_iter(links.map(|link| serde_json::to_vec(link).expect("a line is plain data")));
    importer.import_lines(caller, &Vec::from_iter(lines.iter().map(Vec::as_slice)), mode).await
}

/// The caller must have been charged for the rows.
pub async fn import_rows(
    importer: &Arc<Importer>,
    caller: &Caller,
    rows: &[UploadedRow],
    mode: ImportMode,
) -> Result<ImportedRows, ServiceError> {
    let links: Vec<&Line> = rows.iter().filter_map(|row| row.link.as_ref().ok()).collect();
    let mut results = import(importer, caller, links.into_iter(), mode).await?.into_iter();

    let (mut imported, mut placeholders) = (ImportedRows::default(), Vec::new());
    for row in rows {
        let refusal =
            |cause: &str| BulkRefusal { line: Some(row.line), detail: refusal_detail(cause), ..BulkRefusal::default() };
        let link = match &row.link {
            Ok(link) => link,
            Err(cause) => {
                imported.refusals.push(refusal(cause));
                continue;
            }
        };

        let Imported { outcome, detail, .. } = results.next().expect("each line has a result");
        if let (ImportOutcome::Created | ImportOutcome::Updated, Some(remark)) = (outcome, &detail) {
            imported.remarks.entry(remark.clone()).or_default().insert(row.line);
        }
        match outcome {
            ImportOutcome::Created => imported.created += 1,
            ImportOutcome::Updated => imported.updated += 1,
            ImportOutcome::Unchanged => {}
            ImportOutcome::Conflict | ImportOutcome::Refused => imported.refusals.push(BulkRefusal {
                short_code: link.short_code.as_deref().map(refusal_detail),
                domain: link.domain.as_deref().map(refusal_detail),
                ..refusal(&detail.unwrap_or_default())
            }),
        }
        if outcome == ImportOutcome::Refused && row.is_below_prefix {
            placeholders.push(link.placeholder_for_path());
        }
    }

    if !placeholders.is_empty() && !mode.dry_run {
        import(importer, caller, placeholders.iter(), mode).await?;
    }
    Ok(imported)
}
