//! What a QR code looks like.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

#[derive(
    Clone, Copy, Default, Serialize, Deserialize, ToSchema, clap::ValueEnum, strum::Display, strum::EnumString,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum QrFormat {
    #[default]
    Svg,
    Png,
}

#[derive(Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct QrQuery {
    pub domain: Option<String>,
    #[param(inline)]
    pub format: Option<QrFormat>,
    /// The image's width and height in pixels, with its margin. By default each square has 16 pixels in a PNG, and 8 in
    /// an SVG.
    #[param(minimum = 64, maximum = 2048)]
    pub size: Option<u32>,
    /// The colour of the squares, as 3 or 6 hexadecimal digits with or without `#`. Black by default.
    #[param(pattern = "^#?([0-9a-fA-F]{3}){1,2}$")]
    pub color: Option<String>,
    /// The colour behind the squares, which must differ enough from `color` to scan. White by default.
    #[param(pattern = "^#?([0-9a-fA-F]{3}){1,2}$")]
    pub background: Option<String>,
}

/// The name of the file for the QR code of the link with this code: `autumn-sale.png` for `autumn/sale`.
pub fn qr_file_name(code: &str, format: QrFormat) -> String {
    // A file's name may have 255 bytes, and a character up to 4.
    const STEM_CHARS_MAX: usize = 60;

    let is_safe = |c: char| !c.is_ascii() || c.is_ascii_alphanumeric() || "._-".contains(c);
    let stem = String::from_iter(code.chars().take(STEM_CHARS_MAX).map(|c| if is_safe(c) { c } else { '-' }));
    let stem = stem.trim_matches(['.', '-']);
    format!("{}.{format}", if stem.is_empty() { "qr" } else { stem })
}
