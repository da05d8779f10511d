//! What each name in a header or an object means, and the links that a record of such fields makes.

use clap::ValueEnum;

use super::cells::{count, flag, from_spreadsheet_text, list, short_link};
use super::{Format, Reading};
use crate::link::labels::{self, TAG_BYTES_MAX, TAGS_MAX};
use crate::link::{Host, RedirectStatus};
use crate::protocol::api::Line;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, strum::EnumCount)]
pub enum Field {
    Code,
    ShortUrl,
    /// More short URLs for the same destination
    CustomUrls,
    #[value(alias = "long-url", alias = "long_url", alias = "destination")]
    Url,
    Domain,
    Title,
    Tags,
    Created,
    Clicks,
    Expires,
    Starts,
    /// 301, 302, 307 or 308; or a word such as `active` or `deleted`
    Status,
    ForwardQuery,
    Disabled,
    Enabled,
    Banned,
    Password,
    ClickLimit,
    Rules,
    /// Leave the column out without remark
    Ignore,
    #[value(skip)]
    Owner,
    #[value(skip)]
    Origin,
    #[value(skip)]
    Locked,
    #[value(skip)]
    Deleted,
    #[value(skip)]
    Generated,
}

/// Each field's names, as `simplify` leaves them. Where a file has two, the earlier wins.
const NAMES: &[(Field, &str)] = &[
    (
        Field::Code,
        "shortcode code keyword slug key alias customalias backhalf address hash path oldpath source from old short",
    ),
    (Field::ShortUrl, "shorturl shortlink shortenedurl bitlink sourceurl oldurl link"),
    (Field::CustomUrls, "customlink customlinks custombitlink custombitlinks customurl"),
    (
        Field::Url,
        "longurl destinationurl destination targeturl target originalurl longlink newurl redirecturl redirectto url to location new",
    ),
    (Field::Domain, "domain host hostname authority"),
    (Field::Title, "title name description label"),
    (Field::Tags, "tags tag labels"),
    (
        Field::Created,
        "createdat datecreated created createddate createdon creationdate creationtime createdtime timestamp date added",
    ),
    (
        Field::Clicks,
        "clickcount clicks totalclicks visitssummarytotal visitscount visitcount visits hits engagements totalengagements views",
    ),
    (
        Field::Expires,
        "expiresat expires expirein validuntil metavaliduntil expiry expirydate expiration expirationdate expireson",
    ),
    (Field::Starts, "startsat starts validsince metavalidsince validfrom"),
    (Field::Status, "redirectstatus statuscode redirecttype httpstatus status state"),
    (Field::ForwardQuery, "forwardquery preservequerystring keepquery"),
    (Field::Disabled, "disabled"),
    (Field::Enabled, "enabled active isactive"),
    (Field::Banned, "banned blocked"),
    (Field::Password, "password haspassword passwordprotected"),
    (Field::ClickLimit, "maxvisits metamaxvisits maxclicks clicklimit"),
    (Field::Rules, "hasredirectrules rules redirectrules ios android geo"),
];
const OWN_NAMES: &[(Field, &str)] = &[
    (Field::Owner, "owner"),
    (Field::Origin, "origin"),
    (Field::Locked, "locked"),
    (Field::Deleted, "deleted"),
    (Field::Generated, "generated"),
];

/// The user's word on a column: its field, and its name or its number from 1.
#[derive(Clone, Debug)]
pub struct Column {
    pub field: Field,
    pub name: String,
}

impl std::str::FromStr for Column {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (field, name) = text.split_once('=').ok_or("give FIELD=COLUMN, as in code=Slug or url=2")?;
        let fields = || {
            Field::value_variants()
                .iter()
                .filter_map(|field| Some(field.to_possible_value()?.get_name().to_owned()))
                .collect::<Vec<_>>()
                .join(", ")
        };
        Ok(Self {
            field: Field::from_str(field, true).map_err(|_| format!("the field must be one of: {}", fields()))?,
            name: name.into(),
        })
    }
}

/// Lower-case letters and digits, without any remark in brackets, as in "Created (UTC)".
pub(super) fn simplify(name: &str) -> String {
    name.split(['(', '['])
        .next()
        .unwrap_or_default()
        .chars()
        .filter(|c| c.is_alphanumeric())
        .flat_map(char::to_lowercase)
        .collect()
}

