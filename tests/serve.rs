//! `carom serve` looks after its own processes and its own Postgres.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;

use crate::harness::*;

fn child(serve: &Serve, naming: &str) -> Option<u32> {
    descendants(serve.process.pid()).into_iter().find(|(_, line)| line.contains(naming)).map(|(pid, _)| pid)
}

fn mode(path: impl AsRef<std::path::Path>) -> u32 {
    path.as_ref().metadata().unwrap().mode() & 0o777
}

#[test]
fn the_printed_command_works_when_pasted() {
    let dir = scratch();
    // Longer than a socket's path may be, and in need of quoting.
    let data_dir = dir.path().join("it's a ".to_owned() + &"long ".repeat(30)).join("data");
    let serve = Serve::start_with(command(CAROM, &[]), data_dir, dir, &[]);
    let log = serve.process.log();
    assert!(log.contains(&format!("listening on http://{}", serve.address)));
    let pasted = log.lines().find(|line| line.contains(" shorten ")).unwrap();
    let short_url = run(command("sh", &["-c", pasted]).current_dir("/")).success();
    let path = short_url.strip_prefix(&format!("http://{}", serve.address)).unwrap();
    serve.get(path).leads_to("https://example.com/a-long-address");
    serve.api().expect_clicks(path, 1);
    let stats = run(command(CAROM, &["stats", &short_url, "--data-dir"]).arg(&serve.data_dir)).success();
    assert!(stats.lines().any(|line| line.split_whitespace().eq(["clicks", "1"])), "{stats}");
}

#[test]
fn postgres_and_the_keys_are_private() {
    let dir = scratch();
    let serve = Serve::start_with(command(CAROM, &[]), dir.path().into(), dir, &[]);
    assert_eq!(mode(&serve.data_dir), 0o755);
    for (name, expected) in
        [("admin.key", 0o600), ("edge.key", 0o600), ("run", 0o700), ("postgres", 0o700), ("table", 0o700)]
    {
        assert_eq!(mode(serve.data_dir.join(name)), expected, "{name}");
    }
    // The sixth line is the TCP address that it listens on.
    assert_eq!(
        std::fs::read_to_string(serve.data_dir.join("postgres/postmaster.pid")).unwrap().lines().nth(5),
        Some("")
    );
    let public =
        descendants(serve.process.pid()).into_iter().map(|(_, line)| line).collect::<String>() + &serve.process.log();
    assert!(!public.contains("carom_"), "{public}");
}

#[test]
fn a_second_server_is_refused_the_directory_and_the_port() {
    let serve = Serve::start(&[]);
    let other = scratch();
    let second = |listen: String, dir| {
        run(command(CAROM, &["serve", "--admin-listen", "none", "--listen", &listen, "--data-dir"]).arg(dir))
    };
    second(address().to_string(), serve.data_dir.as_path()).fails(1, "already using");
    second(serve.address.to_string(), other.path()).fails(1, "address in use; choose another with --listen");
    serve.get(&serve.api().shorten("https://shop.example/a")).is(302);
}

#[test]
fn no_process_outlives_it() {
    let mut serve = Serve::start(&[]);
    let path = serve.api().shorten("https://shop.example/a");
    for signal in [Signal::TERM, Signal::INT, Signal::KILL] {
        serve.get(&path).is(302);
        let family = descendants(serve.process.pid());
        assert!(family.len() > 3, "{family:?}");
        assert_eq!(serve.process.stop(signal).success(), signal != Signal::KILL);
        wait_for("its processes to end", || family.iter().all(|&(pid, _)| !is_alive(pid)));
        serve.restart();
        if signal == Signal::INT {
            serve.api().expect_clicks(&path, 2);
        }
    }
}

#[test]
fn a_part_that_dies_is_restarted() {
    let serve = Serve::start(&[]);
    for part in ["carom edge", "carom writer", "postgres -D"] {
        let pid = child(&serve, part).unwrap();
        run(&mut command("sh", &["-c", &format!("kill -9 {pid}")])).success();
        wait_for(part, || child(&serve, part).is_some_and(|now| now != pid));
        wait_for("the edge", || serve.process.log().matches("the edge is ready").count() == 2);
        wait_for("creates to work", || {
            serve.api().post("urls", json!({"long_url": "https://shop.example/a"})).status == 201
        });
    }
}

#[test]
fn it_can_use_an_outside_database_and_starts_without_it() {
    let mut postgres = Postgres::start();
    let mut serve = Serve::start(&["--database-url", &postgres.url()]);
    let path = serve.api().shorten("https://shop.example/a");
    serve.get(&path).is(302);
    assert!(!serve.data_dir.join("postgres").exists() && postgres.sql("SELECT count(*) FROM links") == "1");
    postgres.process = None;
    serve.launch_again();
    serve.process.wait_for_log("loop 0 uses");
    serve.get(&path).is(302);
    postgres.restart(&[]);
    serve.process.wait_for_log("Carom is listening");
    serve.api().shorten("https://shop.example/b");
}

#[test]
#[ignore = "needs root"]
fn as_root_it_works_below_a_directory_that_only_root_may_enter() {
    let dir = scratch();
    std::fs::set_permissions(dir.path(), PermissionsExt::from_mode(0o700)).unwrap();
    let mut in_private = command(CAROM, &[]);
    in_private.current_dir(dir.path());
    let serve = Serve::start_with(in_private, dir.path().join("data"), dir, &[]);
    serve.get(&serve.api().shorten("https://shop.example/a")).is(302);
    assert_ne!(std::fs::metadata(format!("/proc/{}", child(&serve, "postgres -D").unwrap())).unwrap().uid(), 0);
    assert_eq!(mode(serve.data_dir.parent().unwrap()), 0o700);
}

#[test]
#[ignore = "needs root, to become another user"]
fn it_works_as_an_ordinary_user_with_8_mib_of_locked_memory() {
    let dir = scratch();
    let program = dir.path().join("carom");
    run(command("cp", &[CAROM]).arg(&program)).success();
    let mut as_user = command("prlimit", &["--memlock=8388608"]);
    let nobody = nix::unistd::User::from_name("nobody").unwrap().unwrap();
    std::os::unix::fs::chown(dir.path(), Some(nobody.uid.as_raw()), None).unwrap();
    as_user.arg(program).uid(nobody.uid.as_raw()).gid(nobody.gid.as_raw()).current_dir("/");
    let serve = Serve::start_with(as_user, dir.path().join("data"), dir, &[]);
    serve.get(&serve.api().shorten("https://shop.example/a")).is(302);
    assert!(!serve.process.log().contains("locked memory"));
}
