//! An edge can be replaced or stopped under load without anyone noticing.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use crate::harness::*;

/// Two copies of the binary, and the link by which the one in use is found.
fn install(dir: &Path) -> PathBuf {
    for name in ["0", "1"] {
        run(command("cp", &[CAROM]).arg(dir.join(name))).success();
    }
    point(&dir.join("carom"), "0");
    dir.join("carom")
}

fn point(link: &Path, target: &str) {
    symlink(target, link.with_extension("new")).unwrap();
    fs::rename(link.with_extension("new"), link).unwrap();
}

fn running(pid: u32) -> PathBuf {
    fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default()
}

#[test]
fn twenty_upgrades_under_load_drop_no_connection_and_no_click() {
    let (mut stack, binaries) = (Stack::start(), scratch());
    let binary = install(binaries.path());
    stack.edge =
        Edge::launch_with(command(&binary, &[]), scratch(), &[stack.writer.address], &stack.edge_key, &[]).ready();
    let (edge, links) = (&stack.edge, Links::seed(stack.edge.address, &stack.admin_key, 500));
    let loads = [&["--pipeline", "4", "--misses", "0.05", "--creates", "0.05"][..], &["--reconnect", "1"]]
        .map(|args| links.load(edge.address, args));

    // Three connections that are caught in the middle of something.
    let (mut in_head, mut in_body, mut unread) = (edge.connect(), edge.connect(), edge.connect());
    let big = format!("https://shop.example/{}", "x".repeat(30_000));
    let api = Api::new(edge.address, &stack.admin_key);
    let (path, body) = (api.shorten(&big), json!({"long_url": "https://a.example/"}).to_string());
    in_head.send("GET /robots.txt HTTP/1.1\r\nHo");
    in_body.send(format!(
        "POST /api/v1/urls HTTP/1.1\r\nHost: h\r\n{}Transfer-Encoding: chunked\r\n\r\n{:x}\r\n{}",
        stack.api.headers,
        body.len(),
        &body[..9]
    ));
    unread.send(format!("GET {path} HTTP/1.1\r\nHost: h\r\n\r\n").repeat(1000));

    for round in 1..=20 {
        point(&binary, &(round % 2).to_string());
        edge.process.signal(Signal::USR2);
        wait_for("the upgrade", || edge.process.log().matches("the edge is ready").count() > round);
        assert!(running(edge.process.pid()).ends_with((round % 2).to_string()));
        Client::connect(edge.admin).get("/readyz").is(200);
    }

    // A package manager puts the new file at the old file's path, so only the inode tells the two apart.
    let new_inode = fs::metadata(binaries.path().join("1")).unwrap().ino();
    fs::rename(binaries.path().join("1"), binaries.path().join("0")).unwrap();
    edge.process.signal(Signal::USR2);
    wait_for("the upgrade in place", || edge.process.log().matches("the edge is ready").count() == 22);
    assert_eq!(fs::metadata(format!("/proc/{}/exe", edge.process.pid())).unwrap().ino(), new_inode);

    in_head.send("st: h\r\n\r\n").read().is(200);
    in_body.send(format!("{}\r\n0\r\n\r\n", &body[9..])).read().is(201);
    (0..1000).for_each(|_| drop(unread.read().leads_to(&big)));
    let [kept_alive, reconnecting] = loads.map(Load::finish);
    assert_eq!(kept_alive("connections_opened"), 16);
    stack.expect_clicks(kept_alive("redirects") + reconnecting("redirects") + 1000 + links.check(edge.address));
}

#[test]
fn if_the_new_binary_fails_the_old_one_carries_on() {
    let (mut stack, binaries) = (Stack::start(), scratch());
    let binary = install(binaries.path());
    stack.edge =
        Edge::launch_with(command(&binary, &[]), scratch(), &[stack.writer.address], &stack.edge_key, &[]).ready();
    let links = Links::seed(stack.edge.address, &stack.admin_key, 100);
    let load = links.load(stack.edge.address, &[]);
    let fails_only_for_real =
        format!("[ -z \"$CAROM_UPGRADE_CHECK\" ] || exec {CAROM} \"$@\"; exec {CAROM} \"$@\" --cores 1000");
    for (script, logged) in [
        ("exit 3", "exit status: 3"),
        ("echo something else", "cannot take over"),
        (&fails_only_for_real, "the old one carries on"),
    ] {
        fs::write(binaries.path().join("script"), format!("#!/bin/bash\n{script}\n")).unwrap();
        fs::set_permissions(binaries.path().join("script"), PermissionsExt::from_mode(0o755)).unwrap();
        point(&binary, "script");
        stack.edge.process.signal(Signal::USR2);
        stack.edge.process.wait_for_log(logged);
    }
    wait_for("the old binary", || stack.edge.process.log().matches("the edge is ready").count() == 2);
    assert!(running(stack.edge.process.pid()).ends_with("0"));
    let count = load.finish();
    assert_eq!(count("connections_opened"), 16);
    stack.expect_clicks(count("redirects"));
}

