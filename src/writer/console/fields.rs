//! The fields of a query or a form.

use std::collections::BTreeMap;

use super::times::Zone;
use crate::link::time::Time;
use crate::wire::Problem;

/// The hidden field that tells a form which is sent again from a new one. It is random for each showing of a page.
pub const NONCE_FIELD: &str = "nonce";
pub const NONCE_CHARS: usize = 32;
/// The hidden field that names the time zone in which a form showed its times.
pub const ZONE_FIELD: &str = "zone";

/// A query or a form. A blank field counts as absent.
#[derive(Clone, Default)]
pub struct Fields(pub BTreeMap<String, String>);

impl Fields {
    pub fn parse(encoded: &[u8]) -> Self {
        Self(url::form_urlencoded::parse(encoded).into_owned().collect())
    }

    /// A form with these values, leaving out any that are `None`.
    pub fn filled<const N: usize>(values: [(&str, Option<String>); N]) -> Self {
        Self(values.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    pub fn text(&self, name: &str) -> Option<String> {
        self.get(name).map(Into::into)
    }

    pub fn list(&self, name: &str) -> Option<Vec<String>> {
        Some(self.get(name)?.split(',').map(str::trim).filter(|item| !item.is_empty()).map(Into::into).collect())
    }

    pub fn parsed<T: std::str::FromStr>(&self, name: &str, wanted: &str) -> Result<Option<T>, Problem> {
        self.get(name).map(|text| text.parse().map_err(|_| Problem::field(name, format!("give {wanted}")))).transpose()
    }

    /// From a `datetime-local` input, in the zone that the form was shown in. See `Form::time_field`.
    pub fn time(&self, name: &str) -> Result<Option<Time>, Problem> {
        let Some(clock) = self.parsed(name, "a date and time, such as 2030-01-31 18:00")? else { return Ok(None) };
        let time = Zone::named(self.get(ZONE_FIELD).unwrap_or("UTC")).and_then(|zone| zone.time_at(clock));
        time.map(Some).map_err(|cause| Problem::field(name, cause))
    }
}

/// `path` with those of `pairs` that have a value.
pub fn url_with_query<'a>(path: &str, pairs: impl IntoIterator<Item = (&'a str, Option<&'a str>)>) -> String {
    let pairs = pairs.into_iter().filter_map(|(name, value)| Some((name, value?)));
    let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
    if query.is_empty() && !path.is_empty() { path.into() } else { format!("{path}?{query}") }
}
