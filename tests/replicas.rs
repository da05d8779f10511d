//! With `--replica-url`, reads go to streaming replicas, and no state of a replica makes an answer wrong.

use std::fs::File;

use crate::harness::*;

const OLD_URL_SQL: &str = "'https://shop.example/old/' || number";
const FAILURES: &str = "replica_failures_total";

fn old_url(number: usize) -> String {
    format!("https://shop.example/old/{number}")
}

/// What an edge is sent when it fetches `code`, or, without one, when it starts to download every link.
fn read_feed(stack: &ReplicatedStack, writer: &Writer, code: Option<&str>) -> String {
    let bounded = code.map(|code| json!({"wants_changes": false, "wanted": {"exact": [[0, code]], "any_case": []}}));
    let request = json!({"id": "test", "name": "test", "cursor": {"rev": 0}, "is_synced": false, "is_refill": false,
                         "domains_rev": 1_u64 << 40, "bounded": bounded});
    let headers = stack.as_edge(writer).headers;
    Client::connect(writer.address).request("POST", "/edge/v1/feed", &headers, &request.to_string()).is(200).body
}

/// Repeats `read` until a replica has answered it. On a busy machine, a replica may be too slow for any one read.
#[track_caller]
fn expect_on_replica(writer: &Writer, kind: &str, mut read: impl FnMut()) {
    let before = writer.reads_on_replicas(kind);
    wait_for(&format!("a replica to answer a read of the kind {kind}"), || {
        read();
        writer.reads_on_replicas(kind) > before
    });
}

fn signal_all(postgres: &Postgres, signal: Signal) {
    let postmaster = postgres.process.as_ref().unwrap().pid();
    send_signal(postmaster, signal).unwrap();
    for (pid, _) in descendants(postmaster) {
        let _ = send_signal(pid, signal);
    }
}

#[test]
fn each_kind_of_read_goes_to_a_healthy_replica() {
    let stack = ReplicatedStack::start(&[], |primary| primary.add_numbered(0..300, OLD_URL_SQL));
    let writer = stack.writer();
    let api = stack.as_admin(&writer);

    let edge = stack.bounded_edge(&writer);
    let mut numbers = 0..300;
    expect_on_replica(&writer, "fetch", || {
        check_numbered(edge.address, numbers.next(), |number, response| drop(response.leads_to(&old_url(number))));
    });
    edge.catch_up().get("/n300").is(404);
    expect_on_replica(&writer, "sync", || {
        let full = stack.edge(&writer, &[]);
        check_numbered(full.address, [0, 299], |number, response| drop(response.leads_to(&old_url(number))));
    });

    let path = api.create(json!({"long_url": "https://shop.example/new", "title": "Autumn"}));
    expect_on_replica(&writer, "list", || assert_eq!(api.codes("owner=*&limit=200").len(), 301));
    expect_on_replica(&writer, "list", || assert_eq!(api.codes("search=autumn"), [&path[1..]]));
    expect_on_replica(&writer, "export", || assert!(api.get("export").is(200).body.contains("Autumn")));
    edge.get(&path).is(302);
    api.expect_clicks(&path, 1);
    expect_on_replica(&writer, "report", || assert_eq!(api.clicks(&path), 1));
    expect_on_replica(&writer, "report", || drop(api.get("stats").is(200)));

    let metrics = Client::connect(writer.admin).get("/metrics").body;
    assert!(metrics.contains("carom_writer_replica_lag_seconds{replica=\"127."), "{metrics}");
    assert!(!metrics.contains(":secret") && !writer.process.log().contains(":secret"));
}

#[test]
fn a_busy_bounded_edge_leaves_under_a_tenth_of_its_reads_on_the_primary() {
    // Disabled links get no clicks, whose storing is not the work that is measured.
    let stack = ReplicatedStack::start(&[], |primary| {
        primary.sql("ALTER TABLE links ALTER disabled SET DEFAULT true");
        primary.add_numbered(0..20_000, OLD_URL_SQL);
        primary.sql("ANALYZE links");
    });
    stack.skip_indexing();
    let writer = stack.writer();
    let edge = stack.bounded_edge(&writer);

    // The primary's count includes its background jobs, so a round on a slow machine can only overstate the share.
    let mut next = (0..).map(|number| number * 7919 % 20_000);
    wait_for("a round of fetches to be left to the replica", || {
        let before = [&stack.primary, &stack.replica].map(Work::of);
        check_numbered(edge.address, next.by_ref().take(2000), |_, response| drop(response.is(410)));
        let (primary, replica) = (Work::of(&stack.primary) - before[0], Work::of(&stack.replica) - before[1]);
        println!("the primary did {primary:?}, and the replica {replica:?}");
        primary.buffers < 0.1 * (primary.buffers + replica.buffers)
    });
}