/// Which field each column is.
#[derive(Clone, Debug, Default)]
pub(super) struct Layout {
    pub fields: Vec<Option<Field>>,
}

impl Layout {
    pub fn new(names: &[&str], columns: &[Column], is_own: bool) -> Self {
        let names: Vec<String> = names.iter().map(|name| simplify(name)).collect();
        let mut fields = vec![None; names.len()];
        for Column { field, name } in columns {
            let place = names
                .iter()
                .position(|found| *found == simplify(name))
                .or_else(|| name.parse::<usize>().ok()?.checked_sub(1));
            place.and_then(|place| fields.get_mut(place)).into_iter().for_each(|slot| *slot = Some(*field));
        }
        for &(field, known) in NAMES.iter().chain(if is_own { OWN_NAMES } else { &[] }) {
            for name in known.split(' ') {
                let place = (0..names.len()).find(|&place| names[place] == name && fields[place].is_none());
                if let Some(place) = place.filter(|_| field == Field::Rules || !fields.contains(&Some(field))) {
                    fields[place] = Some(field);
                }
            }
        }
        // With nothing else for a destination, "link" is one.
        if let Some(place) =
            names.iter().position(|name| name == "link").filter(|_| !fields.contains(&Some(Field::Url)))
        {
            fields[place] = Some(Field::Url);
        }
        Self { fields }
    }

    pub fn has(&self, field: Field) -> bool {
        self.fields.contains(&Some(field))
    }

    pub fn links<'a>(
        &self,
        cells: impl Iterator<Item = &'a str>,
        format: Format,
        reading: &mut Reading,
        losses: &mut Vec<&'static str>,
    ) -> Result<Vec<Line>, String> {
        let mut values = [None; <Field as strum::EnumCount>::COUNT];
        for (field, cell) in self.fields.iter().zip(cells) {
            let is_null =
                format != Format::Carom && matches!(cell.trim(), "NULL" | "\\N") && *field != Some(Field::Code);
            if let Some(field) = field.filter(|_| !is_null && !cell.trim().is_empty()) {
                values[field as usize] = Some(from_spreadsheet_text(cell.trim()));
            }
        }
        let get = |field: Field| values[field as usize];
        let is_set = |field| get(field).map_or(Ok(false), flag);
        // A password is given as a flag by some, and as its hash by others.
        let is_present = |field| get(field).is_some_and(|text| flag(text) != Ok(false) && !matches!(text, "{}" | "[]"));
        let [created_at, starts_at, expires_at] = [Field::Created, Field::Starts, Field::Expires].map(|field| {
            get(field)
                .filter(|text| !text.eq_ignore_ascii_case("never"))
                .map_or(Ok(None), |text| reading.dates.parse(text))
        });
        let (redirect_status, is_off) = get(Field::Status).map_or(Ok((None, false)), |text| status(text, losses))?;
        let restrictions = [
            (is_present(Field::Password), "a password (arrives disabled)"),
            (is_present(Field::ClickLimit), "a limit on clicks (arrives disabled)"),
            (is_set(Field::Banned)?, "a ban (arrives disabled)"),
        ];
        losses.extend(restrictions.iter().filter(|(applies, _)| *applies).map(|(_, loss)| loss));
        losses.extend(
            is_present(Field::Rules)
                .then_some("rules by device, country or language (everyone gets the main destination)"),
        );
        let is_disabled =
            is_off || is_set(Field::Disabled)? || get(Field::Enabled).map(flag).transpose()? == Some(false);
        let link = Line {
            long_url: get(Field::Url).map(|target| absolute(target, reading)).transpose()?,
            created_at: created_at?,
            starts_at: starts_at?,
            expires_at: expires_at?,
            redirect_status,
            forward_query: is_set(Field::ForwardQuery)?,
            title: get(Field::Title).and_then(|title| title_of(title, losses)),
            tags: get(Field::Tags)
                .map(|tags| tags_of(list(tags, matches!(format, Format::Shlink | Format::Carom)), losses)),
            disabled: is_disabled || restrictions.iter().any(|(applies, _)| *applies),
            locked: is_set(Field::Locked)? || is_set(Field::Banned)?,
            deleted: is_set(Field::Deleted)?,
            generated: is_set(Field::Generated)?,
            click_count: get(Field::Clicks).map(count).transpose()?,
            owner: get(Field::Owner).map(Into::into),
            origin: get(Field::Origin).map(Into::into),
            ..Line::default()
        };
        if link.long_url.is_none() && !link.deleted {
            return Err("it has no destination".into());
        }
        // The clicks are the row's, so they go to one of its links: the one that its owner named.
        let links = names(get)?.into_iter().enumerate();
        Ok(links
            .map(|(place, name)| Line {
                short_code: name.short_code,
                domain: name.domain,
                click_count: link.click_count.filter(|_| place == 0),
                ..link.clone()
            })
            .collect())
    }
}

