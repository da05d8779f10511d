//! QR codes: they scan, in the size and the colours that were asked for, and are named after their link.

use crate::harness::*;

const PAGE: &str = "https://shop.example/a";

struct Scan {
    text: String,
    side: usize,
    colors: std::collections::BTreeSet<String>,
}

fn scan(file: std::path::PathBuf) -> Scan {
    let mut decoder = png::Decoder::new(std::io::Cursor::new(std::fs::read(file).unwrap()));
    decoder.set_transformations(png::Transformations::EXPAND);
    let mut reader = decoder.read_info().unwrap();
    let mut rgb = vec![0; reader.output_buffer_size().unwrap()];
    let frame = reader.next_frame(&mut rgb).unwrap();
    assert_eq!(frame.width, frame.height);

    let side = frame.width as usize;
    let mut image = rqrr::PreparedImage::prepare_from_greyscale(side, side, |x, y| rgb[3 * (y * side + x) + 1]);
    let colors = std::collections::BTreeSet::from_iter(rgb.chunks(3)).into_iter().map(hex::encode).collect();
    Scan { text: image.detect_grids()[0].decode().unwrap().1, side, colors }
}

#[test]
fn a_qr_code_scans_in_the_size_and_colours_asked_for_and_has_the_links_name() {
    let stack = Stack::start();
    let path = stack.api.create(json!({"long_url": PAGE, "custom_alias": "café"}));
    let (qr, short_url) = (format!("urls{path}/qr"), format!("{PUBLIC_URL}{path}"));
    let svg = stack.api.get(&format!("{qr}?size=301&color=%23036")).is(200);
    assert!(svg.body.contains(r#"width="301" height="301""#) && svg.body.contains("#003366"));
    assert_eq!(
        svg.header("content-disposition"),
        Some("inline; filename=\"caf_.svg\"; filename*=UTF-8''caf%C3%A9.svg")
    );
    assert_eq!(stack.api.get(&format!("{qr}?format=png&size=2048")).is(200).header("content-type"), Some("image/png"));

    let saved =
        |args: &[&str]| stack.edge.dir.path().join(stack.carom(&[&["links", "qr", "café"], args].concat()).success());
    let plain = saved(&["--format", "png"]);
    assert!(plain.ends_with("café.png"));
    let plain = scan(plain);
    assert_eq!((&plain.text, Vec::from_iter(plain.colors)), (&short_url, vec!["000000".into(), "ffffff".into()]));
    let styled = scan(saved(&["-o", "menu.png", "--size", "301", "--color", "0B7A63", "--background", "#ffe"]));
    assert_eq!((&styled.text, styled.side), (&short_url, 301));
    assert_eq!(Vec::from_iter(styled.colors), ["0b7a63", "ffffee"]);
    assert!(stack.carom(&["links", "qr", "café", "-o", "-"]).success().ends_with("</svg>"));

    for (query, cause) in [
        ("size=63", "size: give 64 to 2048"),
        ("size=2049", "size: give 64 to 2048"),
        ("color=%22%3E%3Cb", "is not a colour"),
        ("background=%C3%A9a", "background: "),
        ("color=ff0", "too alike"),
    ] {
        stack.api.get(&format!("{qr}?{query}")).problem(400, cause);
    }
    // With fewer pixels than squares, nothing could be drawn.
    let long = stack.api.create(json!({"long_url": PAGE, "custom_alias": "x".repeat(200)}));
    stack.api.get(&format!("urls{long}/qr?format=png&size=64")).problem(400, "size: give 6");
}