#[test]
fn a_replica_that_lags_or_is_paused_hides_no_write() {
    // This delay is too short for the monitor to notice, so each read must notice it.
    let stack = ReplicatedStack::start(&["recovery_min_apply_delay=300"], |primary| {
        primary.add_numbered(0..10, OLD_URL_SQL);
    });
    let (writer, other_writer) = (stack.writer(), Writer::start(&stack.primary_url, &[]));
    let (reader, other) = (stack.as_admin(&writer), stack.as_admin(&other_writer));
    let clicked = other.shorten("https://shop.example/clicked");

    let check_all = |round: usize, before_each: &dyn Fn()| {
        let code = format!("n{round}");
        let edit = |step: &str| {
            before_each();
            let url = format!("https://shop.example/{round}/{step}");
            other.patch(&format!("urls/{code}"), json!({"long_url": url})).is(200);
            url
        };
        let url = edit("fetch");
        assert!(read_feed(&stack, &writer, Some(&code)).contains(&url));
        let url = edit("sync");
        assert!(read_feed(&stack, &writer, None).contains(&url));
        let url = edit("list");
        assert!(reader.get("urls?owner=*").is(200).body.contains(&url));
        let url = edit("export");
        assert!(reader.get("export").is(200).body.contains(&url));

        // A CDN's hit has no revision, so the feed's head says nothing about it.
        before_each();
        let hit =
            json!({"mark": 1, "host": "go.example", "code": &clicked[1..], "at": jiff::Timestamp::now(), "traits": ""});
        other.post("cdn-hits", json!({"id": format!("{round:064}"), "hits": [hit]})).is(200);
        let stats = reader.get(&format!("urls{clicked}/stats")).is(200).json();
        let series = stats["series"].as_array().unwrap().iter().map(|point| point["clicks"].as_u64().unwrap());
        assert_eq!(series.sum::<u64>(), round as u64 + 1, "{stats}");

        let created = other.shorten(&url);
        for edge in [stack.bounded_edge(&writer), stack.edge(&writer, &[])] {
            edge.get(&created).leads_to(&url);
            edge.get(&format!("/{code}")).leads_to(&url);
            edge.get("/never-a-link").is(404);
        }
    };
    let use_replica = || expect_on_replica(&writer, "fetch", || drop(read_feed(&stack, &writer, Some("n9"))));
    check_all(0, &use_replica);

    stack.replica.sql("SELECT pg_wal_replay_pause()");
    check_all(1, &|| {});
    writer.wait_for_unusable_replicas(1);
    wait_for("the lag to show", || writer.metric_sum("replica_lag_seconds") > 1.0);
    assert_eq!(writer.metric_sum("creates_paused"), 0.0);

    stack.replica.sql("SELECT pg_wal_replay_resume()");
    use_replica();
}

#[test]
fn a_replica_that_hangs_cancels_a_query_or_dies_fails_no_request() {
    let mut stack = ReplicatedStack::start(&["max_standby_streaming_delay=0"], |primary| {
        primary.add_numbered(0..10, OLD_URL_SQL);
        primary.sql("CREATE ROLE reader LOGIN IN ROLE pg_read_all_data; CREATE ROLE slow LOGIN IN ROLE reader");
        primary.sql(
            "ALTER TABLE links ENABLE ROW LEVEL SECURITY;
             CREATE POLICY delay ON links USING (current_user = 'reader' OR pg_sleep(600) IS NULL)",
        );
    });
    let writer_as = |stack: &ReplicatedStack, role: &str| {
        let url = stack.replica.url().replace("carom@", &format!("{role}@"));
        Writer::start(&stack.primary_url, &["--replica-url", &url])
    };
    let count_links = |api: &Api| assert_eq!(api.codes("owner=*").len(), 10);

    // For the role `slow`, the replica passes every check, and then never finishes a read of links.
    let slow = writer_as(&stack, "slow");
    let (api, edge) = (stack.as_admin(&slow), stack.bounded_edge(&slow));
    slow.wait_for_unusable_replicas(0);
    std::thread::scope(|scope| {
        let list = scope.spawn(|| {
            wait_for("a list to be cancelled", || {
                count_links(&api);
                stack.replica.process.as_ref().unwrap().log().contains("conflict with recovery")
            })
        });
        wait_for("a list to begin on the replica", || stack.replica.sleeping_sessions() > 0);
        edge.get("/n0").leads_to(&old_url(0));
        stack.primary.sql("BEGIN; LOCK links; COMMIT");
        list.join().unwrap();
    });
    assert!(slow.metric_sum(FAILURES) >= 1.0);
    drop((edge, slow));

    let mut writer = writer_as(&stack, "reader");
    let (api, edge) = (stack.as_admin(&writer), stack.bounded_edge(&writer));
    let use_replica = |writer: &Writer| expect_on_replica(writer, "list", || count_links(&api));
    use_replica(&writer);
    signal_all(&stack.replica, Signal::STOP);
    edge.get("/n1").leads_to(&old_url(1));
    count_links(&api);
    edge.get("/never-a-link").is(404);

    // It is not tried again while it hangs.
    writer.process.wait_for_log("cannot use the replica");
    let failures = writer.metric_sum(FAILURES);
    edge.get("/n2").leads_to(&old_url(2));
    assert_eq!(writer.metric_sum(FAILURES), failures);
    signal_all(&stack.replica, Signal::CONT);
    use_replica(&writer);

    stack.replica.process = None;
    count_links(&api);
    edge.get("/n3").leads_to(&old_url(3));
    writer.restart();
    count_links(&api);
    stack.replica.restart(&[]);
    use_replica(&writer);
    api.shorten("https://shop.example/new");
}

