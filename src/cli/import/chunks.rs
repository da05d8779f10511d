//! The second pass over a file: cutting its rows into chunks that each fit in one request.

use tokio::sync::mpsc;

use crate::link::Host;
use crate::transfer::import::{Format, ROW_LINKS_MAX, ReadOptions, Row, Source, read, read_combined};
use crate::wire::api::{IMPORT_LINES_MAX, Line, REQUEST_PASSWORDS_MAX};

pub const CHUNK_LINES: usize = IMPORT_LINES_MAX - ROW_LINKS_MAX;
/// This leaves room for a last row with several links.
const CHUNK_PASSWORDS: usize = REQUEST_PASSWORDS_MAX / 2;
const CHUNK_BYTES: usize = 2 << 20;
/// The limit for all the links of one row. A larger row could push its chunk over the limit on a request's size.
const ROW_BODY_BYTES_MAX: usize = 1 << 20;

/// The file, and how the first pass found that it must be read.
pub struct InputFile {
    pub source: Source,
    pub format: Format,
    pub options: ReadOptions,
    /// The number of rows, if they have to be combined.
    pub rows_to_combine: Option<u64>,
}

/// Rows, and their links as the body of one request.
#[derive(Default)]
pub struct Chunk {
    pub rows: Vec<Row>,
    pub body: Vec<u8>,
    lines: usize,
    passwords: usize,
    /// The size of the rows' original text, which is kept for the report.
    text_bytes: usize,
}

/// What the second pass does to each link before it is sent.
pub struct Encoder {
    pub domain: Option<Host>,
    pub owner: Option<String>,
    pub overwrite: bool,
    /// The file is the export of an edge's table.
    pub is_edge_table: bool,
    pub chunk_lines: usize,
}

impl Encoder {
    pub fn read_chunks(&self, mut file: InputFile, chunks: &mpsc::Sender<Chunk>) -> anyhow::Result<Vec<String>> {
        let mut chunk = Chunk::default();
        let pass_on = |chunk: Chunk| chunks.blocking_send(chunk).map_err(|_| anyhow::anyhow!("the import has stopped"));
        let mut sink = |row| {
            self.add(row, &mut chunk);
            let bytes = chunk.body.len().max(chunk.text_bytes);
            if chunk.lines.max(chunk.rows.len()) >= self.chunk_lines
                || bytes >= CHUNK_BYTES
                || chunk.passwords >= CHUNK_PASSWORDS
            {
                pass_on(std::mem::take(&mut chunk))?;
            }
            Ok(())
        };
        let notes = match file.rows_to_combine {
            Some(rows) => read_combined(&file.source, file.format, &mut file.options, rows, &mut sink)?,
            None => read(&file.source, file.format, &mut file.options, &mut sink)?,
        };
        if !chunk.rows.is_empty() {
            pass_on(chunk)?;
        }
        Ok(notes)
    }

    fn add(&self, mut row: Row, chunk: &mut Chunk) {
        if let (Some(page), Some(domain)) = (&mut row.front_page, &self.domain) {
            page.domain = Some(domain.to_string());
        }
        if let Ok(links) = &mut row.links {
            links.retain(Line::is_link);
            let start = chunk.body.len();
            for link in links.iter_mut() {
                link.domain = self.domain.as_ref().map(Host::to_string).or(link.domain.take());
                link.owner = self.owner.clone().or(link.owner.take());
                if self.is_edge_table {
                    link.complete_from_table();
                }
                if !self.overwrite {
                    link.keep = None;
                }
                link.write(&mut chunk.body);
            }

            if chunk.body.len() - start > ROW_BODY_BYTES_MAX {
                chunk.body.truncate(start);
                row.links = Err("the row's links together are longer than 1 MiB".into());
            } else {
                chunk.lines += links.len();
                chunk.passwords += links.iter().filter(|link| link.password.is_some()).count();
            }
        }
        chunk.text_bytes += row.text.len() + row.merged.iter().map(|merged| merged.text.len()).sum::<usize>();
        chunk.rows.push(row);
    }
}
