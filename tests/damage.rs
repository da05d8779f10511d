//! An edge's files may be torn, flipped, too many for the disk, or mostly dead weight.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use crate::harness::*;

fn verify(edge: &Edge) -> Output {
    run(command(CAROM, &["table", "verify", "--data-dir"]).arg(edge.data("")))
}

fn open(path: &Path) -> File {
    File::options().read(true).write(true).open(path).unwrap()
}

fn flip(path: &Path, place: u64) {
    open(path).write_all_at(&[fs::read(path).unwrap()[place as usize] ^ 4], place).unwrap();
}

fn first_slot(index: &Path) -> u64 {
    64 + fs::read(index).unwrap()[64..].iter().position(|&byte| byte != 0).unwrap() as u64
}

/// Makes the table look as if the machine had lost power while it was open.
fn cut_power(table: &Path) {
    let text = fs::read_to_string(table.join("manifest")).unwrap();
    let mut manifest: Value = text.split_once('\n').unwrap().1.parse().unwrap();
    manifest["open_in_boot"] = json!("an earlier boot");
    let sum = xxhash_rust::xxh3::xxh3_64_with_seed(manifest.to_string().as_bytes(), 1);
    fs::write(table.join("manifest"), format!("carom table 1 {sum:016x}\n{manifest}")).unwrap();
}

#[test]
fn damage_is_never_served_and_is_found_and_repaired() {
    let mut stack = Stack::start();
    let links = Links::seed(stack.edge.address, &stack.admin_key, 6000);
    // Each link has an older version in the log, which must never come back.
    let renew =
        |postgres: &Postgres, long_url: &str| postgres.edit_links(&format!("long_url = {long_url}"), "seq % 8 = 0");
    renew(&stack.postgres, "long_url || 'x'");
    stack.edge.catch_up();
    renew(&stack.postgres, "left(long_url, -1)");
    let table = stack.edge.data("table");
    let (records, index) = (table.join("07.records"), table.join("07.index"));
    let size = || records.metadata().unwrap().len();
    let images: [(&str, bool, &dyn Fn()); 10] = [
        ("a torn tail", true, &|| open(&records).write_all_at(&[7; 50], size()).unwrap()),
        ("an index ahead of its records", true, &|| open(&records).set_len(size() - 300).unwrap()),
        ("a lost page of records", true, &|| open(&records).write_all_at(&[0; 4096], 4096).unwrap()),
        ("a lost page of an index", true, &|| open(&index).write_all_at(&[0; 2048], 64).unwrap()),
        ("a bit of a record", false, &|| flip(&records, size() - 20)),
        ("a bit of the records' header", false, &|| flip(&records, 9)),
        ("a bit of a slot", false, &|| flip(&index, first_slot(&index))),
        ("a bit of an index's header", false, &|| flip(&index, 17)),
        ("a missing file", false, &|| fs::remove_file(&records).unwrap()),
        ("a bit of the manifest", false, &|| flip(&table.join("manifest"), 60)),
    ];
    for (name, loses_power, damage) in images {
        eprintln!("{name}");
        stack.edge.catch_up();
        assert!(stack.edge.process.stop(Signal::TERM).success());
        stack.writer.process.kill();
        if loses_power {
            cut_power(&table);
        }
        damage();
        assert_eq!(verify(&stack.edge).code == Some(0), name == "a torn tail");
        stack.edge.restart();
        // With no writer to repair it, each answer is right or a 503.
        let (mut client, all) = (stack.edge.connect(), links.all());
        let refused = all
            .iter()
            .map(|(path, long_url)| (client.get(path), long_url))
            .filter(|(answer, long_url)| answer.header("location") != Some(long_url));
        assert!(
            refused.inspect(|(answer, _)| assert_eq!(answer.status, 503)).count() < 300 || name.ends_with("manifest")
        );
        let load = links.load(stack.edge.address, &["--allow-outages"]);
        stack.writer.restart();
        wait_for("the repair", || {
            stack.edge.metric("table_damaged_shards") == 0.0
                && stack.edge.metric("table_links") == 6000.0
                && verify(&stack.edge).code == Some(0)
        });
        drop(load.finish());
    }
    links.check(stack.edge.catch_up().address);
}

#[test]
fn the_scrub_finds_what_nobody_has_asked_for() {
    let mut stack = Stack::start();
    let links = Links::seed(stack.edge.address, &stack.admin_key, 1000);
    stack.edge.catch_up();
    assert!(stack.edge.process.stop(Signal::TERM).success());
    flip(&stack.edge.data("table/03.records"), 60);
    open(&stack.edge.data("table/04.index")).write_all_at(&[0; 4000], 64).unwrap();
    stack.edge.restart();
    wait_for("the repair", || stack.edge.process.log().contains("whole again") && verify(&stack.edge).code == Some(0));
    links.check(stack.edge.address);
}

