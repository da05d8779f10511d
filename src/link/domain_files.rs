//! The files that a domain can serve, and what each must contain.

use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum ServedFile {
    RobotsTxt,
    NotFoundHtml,
    GoneHtml,
    AppleAppSiteAssociation,
    AssetlinksJson,
}

impl ServedFile {
    pub const ALL: [Self; 5] =
        [Self::RobotsTxt, Self::NotFoundHtml, Self::GoneHtml, Self::AppleAppSiteAssociation, Self::AssetlinksJson];

    /// The paths, without their first slash, at which Apple and Google look for a domain's apps. Apple's older guide
    /// also allows the root.
    pub const APP_LINK_PATHS: [(&str, Self); 3] = [
        (".well-known/apple-app-site-association", Self::AppleAppSiteAssociation),
        ("apple-app-site-association", Self::AppleAppSiteAssociation),
        (".well-known/assetlinks.json", Self::AssetlinksJson),
    ];

    /// The name of the domain's setting that holds the file.
    pub fn field(self) -> &'static str {
        self.into()
    }

    /// The error says what to change.
    pub fn check(self, text: &str) -> Result<(), String> {
        let (bytes_max, limit) = match self {
            Self::RobotsTxt => (16 << 10, "16 KiB"),
            Self::NotFoundHtml | Self::GoneHtml => (32 << 10, "32 KiB"),
            Self::AppleAppSiteAssociation => (128_000, "128 KB, which is Apple's limit"),
            Self::AssetlinksJson => (64 << 10, "64 KiB"),
        };
        if text.len() > bytes_max || text.contains('\0') {
            return Err(format!("the file must be text of at most {limit}"));
        }

        let parse = || serde_json::from_str(text).map_err(|cause| format!("the file is not valid JSON: {cause}"));
        match self {
            Self::NotFoundHtml | Self::GoneHtml if text.trim().is_empty() => {
                Err("the page is empty; give null to use Carom's own".into())
            }
            Self::RobotsTxt | Self::NotFoundHtml | Self::GoneHtml => Ok(()),
            Self::AppleAppSiteAssociation => check_apple_services(&parse()?),
            Self::AssetlinksJson => check_statements(&parse()?),
        }
    }
}

/// Apple adds services from time to time, so any name is allowed.
fn check_apple_services(file: &Value) -> Result<(), String> {
    let has_services = file.as_object().is_some_and(|services| services.values().any(Value::is_object));
    if !has_services {
        return Err(r#"the file must be an object with a service, such as {"applinks": {"details": […]}}"#.into());
    }

    for app in file["applinks"]["details"].as_array().into_iter().flatten() {
        let mut ids = Vec::from_iter(app["appIDs"].as_array().into_iter().flatten());
        ids.extend(app.get("appID"));
        if ids.is_empty() || !ids.iter().all(|id| id.as_str().is_some_and(|id| id.contains('.'))) {
            return Err(r#"each entry of applinks.details needs appIDs, such as ["ABCDE12345.com.example.app"]"#.into());
        }
    }
    Ok(())
}

/// A statement list of Google's Digital Asset Links.
fn check_statements(file: &Value) -> Result<(), String> {
    let statements = file.as_array().ok_or("the file must be a list of statements, in square brackets")?;
    for (number, statement) in (1..).zip(statements) {
        if statement["include"].is_string() {
            continue;
        }

        let target = &statement["target"];
        if !is_list_of(&statement["relation"], |relation| relation.contains('/')) || !target["namespace"].is_string() {
            return Err(format!("statement {number} needs a list in `relation`, and a `target` with a `namespace`"));
        }
        let names_app =
            target["package_name"].is_string() && is_list_of(&target["sha256_cert_fingerprints"], is_fingerprint);
        if target["namespace"] == "android_app" && !names_app {
            return Err(format!(
                "statement {number} needs a `package_name`, and a list in `sha256_cert_fingerprints`; \
                 a fingerprint is hexadecimal bytes with colons between them, such as 14:6D:E9:…"
            ));
        }
    }
    Ok(())
}

fn is_list_of(value: &Value, is_valid: fn(&str) -> bool) -> bool {
    value.as_array().is_some_and(|list| !list.is_empty() && list.iter().all(|item| item.as_str().is_some_and(is_valid)))
}

fn is_fingerprint(text: &str) -> bool {
    text.split(':').all(|byte| byte.len() == 2 && byte.bytes().all(|digit| digit.is_ascii_hexdigit()))
}
