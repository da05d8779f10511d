//! QR codes of short URLs.

use std::ops::RangeInclusive;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use qrcode::render::svg;
use qrcode::{Color, QrCode};

use crate::link::quoted;
use crate::wire::api::{QrFormat, QrQuery, qr_file_name};
use crate::writer::error::ServiceError;

const SIZES: RangeInclusive<u32> = 64..=2048;
/// The side of a module (one square of the code) in pixels, if no size is asked for.
const PNG_MODULE_PIXELS: usize = 16;
const SVG_MODULE_PIXELS: usize = 8;
/// The margin that the standard asks for.
const QUIET_MODULES: usize = 4;
/// As a WCAG contrast ratio. Orange on white has 2.9, and yellow on white 1.1.
const CONTRAST_MIN: f64 = 2.0;

pub struct QrImage {
    pub media_type: &'static str,
    pub bytes: Vec<u8>,
    file_name: String,
}

impl QrImage {
    /// A `Content-Disposition` of this kind, `inline` or `attachment`, that names the file after the link (RFC 6266).
    pub fn disposition(&self, kind: &str) -> String {
        const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

        let in_ascii = self.file_name.replace(|c: char| !c.is_ascii(), "_");
        format!("{kind}; filename=\"{in_ascii}\"; filename*=UTF-8''{}", utf8_percent_encode(&self.file_name, ESCAPED))
    }
}

#[derive(Clone, Copy)]
struct Rgb([u8; 3]);

impl Rgb {
    fn parse(field: &'static str, given: &str) -> Result<Self, ServiceError> {
        let digits = given.strip_prefix('#').unwrap_or(given);
        let digits =
            if digits.len() == 3 { digits.chars().flat_map(|digit| [digit; 2]).collect() } else { digits.to_owned() };
        let mut channels = [0; 3];
        hex::decode_to_slice(digits, &mut channels).map_err(|_| {
            ServiceError::field(field, format!("{} is not a colour; give one such as 0b7a63", quoted(given)))
        })?;
        Ok(Self(channels))
    }

    /// WCAG's relative luminance.
    fn luminance(self) -> f64 {
        let [red, green, blue] = self.0.map(|channel| {
            let value = f64::from(channel) / 255.0;
            if value <= 0.04045 { value / 12.92 } else { ((value + 0.055) / 1.055).powf(2.4) }
        });
        0.2126 * red + 0.7152 * green + 0.0722 * blue
    }

    fn contrast(self, other: Self) -> f64 {
        let ratio = (self.luminance() + 0.05) / (other.luminance() + 0.05);
        ratio.max(ratio.recip())
    }
}

struct Style {
    side_pixels: usize,
    color: Rgb,
    background: Rgb,
}

impl Style {
    fn new(query: &QrQuery, format: QrFormat, side_modules: usize) -> Result<Self, ServiceError> {
        let color = Rgb::parse("color", query.color.as_deref().unwrap_or("000"))?;
        let background = Rgb::parse("background", query.background.as_deref().unwrap_or("fff"))?;
        if color.contrast(background) < CONTRAST_MIN {
            let cause = "the two colours are too alike to scan; choose a darker colour or a lighter background";
            return Err(ServiceError::field("color", cause));
        }

        let (smallest, largest) = (*SIZES.start().max(&(side_modules as u32)), *SIZES.end());
        let side_pixels = match (query.size, format) {
            (None, QrFormat::Png) => side_modules * PNG_MODULE_PIXELS,
            (None, QrFormat::Svg) => side_modules * SVG_MODULE_PIXELS,
            (Some(size), _) if (smallest..=largest).contains(&size) => size as usize,
            (Some(_), _) => return Err(ServiceError::field("size", format!("give {smallest} to {largest} pixels"))),
        };
        Ok(Self { side_pixels, color, background })
    }
}

fn side_modules(code: &QrCode) -> usize {
    code.width() + 2 * QUIET_MODULES
}

pub fn draw(short_url: &str, short_code: &str, query: &QrQuery) -> Result<QrImage, ServiceError> {
    let code = QrCode::new(short_url).expect("the longest short URL is half of what a code can hold");
    let format = query.format.unwrap_or_default();
    let style = Style::new(query, format, side_modules(&code))?;

    let (media_type, bytes) = match format {
        QrFormat::Svg => ("image/svg+xml", as_svg(&code, &style).into()),
        QrFormat::Png => ("image/png", as_png(&code, &style).expect("a Vec takes any write")),
    };
    Ok(QrImage { media_type, bytes, file_name: qr_file_name(short_code, format) })
}

fn as_svg(code: &QrCode, style: &Style) -> String {
    let [dark, light] = [style.color, style.background].map(|color| format!("#{}", hex::encode(color.0)));
    let image =
        code.render().module_dimensions(1, 1).dark_color(svg::Color(&dark)).light_color(svg::Color(&light)).build();

    // The renderer only makes multiples of the number of modules. The `viewBox` scales the drawing to any size.
    let dimensions = |side: usize| format!(r#"width="{side}" height="{side}""#);
    image.replacen(&dimensions(side_modules(code)), &dimensions(style.side_pixels), 1)
}

/// Every module has the same whole number of pixels. The pixels that are left over widen the margin.
fn as_png(code: &QrCode, style: &Style) -> Result<Vec<u8>, png::EncodingError> {
    let side = style.side_pixels;
    let module_pixels = side / side_modules(code);
    let margin = (side - code.width() * module_pixels) / 2;

    // A pixel is one bit, which chooses from the palette.
    let row_bytes = side.div_ceil(8);
    let mut pixels = vec![0u8; row_bytes * margin];
    for y in 0..code.width() {
        let mut row = vec![0u8; row_bytes];
        for x in (0..code.width()).filter(|&x| code[(x, y)] == Color::Dark) {
            for pixel in (margin + x * module_pixels..).take(module_pixels) {
                row[pixel / 8] |= 0x80 >> (pixel % 8);
            }
        }
        pixels.extend_from_slice(&row.repeat(module_pixels));
    }
    pixels.resize(row_bytes * side, 0);

    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, side as u32, side as u32);
    encoder.set_color(png::ColorType::Indexed);
    encoder.set_depth(png::BitDepth::One);
    encoder.set_palette([style.background.0, style.color.0].concat());
    encoder.write_header()?.write_image_data(&pixels)?;
    Ok(file)
}
