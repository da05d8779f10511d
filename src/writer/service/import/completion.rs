//! Giving a stored link the options that an earlier import of it left out, and opening it if that import had
//! disabled it for lack of them. No I/O.
//!
//! Nothing records who disabled a link. But one that has not been changed since it was stored is as the import left it.

use crate::link::LinkOptions;
use crate::writer::model::LinkContent;

pub const STAYS_DISABLED: &str = "a link that is disabled here, and locked, blocked or changed since it was stored (it \
                                  has its password, limit and rules now, but stays disabled until someone enables it)";

/// How a line's value for an option compares with the stored one.
#[derive(Clone, Copy, PartialEq)]
enum Difference {
    /// They are equal, or the line has none.
    None,
    Missing,
    Other,
}

/// Compares two values, of which the default means that the option is not set.
fn compare<T: PartialEq + Default>(stored: &T, given: &T) -> Difference {
    if *given == T::default() || given == stored {
        Difference::None
    } else if *stored == T::default() {
        Difference::Missing
    } else {
        Difference::Other
    }
}

fn differences(stored: &LinkOptions, given: &LinkOptions) -> [(&'static str, Difference); 6] {
    [
        ("rules", compare(&stored.rules, &given.rules)),
        ("split", compare(&stored.split, &given.split)),
        ("forward_path", compare(&stored.forward_path, &given.forward_path)),
        ("expired_url", compare(&stored.expired_url, &given.expired_url)),
        // Two hashes of one password differ, so only whether there is a password can be compared.
        ("password", compare(&stored.password_hash.is_some(), &given.password_hash.is_some())),
        ("max_clicks", compare(&stored.max_clicks, &given.max_clicks)),
    ]
}

/// Why the stored link cannot be completed without an overwrite. If it has been edited and is in use, someone may have
/// removed an option on purpose.
pub fn conflict(stored: &LinkContent, is_edited: bool, given: &LinkOptions) -> Option<String> {
    differences(&stored.options, given).into_iter().find_map(|(name, difference)| match difference {
        Difference::Other => Some(format!("the link has another value for {name} here")),
        Difference::Missing if is_edited && !stored.disabled => {
            Some(format!("the link has {name} in the file, but has been changed here and has none"))
        }
        _ => None,
    })
}

/// Sets each of those options that `stored` lacks.
pub fn complete(stored: &mut LinkOptions, given: &LinkOptions) {
    if stored.rules.is_empty() {
        stored.rules = given.rules.clone();
    }
    if stored.split.is_empty() {
        stored.split = given.split.clone();
    }
    stored.forward_path |= given.forward_path;
    stored.expired_url = stored.expired_url.take().or_else(|| given.expired_url.clone());
    stored.password_hash = stored.password_hash.take().or_else(|| given.password_hash.clone());
    stored.max_clicks = stored.max_clicks.or(given.max_clicks);
}

/// Sets the start and the expiry that `stored` lacks, unless someone may have removed them. A disabled link may be about
/// to open, so it takes the line's times in place of its older ones.
pub fn complete_times(stored: &mut LinkContent, is_edited: bool, given: &LinkOptions) {
    if is_edited {
        return;
    }
    let options = &mut stored.options;
    for (time, given) in [(&mut options.starts_at, given.starts_at), (&mut options.expires_at, given.expires_at)] {
        if given.is_some() && (time.is_none() || stored.disabled) {
            *time = given;
        }
    }
}

/// Whether `after` has gained an option for lack of which an import disables a link.
pub fn gains_restriction(before: &LinkOptions, after: &LinkOptions) -> bool {
    before.password_hash.is_none() && after.password_hash.is_some()
        || before.max_clicks.is_none() && after.max_clicks.is_some()
        || before.rules.is_empty() && !after.rules.is_empty()
}
