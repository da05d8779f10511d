//! Which field each column of a table, or each key of an object, holds.

use anyhow::ensure;
use clap::ValueEnum;

use crate::link::quoted;
use crate::transfer::import::format::Format;
use crate::wire::api::LinkField;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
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
    /// A bcrypt or Argon2id hash; any other value disables the link
    Password,
    /// The password itself
    PlainPassword,
    ClickLimit,
    /// A JSON list of rules, in Carom's form or Shlink's
    Rules,
    /// The destination for iOS
    Ios,
    /// The destination for Android
    Android,
    /// Leave the column out without remark
    Ignore,
    /// Whether the code is a regular expression.
    #[value(skip)]
    Pattern,
    /// What the WordPress Redirection plug-in does with a match.
    #[value(skip)]
    Action,
    /// What the plug-in matches on, besides the URL.
    #[value(skip)]
    MatchType,
    /// What the plug-in does with a query.
    #[value(skip)]
    QueryMode,
    /// The plug-in's order of matching, with `Id` for ties.
    #[value(skip)]
    Position,
    #[value(skip)]
    Id,
    /// Polr's, which a visitor adds to the path.
    #[value(skip)]
    SecretKey,
    /// Shlink's list says that a link has rules, but not what they are.
    #[value(skip)]
    HasRules,
    #[value(skip)]
    Ipad,
    #[value(skip)]
    Desktop,
    /// A JSON object with a destination for each country.
    #[value(skip)]
    Geo,
    #[value(skip)]
    AndroidPackage,
    #[value(skip)]
    AppStoreId,
    /// Anything that opens an installed app.
    #[value(skip)]
    AppLinks,
    #[value(skip)]
    Variants,
    /// When Dub stops using the variants.
    #[value(skip)]
    TestEnds,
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
    #[value(skip)]
    ClicksUsed,
    /// A column that is read as in Carom's own export.
    #[value(skip)]
    Own(LinkField),
}

impl Field {
    /// Whether every column with one of its names is read, because any of them may close the link or change it.
    fn may_repeat(self) -> bool {
        use Field::{AppLinks, Banned, ClickLimit, Disabled, Enabled, Ignore, Password, Pattern, Status};
        matches!(self, Status | Disabled | Enabled | Banned | Password | ClickLimit | AppLinks | Pattern | Ignore)
    }
}

/// Each field's names, as `normalize_name` leaves them. Where a file has two, the earlier wins.
const NAMES: &[(Field, &str)] = &[
    (
        Field::Code,
        "shortcode code keyword slug key alias customalias backhalf address hash path oldpath source from old short",
    ),
    (Field::ShortUrl, "shorturl shortlink shortenedurl bitlink sourceurl oldurl link"),
    (Field::CustomUrls, "customlink customlinks custombitlink custombitlinks customurl"),
    (
        Field::Url,
        "longurl destinationurl destination targeturl target originalurl longlink newurl redirecturl redirectto url to location new long",
    ),
    (Field::Domain, "domain host hostname authority"),
    (Field::Title, "title name description label"),
    (Field::Tags, "tags tag labels"),
    (
        Field::Created,
        "createdat datecreated created createddate createdon creationdate creationtime createdtime creationtimestamp timestamp date added",
    ),
    (
        Field::Clicks,
        "clickcount clicks totalclicks visitssummarytotal visitscount visitcount visits hits engagements totalengagements views",
    ),
    (
        Field::Expires,
        "expiresat expires expirein validuntil metavaliduntil expiry expirydate expirytime expiration expirationdate expirationat expireson",
    ),
    (Field::Starts, "startsat starts validsince metavalidsince validfrom"),
    (Field::Status, "redirectstatus statuscode redirecttype httpstatus status state"),
    (Field::ForwardQuery, "forwardquery preservequerystring keepquery"),
    (Field::Disabled, "disabled isdisabled disabledat inactive deleted isdeleted deletedat"),
    (Field::Enabled, "enabled isenabled active isactive"),
    (Field::Banned, "banned isbanned blocked isblocked"),
    (Field::Password, "password passwordhash haspassword passwordprotected"),
    (Field::SecretKey, "secretkey"),
    (Field::ClickLimit, "maxvisits metamaxvisits maxclicks clicklimit"),
    (Field::Rules, "redirectrules rules"),
    (Field::HasRules, "hasredirectrules"),
    (Field::Ios, "ios devicelongurlsios"),
    (Field::Android, "android devicelongurlsandroid"),
    (Field::Desktop, "devicelongurlsdesktop"),
    (Field::Geo, "geo"),
    (Field::Variants, "split testvariants"),
    (Field::Own(LinkField::ForwardPath), "forwardpath"),
    (Field::Own(LinkField::ExpiredUrl), "expiredurl"),
    (Field::Pattern, "regex isregex regexp"),
];
/// Names for the old address in a table of redirects, where `code` may be the HTTP status.
const SOURCE_NAMES: [&str; 7] = ["path", "oldpath", "source", "from", "old", "sourceurl", "oldurl"];

