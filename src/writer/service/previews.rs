//! Finding the link that a visitor names, and what its preview may show.

use super::settings::SettingsSnapshot;
use crate::link::spelling::fold_case;
use crate::link::time::Time;
use crate::link::{Code, DomainId};
use crate::wire::api::LinkState;
use crate::wire::visit::Preview;
use crate::writer::model::StoredLink;
use crate::writer::store::{CodeStem, Store, StoreError};

/// The link that an edge serves for `code`, in any state: the one with that code, or else in another case if the domain
/// ignores case.
pub async fn find_visited(
    store: &Store,
    snapshot: &SettingsSnapshot,
    domain: DomainId,
    code: &str,
) -> Result<Option<StoredLink>, StoreError> {
    let Ok(mut code) = Code::parse(code) else { return Ok(None) };
    if Code::is_ca_challenge(code.as_str().as_bytes()) {
        return Ok(None);
    }

    if snapshot.ignores_case(domain) {
        let folded = String::from_iter(fold_case(code.as_str()));
        let mut cases = store.visited_near_links(CodeStem::new(domain, code.as_str(), true)).await?;
        cases.retain(|link| fold_case(link.code.as_str()).eq(folded.chars()));
        if cases.iter().all(|link| link.code != code)
            && let Some(other) = cases.iter().find(|link| cases.len() == 1 || link.code.as_str() == folded)
        {
            code = other.code.clone();
        }
    }
    Ok(store.visited_link(&(domain, code)).await?.map(|(link, _)| link))
}

/// The link must be active, or have expired to its `expired_url`. Its title, tags and clicks are private.
pub fn preview_of(snapshot: &SettingsSnapshot, link: &StoredLink) -> Preview {
    let (content, options) = (&link.content, &link.content.options);
    let has_expired = content.state(Time::now()) == LinkState::Expired;

    let mut destinations: Vec<String> = Vec::new();
    for (field, url) in content.destinations() {
        let is_served = match field {
            "expired_url" => has_expired,
            "long_url" => !has_expired && options.split.is_empty(),
            "split" => !has_expired && options.split.iter().any(|variant| variant.url == url && variant.weight > 0),
            _ => !has_expired,
        };
        if is_served && !options.is_guarded() && !destinations.iter().any(|listed| listed == url) {
            destinations.push(url.into());
        }
    }

    Preview {
        short_url: snapshot.short_url(link.domain, &link.code),
        code: link.code.to_string(),
        created_at: content.created_at,
        destinations,
        is_prefix: options.forward_path && !has_expired,
        is_suspected: content.warned,
    }
}
