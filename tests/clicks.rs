//! Every redirect is counted, once.

use crate::harness::*;

#[test]
fn n_redirects_give_exactly_n_clicks() {
    let stack = Stack::start();
    let (path, untouched) = (stack.api.shorten("https://shop.example/a"), stack.api.shorten("https://shop.example/b"));
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                let mut client = stack.edge.connect();
                for _ in 0..250 {
                    client.get(&path).is(302);
                    client.request("HEAD", &untouched, "", "").is(302);
                    client.request("POST", &untouched, "", "").is(405);
                }
                client.get(&format!("{path}/")).is(302);
            });
        }
    });
    stack.api.expect_clicks(&path, 2008);
    assert_eq!(stack.api.get(&format!("urls{path}")).json()["click_count"], 2008);
    assert_eq!(stack.api.clicks(&untouched), 0);
}

#[test]
fn totals_stay_exact_over_more_links_than_the_hot_cache_holds() {
    let mut stack = Stack::with(&[], &["--cores", "0"]);
    let args =
        ["--seed", "40000", "--zipf-s", "0.5", "--pipeline", "16", "--connections", "8", "--duration", "3", "--json"];
    let report: Value = run(&mut stack.command(LOADGEN, &args)).success().parse().unwrap();
    assert!(stack.edge.process.stop(Signal::TERM).success());
    stack.edge.restart();
    wait_for("the spool to empty", || std::fs::read_dir(stack.edge.data("spool/totals")).unwrap().count() == 0);
    assert_eq!(stack.clicks_stored(), report["redirects"]);
}

#[test]
fn clicks_survive_a_writer_outage_and_an_edge_restart() {
    let mut stack = Stack::start();
    let path = stack.api.shorten("https://shop.example/a");
    stack.edge.get(&path).is(302);
    stack.writer.process.kill();
    (0..99).for_each(|_| drop(stack.edge.get(&path).is(302)));
    assert!(stack.edge.process.stop(Signal::TERM).success());
    stack.edge.restart();
    (0..50).for_each(|_| drop(stack.edge.get(&path).is(302)));
    stack.writer.restart();
    stack.api.expect_clicks(&path, 150);
}

#[test]
fn a_batch_that_is_sent_again_is_not_counted_again() {
    let mut stack = Stack::start();
    let path = stack.api.shorten("https://shop.example/a");
    stack.edge.get("/nothing").is(404);
    stack.writer.process.kill();
    stack.edge.get(&path).is(302);
    let spool = stack.edge.data("spool/totals");
    let find_sealed = || {
        std::fs::read_dir(&spool)
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .find(|file| file.extension().unwrap() == "sealed")
    };
    wait_for("a sealed batch", || find_sealed().is_some());
    let (file, bytes) = find_sealed().map(|file| (file.clone(), std::fs::read(file).unwrap())).unwrap();
    stack.writer.restart();
    stack.api.expect_clicks(&path, 1);

    // As if the edge had died before it heard the acknowledgement.
    stack.edge.process.kill();
    std::fs::write(&file, bytes).unwrap();
    stack.edge.restart();
    wait_for("the batch to be sent again", || !file.exists());
    assert_eq!(stack.api.clicks(&path), 1);
}