/// The code and domain of each link in a record.
fn names<'a>(get: impl Fn(Field) -> Option<&'a str>) -> Result<Vec<Line>, String> {
    let domain = get(Field::Domain)
        .filter(|name| !name.eq_ignore_ascii_case("default"))
        .map(|name| name.parse::<Host>().map_err(|cause| cause.to_string()));
    let (domain, short_url) = (
        domain.transpose()?.map(|host| host.to_string()),
        get(Field::ShortUrl).map(|url| short_link(url, true)).transpose(),
    );
    let customs = get(Field::CustomUrls)
        .into_iter()
        .flat_map(|urls| urls.split([',', ';', '|', ' ', '\n']))
        .filter(|url| !url.is_empty());
    let mut names = customs.map(|url| short_link(url, true)).collect::<Result<Vec<_>, _>>()?;
    let main = match get(Field::Code).map(|code| short_link(code, false)).transpose()? {
        Some(coded) => {
            Some(Line { domain: coded.domain.or(short_url.ok().flatten().and_then(|link| link.domain)), ..coded })
        }
        None => short_url?,
    };
    let main = main
        .or_else(|| names.is_empty().then(Line::default))
        .map(|main| Line { domain: domain.or(main.domain), ..main });
    names.extend(main.filter(|main| !names.contains(main)));
    Ok(names)
}

pub(super) fn absolute(target: &str, reading: &Reading) -> Result<String, String> {
    match &reading.base_url {
        _ if !target.starts_with('/') => Ok(target.into()),
        Some(base) if !target.starts_with("//") => Ok(format!("{}{target}", base.origin().ascii_serialization())),
        Some(base) => Ok(format!("{}:{target}", base.scheme())),
        None => Err(format!("the target {target:.80?} is relative; say which site it is on with --base-url")),
    }
}

/// A redirect's status, or else whether a word says that the link is off.
pub(super) fn status(text: &str, losses: &mut Vec<&'static str>) -> Result<(Option<RedirectStatus>, bool), String> {
    match (count(text), text.to_lowercase().as_str()) {
        (Ok(303), _) => {
            losses.push("the status 303 (302 is used)");
            Ok((Some(RedirectStatus::Found), false))
        }
        (Ok(0), _)
        | (
            _,
            "deleted" | "disabled" | "inactive" | "deactivated" | "blocked" | "banned" | "paused" | "expired" | "draft",
        ) => {
            losses.push("a state other than active (arrives disabled)");
            Ok((None, true))
        }
        // Bitly's archived and hidden links still redirect.
        (Ok(1), _) | (_, "active" | "enabled" | "live" | "published" | "archived" | "hidden") => Ok((None, false)),
        (Ok(number), _) => Ok((Some(RedirectStatus::try_from(number as i64)?), false)),
        (_, "permanent") => Ok((Some(RedirectStatus::Moved), false)),
        (_, "temporary") => Ok((Some(RedirectStatus::Found), false)),
        _ => Err(format!(
            "the status {text:.40?} is not known; if the column means something else, give --column ignore=NAME"
        )),
    }
}

fn title_of(given: &str, losses: &mut Vec<&'static str>) -> Option<String> {
    losses.extend((given.len() > labels::TITLE_BYTES_MAX).then_some("the end of a title of over 1,000 bytes"));
    labels::tidy_title(given)
}

fn tags_of(given: Vec<String>, losses: &mut Vec<&'static str>) -> Vec<String> {
    let kept: Vec<String> =
        given.iter().filter(|tag| labels::line(tag, TAG_BYTES_MAX).is_ok()).take(TAGS_MAX).cloned().collect();
    losses.extend((kept.len() < given.len()).then_some("tags past the 50th, or of over 100 bytes"));
    kept
}
