//! The links to follow, packed so that picking one costs a single cache line, and the file that lists them.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;

use anyhow::{Context, bail, ensure};
use percent_encoding::{CONTROLS, utf8_percent_encode};
use xxhash_rust::xxh3::xxh3_64;

const INLINE_BYTES: usize = 21;

/// A path, and the response that it must get.
#[derive(Clone, Copy)]
#[repr(C, align(32))]
pub struct Target {
    pub location_hash: u64,
    pub status: u16,
    /// The path's length if it is inline; zero if `text` holds its place in `Links::long_paths`.
    len: u8,
    text: [u8; INLINE_BYTES],
}

#[derive(Default)]
pub struct Links {
    pub targets: Vec<Target>,
    long_paths: Vec<String>,
}

impl Links {
    pub fn read(file: &Path, default_status: u16) -> anyhow::Result<Self> {
        let mut links = Self::default();
        let opened = File::open(file).with_context(|| format!("cannot open {}", file.display()))?;
        let (mut reader, mut line) = (BufReader::with_capacity(1 << 16, opened), String::new());
        for number in 1.. {
            let place = || format!("{}, line {number}", file.display());
            line.clear();
            if reader.read_line(&mut line).with_context(place)? == 0 {
                break;
            }

            let mut words = line.trim_start_matches('\u{feff}').split_ascii_whitespace();
            let (code, destination, status) = match [(); 4].map(|()| words.next()) {
                [None, ..] => continue,
                [Some(first), ..] if first.starts_with('#') => continue,
                [Some(code), Some(url), None, _] if url.contains([':', '/']) => (code, url, default_status),
                [Some(code), Some(url), Some(status), None] if let Ok(status) = status.parse() => (code, url, status),
                _ => bail!("{}: expected CODE DESTINATION [STATUS], separated by spaces or tabs", place()),
            };
            links.push(code, destination, status);
        }
        ensure!(links.len() > 0, "{} has no links", file.display());
        Ok(links)
    }

    /// `code` may also be a path or a whole short URL.
    pub fn push(&mut self, code: &str, destination: &str, status: u16) {
        let code = code.split_once("://").map_or(code, |(_, rest)| rest.split_once('/').unwrap_or_default().1);
        let mut path = String::with_capacity(INLINE_BYTES);
        path.push('/');
        path.extend(utf8_percent_encode(code.strip_prefix('/').unwrap_or(code), CONTROLS));
        let mut target =
            Target { location_hash: xxh3_64(destination.as_bytes()), status, len: 0, text: [0; INLINE_BYTES] };
        if path.len() <= INLINE_BYTES {
            target.len = path.len() as u8;
            target.text[..path.len()].copy_from_slice(path.as_bytes());
        } else {
            target.text[..8].copy_from_slice(&(self.long_paths.len() as u64).to_le_bytes());
            self.long_paths.push(path);
        }
        self.targets.push(target);
    }

    #[inline]
    pub fn path<'a>(&'a self, target: &'a Target) -> &'a [u8] {
        match target.len {
            0 => self.long_paths[u64::from_le_bytes(*target.text.first_chunk().expect("it is long enough")) as usize]
                .as_bytes(),
            len => &target.text[..len.into()],
        }
    }

    pub fn len(&self) -> usize {
        self.targets.len()
    }
}

/// The `--save` file, if there is one.
pub struct Saved(Option<File>);

impl Saved {
    pub fn open(path: Option<&Path>) -> anyhow::Result<Self> {
        let open = |path: &Path| {
            File::options()
                .create(true)
                .append(true)
                .open(path)
                .with_context(|| format!("cannot write {}", path.display()))
        };
        path.map(open).transpose().map(Self)
    }

    /// One write, so that lines from several threads do not mix.
    pub fn append<'a>(&self, links: impl IntoIterator<Item = (&'a str, &'a str)>) -> anyhow::Result<()> {
        let Some(mut file) = self.0.as_ref() else { return Ok(()) };
        let lines: String = links.into_iter().flat_map(|(code, destination)| [code, " ", destination, "\n"]).collect();
        file.write_all(lines.as_bytes()).context("cannot write the --save file")
    }
}
