//! Merging the rows of one path into one link: a rule for each row with conditions, and one row for everybody else.
//!
//! The visitors of a row that cannot be carried get no destination, rather than another row's.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use super::spool::{Spool, SpooledPath, SpooledRow};
use crate::link::{Conditions, LinkOptions, NO_DESTINATION, QueryValue, ROUTING_BYTES_MAX, RULES_MAX};
use crate::link::{PREFIX_SEGMENTS_MAX, QUERY_VALUES_MAX, RedirectStatus, Rule, quoted};
use crate::transfer::import::matcher::{Reach, Route};
use crate::transfer::import::row::{PLACEHOLDER_LOSS, RULES_ONLY, Row, Sink, forward_path, mark_given};
use crate::transfer::import::values::paths::link_at;
use crate::wire::api::{Line, LinkField};

/// How many of a path's rows are put in order: those with conditions, which may repeat each other, and those without.
const CONDITIONAL_ROWS_MAX: usize = 10 * RULES_MAX;
const DEFAULT_ROWS_MAX: usize = 20;
/// Leaves room for the rule that stands in for the rows that do not fit.
const RULES_BYTES_MAX: usize = ROUTING_BYTES_MAX - 1024;
/// How much is kept, for the report, of a row that is merged into another.
const MERGED_TEXT_BYTES_MAX: usize = 1000;

const NO_ROOM: &str = "the path has more rows than the 100 rules, or 30 KiB of them, that a link can hold, \
                       or more than its 500 query values";
const SUBPATHS_BLOCKED: &str = "the paths below this one cannot be carried, and a shorter prefix would send them \
                                elsewhere; so the path and all below it answer 410";

/// A row's place among those of its path. A rule matches any query that has its parameters, so a row that wanted
/// exactly its own goes before the rows that name fewer.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    exact_parameters: Reverse<usize>,
    rank: Option<u64>,
    offset: u64,
}

pub fn merge(spool: &Spool, path: &SpooledPath, is_below_prefix: bool, sink: Sink) -> anyhow::Result<()> {
    let mut merger = Merger::default();
    let (mut conditional, mut defaults) = (BinaryHeap::new(), BinaryHeap::new());
    let mut next = Some(path.last_row);
    while let Some(offset) = next {
        let SpooledRow { route, previous, .. } = spool.row(offset)?;
        next = previous;

        let parameters = if route.allows_other_parameters { 0 } else { route.conditions.query.len() };
        let (places, max) = match route.is_conditional() {
            true => (&mut conditional, CONDITIONAL_ROWS_MAX),
            false => (&mut defaults, DEFAULT_ROWS_MAX),
        };
        places.push(Place { exact_parameters: Reverse(parameters), rank: route.rank, offset });
        if places.len() > max
            && let Some(last) = places.pop()
        {
            merger.refuse_for_room(spool.row(last.offset)?, sink)?;
        }
    }

    for place in defaults.into_sorted_vec() {
        let mut entry = spool.row(place.offset)?;
        entry.check_destination();
        merger.defaults.push(entry);
    }
    for place in conditional.into_sorted_vec() {
        merger.add_conditional(spool.row(place.offset)?, sink)?;
    }
    merger.finish(&path.route, is_below_prefix, sink)
}

impl SpooledRow {
    fn open_link(&self) -> Option<&Line> {
        self.row.links.as_ref().ok()?.first().filter(|link| !link.disabled && !link.deleted)
    }

    fn destination(&self) -> &str {
        self.open_link().and_then(|link| link.long_url.as_deref()).unwrap_or(NO_DESTINATION)
    }

    fn leads_like(&self, other: &Self) -> bool {
        self.destination().trim_end_matches('/') == other.destination().trim_end_matches('/')
    }

    /// Whether nothing is lost if `other` stands for this row too.
    fn repeats(&self, other: &Self) -> bool {
        let restrictions = |link: &Line| (link.options(), link.password.clone());
        let own = self.open_link().filter(|link| has_own_options(link)).map(restrictions);
        self.row.links.is_ok()
            && self.leads_like(other)
            && (own.is_none() || own == other.open_link().map(restrictions))
    }

