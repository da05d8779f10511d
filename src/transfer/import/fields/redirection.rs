//! A redirect of the WordPress Redirection plug-in, from its CSV or its JSON.

use super::record::{Record, title_of};
use super::state;
use crate::transfer::import::matcher::{DISABLED_RANK, Matcher, Pattern, Reach, Route};
use crate::transfer::import::options::ReadOptions;
use crate::transfer::import::row::{Links, Losses, PREFIX_LOSS, forward_path, mark_given, unsupported};
use crate::transfer::import::values::cells::count;
use crate::transfer::import::values::columns::Field;
use crate::transfer::import::values::paths::{link_at, route};
use crate::transfer::import::values::patterns::{DOT_LOSS, SimplePattern, simplify};
use crate::wire::api::LinkField;

/// What the plug-in fills in wherever a target has it.
const SHORTCODES: [&str; 9] =
    ["[userid", "[userlogin", "[unixtime", "[md5", "[upper", "[lower", "[dashes", "[underscores", "$dec$"];

pub fn links(
    record: &Record,
    line: u64,
    options: &mut ReadOptions,
    losses: &mut Losses,
    matcher: &mut Matcher,
) -> Links {
    let source = record.get(Field::Code).ok_or("the row has no source")?;
    let target = record.get(Field::Url).unwrap_or_default();
    // The CSV has `/unknown` for a target that depends on the visitor.
    let is_conditional = target == "/unknown" || record.get(Field::MatchType).is_some_and(|kind| kind != "url");
    let rank = rank(record, line);

    let is_regex = record.is_set(Field::Pattern);
    let found = if is_regex { simplify_regex(source, target) } else { Some(as_written(source, target)) };
    let Some(found) = found else {
        if rank != DISABLED_RANK {
            *matcher = Matcher::Pattern(Pattern { domain: None, regex: source.into(), rank, is_conditional });
        }
        return unsupported("a pattern", losses);
    };

    // The default is that the query must be exactly the source's.
    let query_mode = record.get(Field::QueryMode).filter(|_| !is_regex);
    let allows_other_parameters = found.reach != Reach::Exact || matches!(query_mode, Some("ignore" | "pass"));
    let route = Route { reach: found.reach, allows_other_parameters, rank: Some(rank), ..route(&found.path, false)? };
    *matcher = Matcher::Route(route.clone());

    if is_conditional {
        return unsupported("a condition", losses);
    }
    if record.get(Field::Action).is_some_and(|action| !matches!(&*action.to_lowercase(), "url" | "error")) {
        return unsupported("an action other than a redirect", losses);
    }
    if SHORTCODES.iter().any(|code| target.contains(code)) {
        return unsupported("a destination with a template", losses);
    }

    let mut link = link_at(&route)?;
    state::read(record, &mut link, options, losses)?;
    if !found.target.is_empty() {
        link.long_url = Some(options.absolute(&found.target)?);
    } else if !link.disabled {
        return Err("the row has no destination".into());
    }

    // A pattern is matched against the query too, so `$1` carries it along.
    link.forward_query = found.forwards_path || query_mode == Some("pass");
    if record.has_column(Field::QueryMode) {
        mark_given(&mut link, LinkField::ForwardQuery);
    }
    if found.forwards_path {
        forward_path(&mut link);
    } else if found.reach != Reach::Exact && !link.disabled {
        losses.push(PREFIX_LOSS);
    }
    losses.extend(found.has_loose_dot.then_some(DOT_LOSS));

    link.click_count = record.clicks(losses);
    link.title = record.get(Field::Title).and_then(|title| title_of(title, losses));
    if record.has_column(Field::Title) {
        mark_given(&mut link, LinkField::Title);
    }
    Ok(vec![link])
}

fn as_written(source: &str, target: &str) -> SimplePattern {
    let (path, target) = (source.into(), target.into());
    SimplePattern { path, reach: Reach::Exact, target, forwards_path: false, has_loose_dot: false }
}

/// The plug-in replaces only the part of the URL that matched, so a prefix must match to the end.
fn simplify_regex(source: &str, target: &str) -> Option<SimplePattern> {
    simplify(source, target).filter(|found| {
        found.reach == Reach::Exact || !found.path.contains('?') && (target.is_empty() || !source.ends_with('/'))
    })
}

/// The plug-in tries redirects by position and then by id. Its CSV has neither.
fn rank(record: &Record, line: u64) -> u64 {
    let is_disabled = record.cells(Field::Status).any(|status| status.eq_ignore_ascii_case("disabled"))
        || record.get(Field::Enabled).is_some() && !record.is_set(Field::Enabled);
    if is_disabled {
        return DISABLED_RANK;
    }
    let number = |field| u32::try_from(count(record.get(field)?).ok()?).ok().map(u64::from);
    number(Field::Position).unwrap_or(0) << 32 | number(Field::Id).unwrap_or(line)
}
