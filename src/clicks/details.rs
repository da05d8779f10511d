//! Writing and merging batches of click details. They are sorted only when a writer is ready for them.

use std::cmp::Ordering;
use std::io::{self, Read, Write};

use hashbrown::HashMap;

use super::merge::prefix;
use crate::link::{DomainId, LinkKey};
use crate::wire::clicks::{Batch, BatchKind, BatchReader, BatchWriter, DetailEntry, DetailRow, partition_of};

pub struct DetailWriter<W> {
    batches: BatchWriter<W>,
    /// The number that this batch gives to each `identity`.
    visitors: HashMap<u64, u32>,
    traits: String,
}

impl<W: Write> DetailWriter<W> {
    pub fn new(out: W) -> Self {
        Self { batches: BatchWriter::new(BatchKind::Details, out), visitors: HashMap::new(), traits: String::new() }
    }

    /// Clicks with the same `identity` must have the same detail. `describe` writes the traits and returns the hour,
    /// and is called once for each identity in a batch.
    #[inline]
    pub fn push(
        &mut self,
        link: LinkKey,
        clicks: u64,
        identity: u64,
        describe: impl FnOnce(&mut String) -> i32,
    ) -> io::Result<()> {
        let Self { batches, visitors, traits } = self;
        let mut write =
            |entry: DetailEntry| postcard::to_io(&entry, batches.body()).map(drop).expect("a Vec takes any write");

        let next = visitors.len() as u32;
        let visitor = *visitors.entry(identity).or_insert_with(|| {
            traits.clear();
            write(DetailEntry::Visitor { hour: describe(traits), traits });
            next
        });
        write(DetailEntry::Clicks { domain: link.domain.0, code: link.code, visitor, clicks });
        if batches.is_full() { self.end_batch() } else { Ok(()) }
    }

    /// The output, which has every finished batch.
    pub fn out(&mut self) -> &mut W {
        self.batches.out()
    }

    pub fn end_batch(&mut self) -> io::Result<()> {
        self.visitors.clear();
        self.batches.end()
    }
}

/// Adds up clicks that have the same link and detail, and groups them by partition and by link, so that a batch adds few
/// rows to Postgres. Holds all of `inputs` in memory.
pub(super) fn merge_details(inputs: &mut [BatchReader<impl Read>], out: impl Write) -> io::Result<()> {
    let mut batches = Vec::new();
    for input in inputs {
        while let Some(batch) = input.next_batch()? {
            batches.push(batch);
        }
    }

    let (mut details, mut numbers, mut all) = (Vec::new(), HashMap::new(), Vec::new());
    for DetailRow { link: LinkKey { domain, code }, detail, clicks } in batches.iter().flat_map(Batch::details) {
        let detail = *numbers.entry(detail).or_insert_with(|| {
            details.push(detail);
            details.len() as u32 - 1
        });
        let code_prefix = u64::from(partition_of(code)) << 56 | u64::from_be_bytes(prefix(code)) >> 8;
        all.push(SortRow { code_prefix, code, domain, detail, clicks });
    }
    all.sort_unstable_by(SortRow::order);

    let mut writer = DetailWriter::new(out);
    for group in all.chunk_by(|a, b| a.order(b).is_eq()) {
        let SortRow { code, domain, detail, .. } = group[0];
        let clicks = group.iter().map(|one| one.clicks).fold(0, u64::saturating_add);
        writer.push(LinkKey { domain, code }, clicks, detail.into(), |traits| {
            let detail = details[detail as usize];
            traits.push_str(detail.traits);
            detail.hour
        })?;
    }
    writer.end_batch()
}

struct SortRow<'a> {
    /// The partition and the code's first seven bytes, which decide nearly every comparison without reading `code`.
    code_prefix: u64,
    code: &'a [u8],
    domain: DomainId,
    detail: u32,
    clicks: u64,
}

impl SortRow<'_> {
    #[inline]
    fn order(&self, other: &Self) -> Ordering {
        let rest = |one: &Self| (one.code.len(), one.code.get(7..), one.domain.0, one.detail);
        self.code_prefix.cmp(&other.code_prefix).then_with(|| rest(self).cmp(&rest(other)))
    }
}