/// An edge, and the path of a file on its disk.
fn on_a_small_disk(stack: &Stack) -> (Edge, String) {
    let mount = "mkdir $CAROM_DATA_DIR && mount -t tmpfs -o size=4m none $CAROM_DATA_DIR && exec \"$@\"";
    let edge = Edge::launch_with(
        command("unshare", &["--mount", "sh", "-c", mount, "sh", CAROM]),
        scratch(),
        &[stack.writer.address],
        &stack.edge_key,
        &[],
    )
    .ready();
    let filler = format!("/proc/{}/root{}", edge.process.pid(), edge.data("filler").display());
    (edge, filler)
}

#[test]
#[ignore = "needs root, to mount a small disk"]
fn a_spool_that_has_filled_its_disk_is_still_delivered() {
    let mut stack = Stack::start();
    let links = Links::seed(stack.edge.address, &stack.admin_key, 2000);
    let (edge, filler) = on_a_small_disk(&stack);
    let spool = filler.replace("filler", "spool/totals");
    let kinds = || {
        Vec::from_iter(fs::read_dir(&spool).unwrap().map(|file| file.unwrap().path().extension().unwrap().to_owned()))
    };
    stack.writer.process.kill();
    edge.get(&links.all()[0].0).is(302);
    wait_for("a small file to be sealed", || kinds() == ["sealed"]);
    let clicks = 1 + links.check(edge.address);
    wait_for("more than that frees", || edge.metric("spool_bytes") > 60_000.0);
    wait_for("the disk to fill", || fs::write(&filler, vec![0; 5 << 20]).is_err());
    stack.writer.restart();
    stack.expect_clicks(clicks);
}

#[test]
#[ignore = "needs root, to mount a small disk"]
fn a_full_disk_is_reported_and_recovered_from() {
    let stack = Stack::start();
    let links = Links::seed(stack.edge.address, &stack.admin_key, 500);
    let (mut edge, filler) = on_a_small_disk(&stack);
    let load = links.load(edge.address, &[]);
    wait_for("the disk to fill", || fs::write(&filler, vec![0; 5 << 20]).is_err());
    let later = Links::seed(stack.writer.address, &stack.admin_key, 3000);
    edge.process.wait_for_log("cannot write the table: No space left on device");
    edge.process.wait_for_log("cannot spool clicks: No space left on device");
    edge.get("/unknown").is(503);

    fs::remove_file(&filler).unwrap();
    let clicks = later.check(edge.catch_up().address) + load.finish()("redirects");
    stack.expect_clicks(clicks);
}

/// Each answer must be right or a 503. Returns how many were a 503.
fn count_refusals(edge: &Edge, links: &Links) -> usize {
    let (mut client, mut refusals) = (edge.connect(), 0);
    for (path, long_url) in links.all() {
        let answer = client.get(&path);
        if answer.status == 503 {
            refusals += 1;
        } else {
            answer.leads_to(&long_url);
        }
    }
    refusals
}

fn wait_for_repair(edge: &Edge, links: &Links) {
    wait_for("the repair", || count_refusals(edge, links) == 0 && edge.metric("table_damaged_shards") == 0.0);
}

#[test]
fn pages_that_cannot_be_read_are_repaired_while_the_edge_serves() {
    let mut stack = Stack::start();
    let links = Links::seed(stack.edge.address, &stack.admin_key, 2000);
    stack.edge.catch_up();
    stack.writer.process.kill();

    // To a mapping, a page that has been cut off is the same fault as one that the disk cannot read.
    for name in ["table/03.records", "table/04.index"] {
        open(&stack.edge.data(name)).set_len(0).unwrap();
    }
    assert!((1..200).contains(&count_refusals(&stack.edge, &links)));
    stack.edge.process.wait_for_log("03.records cannot be read");
    stack.edge.process.wait_for_log("04.index cannot be read");

    stack.writer.restart();
    wait_for_repair(&stack.edge, &links);
    wait_for("whole files", || verify(&stack.edge).code == Some(0));

    // Any other SIGBUS still ends the process.
    assert_eq!(stack.edge.process.stop(Signal::BUS).signal(), Some(libc::SIGBUS));
    assert!(stack.edge.process.log().contains("stopping on SIGBUS"));
}

