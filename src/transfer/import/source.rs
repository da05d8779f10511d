//! A file as UTF-8 text with one kind of line ending, which can be read more than once.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, bail, ensure};
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::wire::api::IMPORT_ROW_BYTES_MAX;

/// Added to the text, so that its last line is like the others.
const END: &str = "\n";
/// How much is kept of a line that is too long, so that the user can find it.
const TRUNCATED_LINE_BYTES: usize = 200;

pub(super) fn too_long() -> String {
    format!("it is longer than {} KiB, which is the limit for a row", IMPORT_ROW_BYTES_MAX / 1024)
}

pub(super) fn is_json(sample: &str) -> bool {
    sample.trim_start().starts_with(['{', '['])
}

pub struct Source {
    pub name: String,
    file: File,
    encoding: Option<&'static Encoding>,
    deadline: Option<Instant>,
}

impl Source {
    /// `-` is standard input. That, or a pipe, is kept in a temporary file.
    pub fn open(path: &Path, encoding: Option<&'static Encoding>) -> anyhow::Result<Self> {
        let is_stdin = path == Path::new("-");
        let name = if is_stdin { "standard input".into() } else { path.display().to_string() };
        let opened = || {
            let mut input: Box<dyn Read> = if is_stdin {
                Box::new(io::stdin())
            } else if path.metadata()?.is_file() {
                return File::open(path);
            } else {
                Box::new(File::open(path)?)
            };
            let mut copy = tempfile::tempfile()?;
            io::copy(&mut input, &mut copy).map(|_| copy)
        };
        let source =
            Self { file: opened().with_context(|| format!("cannot read {name}"))?, name, encoding, deadline: None };
        source.check_text()?;
        Ok(source)
    }

    /// The bytes are kept in a temporary file. No row is read after the deadline, since the patterns in a small file can
    /// take hours to compare with its rows.
    pub fn of_upload(
        name: String,
        mut bytes: &[u8],
        encoding: Option<&'static Encoding>,
        deadline: Instant,
    ) -> anyhow::Result<Self> {
        let mut file = tempfile::tempfile().context("cannot make a temporary file")?;
        io::copy(&mut bytes, &mut file)?;
        let source = Self { file, name, encoding, deadline: Some(deadline) };
        source.check_text()?;
        Ok(source)
    }

    pub(super) fn check_deadline(&self) -> anyhow::Result<()> {
        let has_time = self.deadline.is_none_or(|deadline| Instant::now() < deadline);
        ensure!(has_time, "{} takes too long to read; split it, or use `carom import`", self.name);
        Ok(())
    }

    /// Reads the text from the start. Readers share the file's offset, so only one may be in use at a time.
    pub fn text(&self) -> io::Result<impl BufRead> {
        (&self.file).rewind()?;
        let decoded = DecodeReaderBytesBuilder::new()
            .encoding(self.encoding)
            .utf8_passthru(true)
            .strip_bom(true)
            .bom_override(true)
            .build(&self.file);
        Ok(BufReader::with_capacity(
            1 << 16,
            NewlineNormalizer { text: decoded, after_return: false }.chain(END.as_bytes()),
        ))
    }

    /// Reads the lines from the start. As with `text`, only one reader may be in use at a time.
    pub(super) fn lines(&self) -> io::Result<Lines<impl BufRead>> {
        Ok(Lines { text: self.text()?, count: 0 })
    }

    /// The file's first whole lines. JSON may be all on one line, so it is cut anywhere.
    pub(super) fn sample(&self) -> anyhow::Result<String> {
        let mut start = Vec::new();
        self.text()?.take(IMPORT_ROW_BYTES_MAX as u64 + 1).read_to_end(&mut start)?;
        let mut sample = String::from_utf8_lossy(&start).into_owned();
        match sample.rfind('\n') {
            _ if is_json(&sample) => {}
            Some(end) => sample.truncate(end + 1),
            None => bail!("{}, line 1: {}", self.name, too_long()),
        }
        Ok(sample)
    }

    fn check_text(&self) -> anyhow::Result<()> {
        let (mut text, mut chunk, mut line) = (self.text()?, Vec::new(), 1);
        while text.by_ref().take(1 << 16).read_to_end(&mut chunk)? > 0 {
            let (valid, is_wrong) = str::from_utf8(&chunk)
                .map_or_else(|error| (error.valid_up_to(), error.error_len().is_some()), |_| (chunk.len(), false));
            let zero = memchr::memchr(0, &chunk[..valid]);
            line += memchr::memchr_iter(b'\n', &chunk[..zero.unwrap_or(valid)]).count();
            if is_wrong || zero.is_some() {
                bail!(
                    "{}, line {line}, is not UTF-8 text; save it as CSV in UTF-8, or name its encoding, as in --encoding windows-1252",
                    self.name
                );
            }
            chunk.drain(..valid);
        }
        Ok(())
    }
}

pub(super) struct TextLine {
    pub number: u64,
    /// Without its line ending.
    pub text: String,
    /// It is longer than a row may be, and `text` is only its start.
    pub is_truncated: bool,
    /// For a truncated line, the number of double quotes in the whole line.
    pub quotes: usize,
}

/// The lines of a text, in memory that does not depend on their length.
pub(super) struct Lines<R> {
    text: R,
    count: u64,
}

impl<R: BufRead> Lines<R> {
    fn read(&mut self) -> io::Result<Option<TextLine>> {
        let mut bytes = Vec::new();
        if self.read_part(&mut bytes)? == 0 {
            return Ok(None);
        }
        self.count += 1;
        if bytes.pop_if(|last| *last == b'\n').is_some() {
            let text = String::from_utf8(bytes).map_err(io::Error::other)?;
            return Ok(Some(TextLine { number: self.count, text, is_truncated: false, quotes: 0 }));
        }

        let text = String::from_utf8_lossy(&bytes[..bytes.len().min(TRUNCATED_LINE_BYTES)]).into_owned();
        let mut quotes = 0;
        loop {
            quotes += memchr::memchr_iter(b'"', &bytes).count();
            if bytes.ends_with(b"\n") || self.read_part(&mut bytes)? == 0 {
                return Ok(Some(TextLine { number: self.count, text, is_truncated: true, quotes }));
            }
        }
    }

    /// Replaces `bytes` with the rest of the line, or with as much of it as shows that it is too long.
    fn read_part(&mut self, bytes: &mut Vec<u8>) -> io::Result<usize> {
        bytes.clear();
        self.text.by_ref().take(IMPORT_ROW_BYTES_MAX as u64 + 1).read_until(b'\n', bytes)
    }
}

impl<R: BufRead> Iterator for Lines<R> {
    type Item = io::Result<TextLine>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}

/// Turns CRLF and CR into LF, so that every reader counts lines alike.
struct NewlineNormalizer<R> {
    text: R,
    after_return: bool,
}

impl<R: Read> Read for NewlineNormalizer<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let (len, mut kept) = (self.text.read(buffer)?, 0);
            if len == 0 || !self.after_return && !buffer[..len].contains(&b'\r') {
                return Ok(len);
            }
            for index in 0..len {
                let byte = buffer[index];
                let is_end_of_crlf = self.after_return && byte == b'\n';
                self.after_return = byte == b'\r';
                if !is_end_of_crlf {
                    buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                    kept += 1;
                }
            }
            if kept > 0 {
                return Ok(kept);
            }
        }
    }
}
