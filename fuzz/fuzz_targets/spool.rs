//! Whatever is written over the spool, reading it neither panics nor invents a click.
#![no_main]

use carom::clicks::{Rows, Spool};

libfuzzer_sys::fuzz_target!(|input: (Vec<&[u8]>, Vec<(u16, &[u8])>)| {
    let (appends, edits) = input;
    let dir = tempfile::tempdir_in("/dev/shm").unwrap();
    let (spool, mut appender) = Spool::open(dir.path(), u64::MAX).unwrap();
    let sum = |rows: Rows| rows.map(|row| u128::from(row.clicks)).sum::<u128>();
    let appended: u128 =
        appends.iter().take(12).inspect(|rows| appender.append(Rows(rows)).unwrap()).map(|rows| sum(Rows(rows))).sum();
    for (file, (place, bytes)) in std::fs::read_dir(dir.path()).unwrap().zip(edits) {
        let file = std::fs::File::options().write(true).open(file.unwrap().path()).unwrap();
        std::os::unix::fs::FileExt::write_all_at(&file, bytes, u64::from(place) % 512).unwrap();
    }
    spool.tidy().unwrap();
    let mut delivered = 0;
    while let Some(mut sealed) = spool.seal().unwrap() {
        while let Some(batch) = sealed.next_batch().unwrap() {
            batch.rows().for_each(|row| _ = row.link());
            delivered += sum(batch.rows());
        }
        spool.discard(sealed).unwrap();
    }
    assert!(delivered <= appended);
});