#[test]
#[ignore = "needs root, to mount btrfs"]
fn on_btrfs_the_edge_outlives_a_full_disk_and_a_bad_block() {
    let (mut stack, dir) = (Stack::start(), scratch());
    let image = dir.path().join("btrfs");
    File::create(&image).unwrap().set_len(128 << 20).unwrap();
    run(command(system_binary("mkfs.btrfs"), &["-q"]).arg(&image)).success();
    let mount = "mkdir -p $CAROM_DATA_DIR && mount -o loop \"$0\" $CAROM_DATA_DIR && exec \"$@\"";
    let unshare = command("unshare", &["--mount", "sh", "-c", mount, image.to_str().unwrap(), CAROM]);
    let links = Links::seed(stack.edge.address, &stack.admin_key, 2000);
    let mut edge = Edge::launch_with(unshare, dir, &[stack.writer.address], &stack.edge_key, &[]).ready();
    let inside = |edge: &Edge, name: &str| format!("/proc/{}/root{}", edge.process.pid(), edge.data(name).display());
    let doctor = run(&mut command(CAROM, &["doctor", "--data-dir", &inside(&edge, "")])).success();
    assert!(doctor.contains("fix   file system: btrfs"), "{doctor}");

    // The filler takes all the room for data. With a snapshot, even blocks that are already allocated must be copied.
    run(&mut command("btrfs", &["subvolume", "snapshot", &inside(&edge, ""), &inside(&edge, "snapshot")])).success();
    let mut filler = File::create(inside(&edge, "filler")).unwrap();
    for chunk_bytes in [1 << 20, 4096] {
        while filler.write_all(&vec![7; chunk_bytes]).is_ok() {}
        let _ = filler.sync_all();
    }
    drop(filler);
    stack.postgres.edit_links("title = NULL", "seq % 2 = 0");
    edge.process.wait_for_log("No space left on device");
    assert_eq!(count_refusals(&edge, &links), 0);

    // A start writes to every index, and must build one that is missing.
    fs::remove_file(inside(&edge, "table/05.index")).unwrap();
    edge.restart();
    assert_eq!(count_refusals(&edge, &links), 0);
    edge.process.wait_for_log("changes to that index are kept in memory");
    edge.process.wait_for_log("the disk is full, so an index is kept in memory");

    fs::remove_file(inside(&edge, "filler")).unwrap();
    links.add(stack.writer.address, 500);
    links.check(edge.catch_up().address);
    assert!(edge.process.stop(Signal::TERM).success());

    // A block that fails btrfs's own checksum gives a read error every time.
    wait_for("the unmount", || run(command(system_binary("losetup"), &["-j"]).arg(&image)).success().is_empty());
    let (path, _) = &links.all()[0];
    for place in memchr::memmem::find_iter(&fs::read(&image).unwrap(), &path[1..]) {
        open(&image).write_all_at(b"?", place as u64).unwrap();
    }
    stack.writer.process.kill();
    edge.restart();
    assert!(count_refusals(&edge, &links) > 0);
    edge.process.wait_for_log(".records cannot be read");
    stack.writer.restart();
    wait_for_repair(&edge, &links);
}

#[test]
fn compaction_keeps_the_files_near_their_live_size_while_serving() {
    const LINKS: u64 = 10_000;
    let stack = Stack::start();
    let links = Links::seed(stack.edge.address, &stack.admin_key, LINKS as usize);
    let fresh_bytes = stack.edge.catch_up().metric("table_bytes");
    let load = links.load(stack.edge.address, &[]);
    let doomed = "INSERT INTO links (rev, seq, owner_id, created_at, code, long_url)
                  SELECT nextval('revs'), currval('revs'), 0, now(), 'doomed' || n, 'https://a.example/' || repeat('x', 2000) FROM generate_series(1, 2000) AS n";
    stack.postgres.change(doomed);
    // A million edits in a soak.
    for _ in 0..(4 * soak()).max(8) {
        stack.edge.catch_up();
        stack.postgres.edit_links("title = NULL", "owner_id <> 0");
    }
    stack.postgres.edit_links("deleted = true", "owner_id = 0");
    stack.edge.catch_up().get("/doomed7").is(410);
    let on_disk = || {
        fs::read_dir(stack.edge.data("table"))
            .unwrap()
            .flatten()
            .filter_map(|file| file.metadata().ok())
            .map(|file| file.len())
            .sum::<u64>()
    };
    wait_for("compaction", || (on_disk() as f64) < 1.4 * fresh_bytes);
    drop(load.finish());
    links.check(stack.edge.address);
    stack.edge.get("/doomed7").is(410);
    verify(&stack.edge).success();
}
