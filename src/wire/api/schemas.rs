//! How the vocabulary of `link` appears in the OpenAPI document.

use strum::VariantArray;
use utoipa::openapi::RefOr;
use utoipa::openapi::schema::{AnyOfBuilder, ArrayBuilder, KnownFormat, ObjectBuilder, Schema, SchemaFormat, Type};
use utoipa::{PartialSchema, ToSchema};

use crate::link::time::Time;
use crate::link::{Country, Device, Language, Os, QueryValue, RedirectStatus};

impl PartialSchema for Time {
    fn schema() -> RefOr<Schema> {
        let text = ObjectBuilder::new()
            .schema_type(Type::String)
            .format(Some(SchemaFormat::KnownFormat(KnownFormat::DateTime)));
        let digits = ObjectBuilder::new().schema_type(Type::String).pattern(Some("^[0-9]+$"));
        let seconds = ObjectBuilder::new().schema_type(Type::Number).minimum(Some(0));
        let forms = AnyOfBuilder::new().item(text).item(seconds).item(digits);
        Schema::AnyOf(forms.description(Some("Written as RFC 3339 in UTC; read as RFC 3339 or Unix seconds.")).build())
            .into()
    }
}

impl ToSchema for Time {}

impl PartialSchema for RedirectStatus {
    fn schema() -> RefOr<Schema> {
        ObjectBuilder::new().schema_type(Type::Integer).enum_values(Some(Self::ALL.map(Self::number))).into()
    }
}

impl ToSchema for RedirectStatus {}

fn one_of_names<T: VariantArray + ToString>() -> RefOr<Schema> {
    ObjectBuilder::new().schema_type(Type::String).enum_values(Some(T::VARIANTS.iter().map(T::to_string))).into()
}

fn text_like(pattern: &str, description: &str) -> RefOr<Schema> {
    ObjectBuilder::new().schema_type(Type::String).pattern(Some(pattern)).description(Some(description)).into()
}

impl PartialSchema for Os {
    fn schema() -> RefOr<Schema> {
        one_of_names::<Self>()
    }
}

impl ToSchema for Os {}

impl PartialSchema for Device {
    fn schema() -> RefOr<Schema> {
        one_of_names::<Self>()
    }
}

impl ToSchema for Device {}

impl PartialSchema for Country {
    fn schema() -> RefOr<Schema> {
        text_like("^[A-Za-z]{2}$", "A code of ISO 3166-1, such as DE.")
    }
}

impl ToSchema for Country {}

impl PartialSchema for Language {
    fn schema() -> RefOr<Schema> {
        text_like("^[A-Za-z]{2,3}([-_][A-Za-z0-9]{1,8})*$", "A language tag, such as de or pt-BR.")
    }
}

impl ToSchema for Language {}

impl PartialSchema for QueryValue {
    fn schema() -> RefOr<Schema> {
        let list = ArrayBuilder::new().items(String::schema()).min_items(Some(1));
        let any = ObjectBuilder::new().schema_type(Type::Boolean).enum_values(Some([true]));
        let forms = AnyOfBuilder::new().item(String::schema()).item(list).item(any);
        Schema::AnyOf(forms.description(Some("A value, a list of values, or true for any value.")).build()).into()
    }
}

impl ToSchema for QueryValue {}
