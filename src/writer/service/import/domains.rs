//! Importing a line that registers a domain.

use crate::link::Host;
use crate::wire::api::{DomainSettings, ImportMode, ImportOutcome, Target};
use crate::writer::error::ServiceError;
use crate::writer::service::auth::Caller;
use crate::writer::service::domains::DomainService;
use crate::writer::service::settings::SettingsSnapshot;

/// Never removes a domain that is in use. `snapshot` is brought up to date for the lines that follow.
pub async fn import_domain(
    domains: &DomainService,
    caller: &Caller,
    snapshot: &mut SettingsSnapshot,
    mut given: DomainSettings,
    removed: bool,
    mode: ImportMode,
) -> Result<ImportOutcome, ServiceError> {
    let host: Host = given.host.parse().map_err(|cause| ServiceError::field("host", cause))?;
    let found = snapshot.find(&host).map(|stored| &stored.domain);
    let existing = found.map(DomainSettings::from);
    given.host = found.map_or(host.to_string(), |domain| domain.host.clone());
    carry_blocks(snapshot, &mut given, existing.as_ref());

    let (outcome, settings) = match found.zip(existing) {
        None => (ImportOutcome::Created, given),
        Some((domain, existing)) => {
            let is_restored = domain.removed && !removed;
            if is_restored && !mode.overwrite && !mode.create_domains {
                return Ok(ImportOutcome::Unchanged);
            }
            let may_replace = !given.is_bare() && (mode.overwrite || existing.is_bare());
            if removed && !domain.removed || !is_restored && (!may_replace || existing == given) {
                return Ok(ImportOutcome::Unchanged);
            }
            (ImportOutcome::Updated, if may_replace { given } else { with_kept_settings(given, existing) })
        }
    };

    if mode.dry_run {
        *snapshot = snapshot.clone().with_placeholder_domain(&host);
    } else {
        domains.put_domain(caller, |_| Ok(settings), removed).await?;
        domains.wait_until_ready(host.as_str()).await;
        *snapshot = domains.snapshot();
    }
    Ok(outcome)
}

/// A target that this server blocks is imported as blocked, so that the domain and its links can still be imported. A
/// target that only the source server blocked is dropped, because the blocklist is not exported and the target would
/// otherwise work again.
fn carry_blocks(snapshot: &SettingsSnapshot, given: &mut DomainSettings, existing: Option<&DomainSettings>) {
    let blocked_at_source = std::mem::take(&mut given.blocked);
    for target in Target::ALL {
        let url = given.target(target);
        let is_held = existing.is_some_and(|existing| existing.target(target) == url);

        if snapshot.blocks(url) {
            given.blocked.push(target);
        } else if blocked_at_source.contains(&target) && !is_held {
            given.set_target(target, None);
        }
    }
}

/// For a removed domain that is restored: a setting that the line leaves unset keeps its old value.
fn with_kept_settings(given: DomainSettings, kept: DomainSettings) -> DomainSettings {
    DomainSettings {
        root_url: given.root_url.or(kept.root_url),
        keep_path: if given.not_found_url.is_some() { given.keep_path } else { kept.keep_path },
        not_found_url: given.not_found_url.or(kept.not_found_url),
        ignore_case: given.ignore_case || kept.ignore_case,
        robots_txt: given.robots_txt.or(kept.robots_txt),
        root_status: given.root_status.or(kept.root_status),
        not_found_status: given.not_found_status.or(kept.not_found_status),
        not_found_html: given.not_found_html.or(kept.not_found_html),
        gone_html: given.gone_html.or(kept.gone_html),
        apple_app_site_association: given.apple_app_site_association.or(kept.apple_app_site_association),
        assetlinks_json: given.assetlinks_json.or(kept.assetlinks_json),
        ..given
    }
}
