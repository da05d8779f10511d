//! The load generator counts honestly, and notices wrong answers.

use crate::harness::*;

#[test]
fn a_mixed_run_reports_what_the_server_saw() {
    let stack = Stack::start();
    let args = [
        "--seed",
        "100",
        "--misses",
        "0.1",
        "--creates",
        "0.1",
        "--reconnect",
        "0.2",
        "--pipeline",
        "4",
        "--connections",
        "8",
        "--duration",
        "1s",
        "--json",
    ];
    let report: Value = run(&mut stack.command(LOADGEN, &args)).success().parse().unwrap();
    let count = |name: &str| report[name].as_u64().unwrap();
    assert!(count("misses") > 0 && count("creates") > 0 && count("connections_opened") > 8, "{report}");
    assert_eq!(stack.links_stored() as u64, 100 + count("creates"));
    stack.expect_clicks(count("redirects"));
}

#[test]
fn a_wrong_status_or_location_fails_the_run() {
    let (stack, dir) = (Stack::start(), scratch());
    let (path, file) = (stack.api.shorten("https://shop.example/a"), dir.path().join("links"));
    let follow = |line: String| {
        std::fs::write(&file, line).unwrap();
        run(stack.command(LOADGEN, &["--mix", "one", "--duration", "0.2", "--connections", "2", "--links"]).arg(&file))
    };
    assert!(
        follow(format!("\u{feff}# links\r\n\r\n{PUBLIC_URL}{path}\thttps://shop.example/a\r\n"))
            .success()
            .contains("p99")
    );
    follow(format!("{path} https://shop.example/b")).fails(1, "wrong Location https://shop.example/a");
    follow(format!("{path} https://shop.example/a 301")).fails(1, "status 302, not 301");
    follow("nothing https://shop.example/a".into()).fails(1, "status 404");
    follow(format!("\n{path}")).fails(1, "line 2");
}

#[test]
fn at_a_fixed_rate_a_stall_is_charged_to_every_request_that_was_due() {
    let (stack, dir) = (Stack::start(), scratch());
    let (path, file) = (stack.api.shorten("https://shop.example/a"), dir.path().join("links"));
    std::fs::write(&file, format!("{path} https://shop.example/a")).unwrap();
    stack.edge.process.signal(Signal::STOP);
    let mut loadgen =
        stack.command(LOADGEN, &["--rate", "500", "--duration", "1", "--connections", "2", "--json", "--links"]);
    let ran = run(loadgen.arg(&file)).fails(1, "");
    let report: Value = ran.stdout.parse().unwrap();
    assert_eq!((&report["broken"], &report["unsent"]), (&json!(2), &json!(498)));
    assert!(report["latency_us"]["p50"].as_f64().unwrap() > 500_000.0);
}

#[test]
fn a_warm_up_is_counted_and_not_timed() {
    let (stack, dir) = (Stack::start(), scratch());
    let (path, file) = (stack.api.shorten("https://shop.example/a"), dir.path().join("links"));
    std::fs::write(&file, format!("{path} https://shop.example/a")).unwrap();
    // At this rate the only request is the one at the very start.
    let follow = |warm_up: &str| {
        let args = ["--rate", "1", "--duration", "0.9", "--warm-up", warm_up, "--json", "--links"];
        run(stack.command(LOADGEN, &args).arg(&file))
    };
    for (warm_up, is_timed) in [("0", true), ("0.5", false)] {
        let report: Value = follow(warm_up).success().parse().unwrap();
        assert_eq!((&report["redirects"], report["latency_us"]["max"] != 0.0), (&json!(1), is_timed), "{report}");
    }
    follow("1").fails(2, "must be shorter");
}

#[test]
fn over_https_it_verifies_the_server_and_reports_the_handshakes_that_the_server_saw() {
    let (ca, tls_address, dir) = (Ca::new(), address().to_string(), scratch());
    let [first, second] = ["a.example", "b.example"].map(|host| ca.issue(&[host]));
    let stack = Stack::with(&[], &[&first.args()[..], &second.args(), &["--tls-listen", &tls_address]].concat());
    let load = |ca: &Ca, args: &str| {
        let mut loadgen = stack.command(LOADGEN, &["--url", &format!("https://{tls_address}"), "--ca", &ca.root]);
        run(loadgen.current_dir(dir.path()).args("--json --connections 4".split(' ')).args(args.split(' ')))
    };
    let (mut redirects, mut resumed) = (0, 0);
    let mut report = |args: &str| {
        let report: Value = load(&ca, args).success().parse().unwrap();
        redirects += report["redirects"].as_u64().unwrap();
        resumed += report["tls"]["resumed"].as_u64().unwrap();
        report
    };

    let kept = report(
        "--host a.example --seed 20 --save links --creates 0.2 --pipeline 32 --key-exchange X25519 --duration 0.5",
    );
    assert_eq!(stack.links_stored() as u64, 20 + kept["creates"].as_u64().unwrap());
    let expected = json!({"full": 4, "resumed": 0, "retried": 0, "versions": ["TLSv1.3"], "key_exchanges": ["X25519"],
        "ciphers": ["TLS_AES_128_GCM_SHA256"]});
    assert_eq!(kept["tls"], expected);

    // Each link is followed once, so there are at least 20 connections however slow the machine is.
    std::fs::write(dir.path().join("hosts"), "a.example\nb.example:443\n").unwrap();
    let each_on_its_own = "--hosts hosts --links links --mix each --reconnect 1 --duration 60";
    let full = report(&format!("{each_on_its_own} --key-exchange x25519mlkem768"));
    assert_eq!((&full["tls"]["full"], &full["tls"]["key_exchanges"]), (&full["links"], &json!(["X25519MLKEM768"])));
    let resuming = report(&format!("{each_on_its_own} --resume --server-pid {}", stack.edge.process.pid()));
    assert_eq!((&resuming["tls"]["full"], &resuming["redirects"]), (&json!(4), &full["links"]));
    assert!(resuming["server"]["cpu_seconds"].is_f64(), "{resuming}");
    load(&ca, "--links links --server-pid 0").fails(1, "cannot find the process");
    let idle = report("--host a.example --links links --idle --duration 0.5");
    assert_eq!((&idle["redirects"], &idle["connections_opened"]), (&json!(4), &json!(4)));

    assert_eq!(resumed + 4, full["links"].as_u64().unwrap());
    assert_eq!(stack.edge.metric("tls_handshakes_total{result=\"resumed\"}"), resumed as f64);
    stack.expect_clicks(redirects);

    load(&Ca::new(), "--host a.example --links links").fails(1, "TLS with a.example failed: invalid peer certificate");
    load(&Ca::new(), "--host a.example --seed 1").fails(1, "invalid peer certificate");
    // Only a later connection reaches the host that has no certificate.
    std::fs::write(dir.path().join("hosts"), "a.example\n".repeat(4) + "c.example").unwrap();
    let report = load(&ca, each_on_its_own).fails(1, "").stdout;
    assert!(report.contains("TLS with c.example failed: invalid peer certificate"), "{report}");
}