    fn rule(&self) -> Rule {
        Rule { conditions: self.route.conditions.clone(), url: self.destination().into() }
    }

    /// Whether a link with `forward_path` would treat the paths below as this row did.
    fn suits_prefix(&self) -> bool {
        self.route.reach != Reach::Exact && self.open_link().is_none_or(|link| link.forward_path)
    }

    /// The server would refuse the whole link for one row's destination.
    fn check_destination(&mut self) {
        if let Err(cause) = url::Url::parse(self.destination()) {
            self.refuse(&format!("the target {} is not valid: {cause}", quoted(self.destination())));
        }
    }

    fn refuse(&mut self, reason: &str) {
        if self.row.links.is_ok() {
            self.row.links = Err(reason.into());
        }
    }
}

#[derive(Default)]
struct Merger {
    /// The rows for every visitor, in order.
    defaults: Vec<SpooledRow>,
    rules: Vec<SpooledRow>,
    rules_bytes: usize,
    query_values: usize,
    is_full: bool,
    /// If some rows did not fit, the parameters that all of them name.
    overflow: Option<BTreeSet<String>>,
    /// Rows that say again what another says.
    repeats: Vec<Row>,
    /// Some row was for the paths below, and not for the path itself.
    has_rule_only_below: bool,
}

impl Merger {
    fn refuse_for_room(&mut self, mut entry: SpooledRow, sink: Sink) -> anyhow::Result<()> {
        if entry.route.is_conditional() {
            let query = &entry.route.conditions.query;
            let shared = self.overflow.get_or_insert_with(|| query.keys().cloned().collect());
            shared.retain(|name| query.contains_key(name));
        }
        entry.refuse(NO_ROOM);
        sink(entry.row)
    }

    /// An earlier row that took every request with one of these reaches, whatever its query.
    fn earlier_default(&self, entry: &SpooledRow, reaches: [Reach; 2]) -> Option<&SpooledRow> {
        self.defaults.iter().find(|SpooledRow { route, .. }| {
            reaches.contains(&route.reach) && route.allows_other_parameters && route.rank < entry.route.rank
        })
    }

    fn add_conditional(&mut self, mut entry: SpooledRow, sink: Sink) -> anyhow::Result<()> {
        entry.check_destination();
        if entry.open_link().is_some_and(has_own_options) {
            entry.refuse("a row with a query becomes a rule, which cannot have times, a password, a limit or rules");
        }

        let same = self.rules.iter().find(|rule| rule.route.conditions == entry.route.conditions);
        if let Some(earlier) = same.or_else(|| self.earlier_default(&entry, [Reach::Exact, Reach::Prefix])) {
            let is_taken_below = match same {
                Some(same) => same.route.reach != Reach::Exact,
                None => self.earlier_default(&entry, [Reach::Prefix, Reach::Below]).is_some(),
            };
            if entry.route.reach != Reach::Exact && !is_taken_below {
                entry.refuse(&differs_below(earlier.row.line));
                self.has_rule_only_below = true;
            } else if entry.repeats(earlier) {
                self.repeats.push(shortened(entry.row));
                return Ok(());
            } else {
                entry.row.leave_out_as_unreached(&entry.route, &format!("line {}", earlier.row.line));
            }
            return sink(entry.row);
        }

        self.rules_bytes += serde_json::to_vec(&entry.rule())?.len() + 1;
        self.query_values += entry.route.conditions.query_values();
        self.is_full |= self.rules.len() == RULES_MAX
            || self.rules_bytes > RULES_BYTES_MAX
            || self.query_values >= QUERY_VALUES_MAX;
        if self.is_full {
            return self.refuse_for_room(entry, sink);
        }
        entry.row = shortened(entry.row);
        self.rules.push(entry);
        Ok(())
    }