#[test]
fn a_server_with_another_history_is_never_believed() {
    let mut stack = ReplicatedStack::start(&[], |primary| primary.add_numbered(0..10, OLD_URL_SQL));
    let mut writer = stack.writer();
    let api = stack.as_admin(&writer);
    let check = |stack: &ReplicatedStack, writer: &Writer| {
        for page in [read_feed(stack, writer, None), read_feed(stack, writer, Some("n1")), api.get("export").body] {
            assert!(page.contains(&old_url(1)) && !page.contains("diverged"), "{page}");
        }
    };

    // A promoted replica has the primary's head, and then commits of its own.
    expect_on_replica(&writer, "export", || check(&stack, &writer));
    stack.replica.sql("SELECT pg_promote()");
    stack.replica.edit_numbered("number = 1", "'https://diverged.example/'");
    check(&stack, &writer);
    writer.process.wait_for_log("the server is not a standby");

    // So has a standby of that server. While the primary's WAL is the longer one, the monitor needs a second to notice.
    for _ in 0..3 {
        stack.primary.sql("SELECT pg_logical_emit_message(true, 'test', ''); SELECT pg_switch_wal()");
    }
    stack.replica.process.as_mut().unwrap().stop(Signal::INT);
    Postgres::chown(&File::create(stack.replica.cluster().join("standby.signal")).unwrap());
    stack.replica.restart(&["primary_conninfo="]);
    writer.restart();
    wait_for("the monitor to notice", || {
        check(&stack, &writer);
        writer.process.log().contains("it has changes that the primary lacks")
    });
    assert!(writer.reads_on_replicas("sync") == 0.0 && writer.reads_on_primary("sync") > 0.0);

    // To another installation it is foreign, and an empty database is no better.
    let (database, empty) = (Postgres::start(), stack.replica.url().replace("/postgres", "/template1"));
    let mut foreign = Writer::start(&database.url(), &["--replica-url", &stack.replica.url(), "--replica-url", &empty]);
    foreign.process.wait_for_log("it belongs to another installation");
    foreign.process.wait_for_log("does not exist");
    foreign.wait_for_unusable_replicas(2);

    api.shorten("https://shop.example/new");
}

#[test]
fn serve_takes_replicas_from_its_file_and_shows_the_writers_metrics() {
    let (database, dir) = (Postgres::empty_database(), scratch());
    let [first, second, third, admin] = [(); 4].map(|()| address());
    let file = dir.path().join("carom.toml");
    let urls = [
        format!("postgres://u:pass,word@{first},{second}/d?target_session_attrs=standby"),
        format!("postgresql://u@{third}/d"),
    ];
    std::fs::write(&file, format!("replica_url = {urls:?}\nwriter_admin_listen = \"{admin}\"")).unwrap();

    let serve = Serve::start(&["--database-url", &database.url(), "--config", file.to_str().unwrap()]);
    let metrics = Client::connect(admin).get("/metrics").is(200).body;
    for name in [format!("{first},{second}"), third.to_string()] {
        assert!(metrics.contains(&format!("carom_writer_replica_usable{{replica=\"{name}\"}} 0")), "{metrics}");
    }
    assert!(!(metrics + &serve.process.log()).contains("pass,word"));
    serve.api().get("urls").is(200);

    let mut writer = command(CAROM, &["writer", "--public-url", PUBLIC_URL, "--database-url", &database.url()]);
    let refused = run(writer.env("CAROM_REPLICA_URL", format!("postgres://u:hunter2@{third}/d?sslcrl=x")));
    assert!(!refused.fails(1, "--replica-url has the parameter sslcrl").stderr.contains("hunter2"));
}