#[test]
fn a_released_edge_carries_on_if_its_handover_cannot_be_read_and_upgrades_if_it_can() {
    let (stack, binaries) = (Stack::start(), scratch());
    let (binary, released) = (binaries.path().join("carom"), released_carom().canonicalize().unwrap());
    point(&binary, released.to_str().unwrap());
    let edge =
        Edge::launch_with(command(&binary, &[]), scratch(), &[stack.writer.address], &stack.edge_key, &[]).ready();
    let links = Links::seed(stack.writer.address, &stack.admin_key, 100);
    let load = links.load(edge.catch_up().address, &[]);
    let mut in_head = edge.connect();
    in_head.get("/robots.txt").is(200);

    // The released binary ignores a byte after the end of its handover, and this one refuses it.
    let spoil = r#"[ -n "$CAROM_UPGRADE_CHECK" ] || printf x >>"/proc/self/fd/${CAROM_INHERITANCE#* }""#;
    let script = format!("#!/bin/bash\n{spoil}\nexec -a {} {CAROM} \"$@\"\n", binary.display());
    fs::write(binaries.path().join("script"), script).unwrap();
    fs::set_permissions(binaries.path().join("script"), PermissionsExt::from_mode(0o755)).unwrap();

    for (starts, target, expected) in [(2, "script", released), (3, CAROM, fs::canonicalize(CAROM).unwrap())] {
        in_head.send("GET /robots.txt HTTP/1.1\r\nHo");
        point(&binary, target);
        edge.process.signal(Signal::USR2);
        wait_for("the edge to be ready", || edge.process.log().matches("the edge is ready").count() == starts);
        assert_eq!(running(edge.process.pid()), expected);
        in_head.send("st: h\r\n\r\n").read().is(200);
    }
    assert!(edge.process.log().contains("the old one carries on: cannot read what the edge before this one passed on"));

    let count = load.finish();
    assert_eq!(count("connections_opened"), 16);
    stack.expect_clicks(count("redirects") + links.check(edge.address));
}

#[test]
fn a_sigterm_during_an_upgrade_stops_the_new_binary() {
    let (stack, binaries) = (Stack::start(), scratch());
    let binary = install(binaries.path());
    let mut edge =
        Edge::launch_with(command(&binary, &[]), scratch(), &[stack.writer.address], &stack.edge_key, &[]).ready();
    // The old edge runs the new file twice: first to check it, and then to hand over to it.
    let steps = r#"if [ -n "$CAROM_UPGRADE_CHECK" ]; then kill -TERM $PPID; else echo "the new file runs"; fi"#;
    let script = format!("#!/bin/bash\n{steps}\nexec {CAROM} \"$@\"\n");
    fs::write(binaries.path().join("script"), script).unwrap();
    fs::set_permissions(binaries.path().join("script"), PermissionsExt::from_mode(0o755)).unwrap();
    point(&binary, "script");
    edge.process.signal(Signal::USR2);
    assert!(edge.process.wait().success());

    let log = edge.process.log();
    let (_, new_log) = log.split_once("the new file runs").expect("the old edge handed over");
    assert_eq!(new_log.matches("loop 0 uses").count(), 1);
    assert!(!new_log.contains("carries on"), "{new_log}");
}

#[test]
fn serve_passes_the_signal_on_and_still_owns_the_new_edge() {
    let (dir, binaries) = (scratch(), scratch());
    let binary = install(binaries.path());
    let mut serve = Serve::start_with(command(&binary, &[]), dir.path().join("data"), dir, &[]);
    let links = Links::seed(serve.address, &fs::read_to_string(serve.data_dir.join("admin.key")).unwrap(), 100);
    let load = links.load(serve.address, &["--creates", "0.1"]);
    let (edge, _) = descendants(serve.process.pid()).into_iter().find(|(_, line)| line.contains("carom edge")).unwrap();
    point(&binary, "1");
    serve.process.signal(Signal::USR2);
    wait_for("the upgrade", || {
        running(edge).ends_with("1") && serve.process.log().matches("the edge is ready").count() == 2
    });
    links.check(serve.address);
    assert_eq!(load.finish()("connections_opened"), 16);
    serve.process.stop(Signal::KILL);
    wait_for("the edge to end with it", || !is_alive(edge));
}

#[test]
fn sigterm_fails_readiness_first_then_finishes_requests_and_flushes_clicks() {
    let mut stack = Stack::with(&[], &["--drain-delay", "1h"]);
    let links = Links::seed(stack.edge.address, &stack.admin_key, 100);
    let load = links.load(stack.edge.address, &[]);
    stack.edge.process.signal(Signal::TERM);
    wait_for("unreadiness", || Client::connect(stack.edge.admin).get("/readyz").status == 503);
    let clicks = links.check(stack.edge.address) + load.finish()("redirects");

    let (mut slow, body) = (stack.edge.connect(), json!({"long_url": "https://a.example/"}).to_string());
    slow.send(format!(
        "POST /api/v1/urls HTTP/1.1\r\nHost: h\r\n{}Expect: 100-continue\r\nContent-Length: {}\r\n\r\n",
        stack.api.headers,
        body.len()
    ))
    .read()
    .is(100);
    // A second signal cuts the delay short.
    stack.edge.process.signal(Signal::TERM);
    wait_for("the listener to close", || std::net::TcpStream::connect(stack.edge.address).is_err());
    assert_eq!(slow.send(body).read().is(201).header("connection"), Some("close"));
    assert!(stack.edge.process.wait().success());
    stack.wait_for_folds();
    assert_eq!(stack.clicks_stored(), clicks);
}