    /// Keeps the visitors of the rows that did not fit from the row for everybody else: with a rule for a parameter
    /// that they all have, or else by refusing that row too.
    fn overflow_rule(&mut self, default: &mut SpooledRow, sink: Sink) -> anyhow::Result<Option<Rule>> {
        if self.overflow.is_none() || default.open_link().is_none() {
            return Ok(None);
        }
        if self.rules.len() == RULES_MAX
            && self.overflow.as_ref().is_some_and(|shared| !shared.is_empty())
            && let Some(last) = self.rules.pop()
        {
            self.refuse_for_room(last, sink)?;
        }

        let Some(name) = self.overflow.iter().flatten().next() else {
            default.refuse("other rows for this path did not fit in its link, and their visitors would be sent here");
            return Ok(None);
        };
        let conditions = Conditions { query: [(name.clone(), QueryValue::Any)].into(), ..Conditions::default() };
        Ok(Some(Rule { conditions, url: NO_DESTINATION.into() }))
    }

    fn finish(mut self, path: &Route, is_below_prefix: bool, sink: Sink) -> anyhow::Result<()> {
        // A code always answers its own path, so a row for only the paths below serves it if no other does.
        let mut others = std::mem::take(&mut self.defaults);
        let own = others.iter().position(|entry| entry.route.reach != Reach::Below).unwrap_or(0);
        let below = others.iter().position(|entry| entry.route.reach != Reach::Exact);
        let has_subpaths = below.is_some()
            || self.has_rule_only_below
            || self.rules.iter().any(|rule| rule.route.reach != Reach::Exact);
        let defaults_suit_prefix = match below {
            Some(below) => others[below].suits_prefix() && others[below].leads_like(&others[own]),
            None => others.is_empty(),
        };
        let is_prefix = has_subpaths
            && defaults_suit_prefix
            && !self.has_rule_only_below
            && self.rules.iter().all(SpooledRow::suits_prefix);

        let below_line = below.map(|below| others[below].row.line);
        let mut default = (!others.is_empty()).then(|| others.remove(own));
        let mut overflow_rule = None;
        if let Some(default) = &mut default {
            for mut entry in others {
                // One that leads alike but drops the rest of the path has that among its losses already.
                let is_lost = !is_prefix && (entry.suits_prefix() || !entry.leads_like(default));
                if Some(entry.row.line) == below_line && entry.route.reach != Reach::Exact && is_lost {
                    entry.refuse(&differs_below(default.row.line));
                } else if entry.repeats(default) {
                    self.repeats.push(shortened(entry.row));
                    continue;
                } else {
                    entry.row.leave_out_as_unreached(&entry.route, &format!("line {}", default.row.line));
                }
                sink(entry.row)?;
            }
            overflow_rule = self.overflow_rule(default, sink)?;
        }

        let mut rules: Vec<Rule> = self.rules.iter().map(SpooledRow::rule).collect();
        rules.extend(overflow_rule);
        let mut entries: Vec<SpooledRow> = default.into_iter().chain(self.rules).collect();
        if has_subpaths && !is_prefix && is_below_prefix {
            for entry in entries.iter_mut().filter(|entry| entry.open_link().is_some()) {
                entry.refuse(SUBPATHS_BLOCKED);
            }
        }

        let merged = if entries.iter().any(|entry| entry.open_link().is_some()) {
            Some(open_link(&mut entries, rules, is_prefix))
        } else {
            closed_link(&entries, path, has_subpaths, is_below_prefix)
        };
        report(entries, self.repeats, merged, sink)
    }
}

fn differs_below(line: u64) -> String {
    format!("line {line} treats the path itself differently from the paths below it, and one link cannot do both")
}

/// Whether a row's link says more than a rule can.
fn has_own_options(link: &Line) -> bool {
    let options = LinkOptions { forward_path: false, ..link.options() };
    !options.is_plain() || link.password.is_some() || options.starts_at.is_some() || options.expires_at.is_some()
}

