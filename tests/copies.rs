//! A data directory may be copied or moved at any moment. Its unsent clicks count once, and each edge has its own id.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::Path;

use crate::harness::*;

const PAGE: &str = "https://shop.example/a";

/// Runs `program FROM TO` on the edge's data directory, and returns the directory that holds the result.
fn transfer(edge: &Edge, program: &[&str]) -> TempDir {
    let dir = scratch();
    run(command(program[0], &program[1..]).arg(edge.dir.path().join("data")).arg(dir.path())).success();
    dir
}

/// Copies a running edge's directory as a snapshot of its disk would.
fn snapshot(edge: &Edge) -> TempDir {
    edge.process.signal(Signal::STOP);
    let dir = transfer(edge, &["cp", "-a"]);
    edge.process.signal(Signal::CONT);
    dir
}

fn start(stack: &Stack, dir: TempDir, writer: SocketAddr) -> Edge {
    Edge::launch_with(command(CAROM, &[]), dir, &[writer], &stack.edge_key, &[]).ready()
}

/// The number of the last append in a spool's files.
fn last_append(spool: &Path) -> Option<String> {
    let names = std::fs::read_dir(spool).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names.filter(|name| !name.ends_with(".new")).map(|name| name[17..33].to_owned()).max()
}

/// Makes clicks that each reach the spool in an append of their own. No writer may be taking them.
fn click(edge: &Edge, path: &str, times: usize) {
    for _ in 0..times {
        let spools = ["spool/totals", "spool/details"].map(|name| edge.data(name));
        let before = spools.each_ref().map(|spool| last_append(spool));
        edge.get(path).is(302);
        for (spool, before) in spools.iter().zip(before) {
            wait_for("the click to be spooled", || last_append(spool) > before);
        }
    }
}

/// Waits until the edge has delivered everything, and then checks the totals and the details.
#[track_caller]
fn expect_after(stack: &Stack, edge: &Edge, clicks: u64) {
    wait_for("the spool to empty", || {
        ["spool/totals", "spool/details"].iter().all(|name| last_append(&edge.data(name)).is_none())
    });
    stack.wait_for_folds();
    assert_eq!((stack.clicks_stored(), stack.details_stored()), (clicks, clicks));
}

fn exported_id(edge: &Edge) -> String {
    let export = run(command(CAROM, &["table", "export", "--data-dir"]).arg(edge.data(""))).success();
    export.lines().last().unwrap().parse::<Value>().unwrap()["edge"].as_str().unwrap().into()
}

#[test]
fn copies_of_a_stopped_edge_count_its_clicks_once_and_are_edges_of_their_own() {
    let mut stack = Stack::start();
    let path = stack.api.shorten(PAGE);
    stack.edge.catch_up();
    stack.writer.process.kill();
    click(&stack.edge, &path, 3);
    assert!(stack.edge.process.stop(Signal::TERM).success());
    let original_id = exported_id(&stack.edge);
    let [copy, image] = [(); 2].map(|()| transfer(&stack.edge, &["cp", "-a"]));
    // Release 0.1.0 kept no such file.
    std::fs::remove_file(image.path().join("data/edge.id")).unwrap();

    let mut copy = start(&stack, copy, stack.writer.address);
    let moved = start(&stack, transfer(&stack.edge, &["mv"]), stack.writer.address);
    click(&copy, &path, 1);
    click(&moved, &path, 2);
    stack.writer.restart();
    wait_for("the clicks", || copy.metric("spool_bytes") + moved.metric("spool_bytes") == 0.0);
    wait_for("the details", || last_append(&copy.data("spool/details")).is_none());
    expect_after(&stack, &moved, 6);

    // An image may be started when nothing but the streams' positions is remembered.
    stack.postgres.sql("DELETE FROM click_batches; UPDATE click_open_batches SET counts = NULL, lowest_key = NULL");
    let image = start(&stack, image, stack.writer.address);
    expect_after(&stack, &image, 6);

    let ids = BTreeSet::from([&moved, &copy, &image].map(exported_id));
    assert_eq!((ids.len(), exported_id(&moved)), (3, original_id));
    copy.restart();
    assert!(ids.contains(&exported_id(&copy)));
    let listed = || {
        let edges = Api::new(moved.address, &stack.admin_key).get("edges").is(200).json();
        edges["edges"].as_array().unwrap().iter().map(|edge| edge["id"].as_str().unwrap().to_owned()).collect()
    };
    wait_for("three edges", || BTreeSet::eq(&listed(), &ids));
}

#[test]
fn copies_of_a_running_edge_count_its_clicks_once_whichever_is_heard_first() {
    let mut stack = Stack::start();
    let path = stack.api.shorten(PAGE);
    stack.edge.catch_up();
    let other_writer = Writer::start(&stack.database_url, &[]);
    stack.writer.process.kill();

    // The original merges what it has spooled, so each copy holds other files with some of the same clicks.
    click(&stack.edge, &path, 3);
    let [early, early_again] = [(); 2].map(|()| snapshot(&stack.edge));
    click(&stack.edge, &path, 8);
    let [later, later_again] = [(); 2].map(|()| snapshot(&stack.edge));
    click(&stack.edge, &path, 2);

    for (copy, clicks) in [(early, 3), (later, 11), (early_again, 11)] {
        expect_after(&stack, &start(&stack, copy, other_writer.address), clicks);
    }
    stack.writer.restart();
    expect_after(&stack, &stack.edge, 13);
    expect_after(&stack, &start(&stack, later_again, other_writer.address), 13);
}

#[test]
fn an_edge_that_is_put_back_to_a_snapshot_of_its_memory_goes_on_counting() {
    let stack = Stack::start();
    let path = stack.api.shorten(PAGE);
    stack.edge.get(&path).is(302);
    stack.expect_clicks(1);

    // As if the edge had delivered much more, and then forgotten that.
    stack.postgres.sql("UPDATE click_streams SET last_append = 1000000");
    wait_for("a new click to count", || {
        stack.edge.get(&path).is(302);
        stack.clicks_stored() > 1
    });
}
