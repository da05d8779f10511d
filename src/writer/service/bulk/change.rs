//! What a bulk edit means for one link: the change that a single edit of that link would send. No I/O.

use crate::link::Destination;
use crate::wire::api::LinkChange;
use crate::writer::model::{BulkEditPlan, LinkContent, Selection};

pub fn change_for(plan: &BulkEditPlan, selection: &Selection, link: &LinkContent) -> LinkChange {
    let mut change = plan.change.clone();
    if let Some(hash) = &plan.password_hash {
        change.password_hash = Some(Some(hash.clone()));
    }

    if !plan.add_tags.is_empty() || !plan.remove_tags.is_empty() {
        let mut tags = change.tags.take().unwrap_or_else(|| link.tags.clone());
        tags.retain(|tag| !plan.remove_tags.contains(tag));
        for tag in &plan.add_tags {
            if !tags.contains(tag) {
                tags.push(tag.clone());
            }
        }
        change.tags = Some(tags);
    }

    if let Some(new_host) = &plan.new_host {
        let own_host = || Some(Destination::host_of(link.long_url.as_deref()?)?.to_string());
        if let Some(old_host) = selection.destination_host.clone().or_else(own_host) {
            let relocate = |url: &mut String| {
                if Destination::host_of(url).is_some_and(|host| host.as_str() == old_host) {
                    *url = Destination::with_host(url, new_host, plan.new_port);
                }
            };
            move_destinations(&mut change, link, relocate);
        }
    }
    change
}

/// Gives `change` each of the link's destinations that it does not replace, after `relocate` has had its say.
fn move_destinations(change: &mut LinkChange, link: &LinkContent, relocate: impl Fn(&mut String)) {
    let (mut long_url, mut options) = (link.long_url.clone(), link.options.clone());
    let rules = options.rules.iter_mut().map(|rule| &mut rule.url);
    let split = options.split.iter_mut().map(|variant| &mut variant.url);
    for url in long_url.iter_mut().chain(rules).chain(split).chain(options.expired_url.as_mut()) {
        relocate(url);
    }

    change.long_url = long_url;
    change.rules.get_or_insert(options.rules);
    change.split.get_or_insert(options.split);
    change.expired_url.get_or_insert(options.expired_url);
}