fn shortened(mut row: Row) -> Row {
    row.text.truncate(row.text.floor_char_boundary(MERGED_TEXT_BYTES_MAX));
    row.text.shrink_to_fit();
    row
}

/// `entries` begins with the row for everybody else, if there is one. At least one of them is open.
fn open_link(entries: &mut [SpooledRow], mut rules: Vec<Rule>, is_prefix: bool) -> Line {
    let links: Vec<Line> = entries.iter().filter_map(SpooledRow::open_link).cloned().collect();
    let first = entries.iter_mut().find(|entry| entry.open_link().is_some()).expect("a row is open");
    let (mut link, losses) = (links[0].clone(), &mut first.row.losses);

    if first.route.is_conditional() {
        (link.long_url, link.title) = (Some(NO_DESTINATION.into()), None);
        losses.push(RULES_ONLY);
    } else if links.len() > 1 && has_own_options(&link) {
        losses.push("times, a password or a limit on a path that has other rows (these apply to those rows too)");
    }
    if !rules.is_empty() {
        rules.extend(link.rules.take().unwrap_or_default());
        link.rules = Some(rules);
        mark_given(&mut link, LinkField::Rules);
    }

    if is_prefix {
        forward_path(&mut link);
    } else if links.iter().any(|link| link.forward_path) && (links.len() > 1 || link.rules.is_some()) {
        link.forward_path = false;
        losses.push("a prefix whose rows differ in the paths that they cover (only the exact path is imported)");
    } else if first.route.reach != Reach::Exact {
        link.forward_path = false;
    }

    let status = |link: &Line| link.redirect_status.unwrap_or_default();
    if links.iter().any(|other| status(other) != status(&link)) {
        link.redirect_status = Some(RedirectStatus::Found);
        losses.push("different statuses for one path (302 is used)");
    }
    if links.iter().any(|other| other.forward_query != link.forward_query) {
        link.forward_query = false;
        losses.push("rows for one path of which only some pass on the query (none does)");
    }
    link.click_count = links.iter().filter_map(|link| link.click_count).reduce(u64::saturating_add);
    link
}

/// The link for a path that has no open row. One whose rows were all refused needs a link only to keep a shorter
/// prefix from redirecting it.
fn closed_link(entries: &[SpooledRow], path: &Route, has_subpaths: bool, is_below_prefix: bool) -> Option<Line> {
    let given = entries.iter().find_map(|entry| Some((entry, entry.row.links.as_ref().ok()?.first()?)));
    let mut link = match given {
        Some((entry, link)) if !entry.route.is_conditional() => link.clone(),
        None if !is_below_prefix => return None,
        None => Line { short_code: Some(path.code.clone()), domain: path.domain.clone(), ..Line::placeholder() },
        Some(_) => Line { disabled: true, ..link_at(path).ok()? },
    };
    mark_given(&mut link, LinkField::Disabled);
    if has_subpaths && path.code.split('/').count() <= PREFIX_SEGMENTS_MAX {
        forward_path(&mut link);
    }
    Some(link)
}

/// Passes on each refused row, and then one row that has the link and stands for the rest.
fn report(entries: Vec<SpooledRow>, repeats: Vec<Row>, link: Option<Line>, sink: Sink) -> anyhow::Result<()> {
    let mut rows = Vec::new();
    let mut stand_in = None;
    for SpooledRow { row, .. } in entries {
        if row.links.is_ok() {
            rows.push(row);
        } else {
            stand_in.get_or_insert_with(|| Row::new(row.line, row.text.clone(), |_| Ok(Vec::new())));
            sink(row)?;
        }
    }

    let mut rows = rows.into_iter();
    let Some(mut row) = rows.next().or_else(|| {
        let mut row = stand_in?;
        row.losses.extend(link.as_ref().map(|_| PLACEHOLDER_LOSS));
        Some(row)
    }) else {
        return Ok(());
    };
    row.links = Ok(Vec::from_iter(link));
    row.merged = rows.chain(repeats).collect();
    sink(row)
}