/// Names that have their meaning only in one product's files. They come before the common names.
fn product_names(format: Format) -> &'static [(Field, &'static str)] {
    match format {
        Format::Carom => &[
            (Field::Owner, "owner"),
            (Field::Origin, "origin"),
            (Field::Locked, "locked"),
            (Field::Deleted, "deleted"),
            (Field::Generated, "generated"),
            (Field::ClicksUsed, "clicksused"),
            (Field::Own(LinkField::Rules), "rules"),
            (Field::Own(LinkField::Split), "split"),
            (Field::Own(LinkField::Password), "passwordhash"),
            (Field::Own(LinkField::MaxClicks), "maxclicks"),
        ],
        // An archived link still redirects in Bitly and in Dub.
        Format::Bitly => &[(Field::AppLinks, "deeplinks"), (Field::Ignore, "archived isarchived hidden")],
        Format::Dub => &[
            (Field::PlainPassword, "password"),
            (Field::TestEnds, "testcompletedat"),
            (Field::Ignore, "archived publicstats qrcode linkretentioncleanupdisabledat teststartedat"),
        ],
        // The admin's list repeats some fields in forms that are meant for display.
        Format::Kutt => &[(Field::Ignore, "relativecreatedat relativeexpirein linkaddress linklink linkurl")],
        Format::Shlink => &[(Field::Ignore, "defaultlongurl")],
        Format::Redirection => &[
            (Field::Code, "source url"),
            (Field::Url, "target actiondataurl actiondata"),
            (Field::Status, "code actioncode"),
            (Field::Action, "type actiontype"),
            (Field::MatchType, "matchtype"),
            (Field::QueryMode, "matchdatasourceflagquery"),
            (Field::Position, "position"),
            (Field::Id, "id"),
            (Field::Ignore, "matchurl lastaccess groupid matchdatasourceflagcase matchdatasourceflagtrailing"),
            (Field::Ignore, "matchdatasourceflagregex"),
        ],
        // Each column has the name of its parameter in the export, and a longer one in Firebase's guide.
        Format::Firebase => &[
            (Field::Url, "deeplink link"),
            (Field::AndroidPackage, "apn androidpackagename"),
            (Field::Android, "afl androidfallbacklink"),
            (Field::AppLinks, "ibi iosbundleid ipbi iosipadbundleid ius ioscustomscheme"),
            (Field::Ios, "ifl iosfallbacklink"),
            (Field::Ipad, "ipfl iosipadfallbacklink"),
            (Field::AppStoreId, "isi iosappstoreid"),
            (Field::Desktop, "ofl desktopfallbacklink"),
            (Field::Disabled, "archived"),
            (Field::Title, "name linkname"),
        ],
        _ => &[],
    }
}

/// One `--column FIELD=COLUMN` argument. `name` is the column's header, or its number from 1.
#[derive(Clone, Debug)]
pub struct Column {
    pub field: Field,
    pub name: String,
}

impl Column {
    pub fn index(&self, names: &[String]) -> Option<usize> {
        let by_name = names.iter().position(|name| normalize_name(name) == normalize_name(&self.name));
        by_name.or_else(|| self.name.parse::<usize>().ok()?.checked_sub(1).filter(|&index| index < names.len()))
    }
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
pub fn normalize_name(name: &str) -> String {
    name.split(['(', '['])
        .next()
        .unwrap_or_default()
        .chars()
        .filter(|c| c.is_alphanumeric())
        .flat_map(char::to_lowercase)
        .collect()
}

/// The name of each column, and its field if that is known.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    pub names: Vec<String>,
    pub fields: Vec<Option<Field>>,
}

impl Layout {
    /// `examples` are some of the rows, which tell what an ambiguous name means.
    pub fn new(names: Vec<String>, columns: &[Column], format: Format, examples: &[Vec<&str>]) -> Self {
        let simple: Vec<String> = names.iter().map(|name| normalize_name(name)).collect();
        let mut fields = vec![None; names.len()];
        if let Some(index) = code_that_is_a_status(&simple, examples) {
            fields[index] = Some(Field::Status);
        }
        for column in columns {
            if let Some(index) = column.index(&names) {
                fields[index] = Some(column.field);
            }
        }

        for &(field, known) in product_names(format).iter().chain(NAMES) {
            for name in known.split(' ') {
                for index in (0..names.len()).filter(|&index| simple[index] == name) {
                    if fields[index].is_none() && (field.may_repeat() || !fields.contains(&Some(field))) {
                        fields[index] = Some(field);
                    }
                }
            }
        }

        // With nothing else for a destination, "link" is one.
        if !fields.contains(&Some(Field::Url))
            && let Some(index) = simple.iter().position(|name| name == "link")
        {
            fields[index] = Some(Field::Url);
        }
        Self { names, fields }
    }

    pub fn has(&self, field: Field) -> bool {
        self.fields.contains(&Some(field))
    }

    pub fn has_codes(&self) -> bool {
        [Field::Code, Field::ShortUrl, Field::CustomUrls].into_iter().any(|field| self.has(field))
    }
}

/// For a file with no known column of codes: fails if any column is unknown, because that column may hold the codes.
/// Generating new codes for such links would break all their old short URLs.
pub fn check_nothing_unread(file: &str, unread: &[&str]) -> anyhow::Result<()> {
    ensure!(
        unread.is_empty(),
        "cannot find the column of codes in {file}; name it, as in --column code={}, or for new codes leave each of these out with --column ignore=NAME: {}",
        quoted(unread[0]),
        list_names(unread)
    );
    Ok(())
}

/// Some names of columns, for a message.
pub fn list_names(names: &[impl AsRef<str>]) -> String {
    const LISTED_MAX: usize = 50;
    names.iter().take(LISTED_MAX).map(|name| quoted(name.as_ref().trim())).collect::<Vec<_>>().join(", ")
}

/// In `from,to,code`, the old path is in `from` and `code` is the HTTP status.
fn code_that_is_a_status(names: &[String], examples: &[Vec<&str>]) -> Option<usize> {
    let code = names.iter().position(|name| name == "code")?;
    let source = names.iter().position(|name| SOURCE_NAMES.contains(&name.as_str()))?;

    let mut has_status = false;
    for row in examples.iter().filter(|row| row.len() > code.max(source)) {
        let (code, source) = (row[code].trim(), row[source].trim());
        match code.parse() {
            Ok(301..=308) => has_status |= !source.is_empty(),
            Ok(200 | 400..=599) => {}
            _ if code.is_empty() => {}
            _ => return None,
        }
    }
    has_status.then_some(code)
}
