//! A Postgres cluster of a test's own, on TCP.

use std::fs::File;
use std::io::Write;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use carom::supervisor::{Account, find_postgres};

use super::{Peer, Process, Signal, TempDir, address, command, run, scratch, system_program};

static PROGRAMS: LazyLock<PathBuf> = LazyLock::new(|| {
    find_postgres().into_iter().next().expect("Postgres 15 or later is not installed; run `make test`").0
});

/// A new cluster as a tar archive, which unpacks in a tenth of the time that `initdb` takes.
static NEW_CLUSTER: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let dir = scratch();
    Postgres::give(&File::open(dir.path()).unwrap());
    let options = ["-U", "carom", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync"];
    run(Postgres::program("initdb").args(options).arg(dir.path().join("cluster"))).success();
    let packed = command("tar", &["-c", "cluster"]).current_dir(dir.path()).output().unwrap();
    assert!(packed.status.success());
    packed.stdout
});

pub struct Postgres {
    pub process: Option<Process>,
    pub address: SocketAddr,
    pub dir: TempDir,
}

impl Postgres {
    pub fn start() -> Self {
        let mut postgres = Self::create();
        postgres.restart(&[]);
        postgres
    }

    /// A cluster that has not been started.
    pub fn create() -> Self {
        let postgres = Self { process: None, address: address(), dir: scratch() };
        Self::give(&File::open(postgres.dir.path()).unwrap());
        let mut tar = command("tar", &["-x"]).current_dir(postgres.dir.path()).stdin(Stdio::piped()).spawn().unwrap();
        tar.stdin.take().unwrap().write_all(&NEW_CLUSTER).unwrap();
        assert!(tar.wait().unwrap().success());
        postgres
    }

    /// A running replica of this one.
    pub fn standby(&self) -> Self {
        let mut standby = Self { process: None, address: address(), dir: scratch() };
        Self::give(&File::open(standby.dir.path()).unwrap());
        run(Self::program("pg_basebackup")
            .args(["-R", "--no-sync", "-c", "fast", "-d", &self.url(), "-D"])
            .arg(standby.cluster()))
        .success();
        standby.restart(&[]);
        standby
    }

    /// PgBouncer in front of this, as it is shipped, and its URL.
    pub fn pooler(&self) -> (Peer, String) {
        let at = address();
        let conf = include_str!("../../tuning/pgbouncer.ini")
            .replace("127.0.0.1", &at.ip().to_string())
            .replace("5432", &self.address.port().to_string())
            .replace("6432\n", &format!("{}\n", at.port()));
        let mut pgbouncer = Account::for_postgres(None).unwrap().command(&system_program("pgbouncer"));
        pgbouncer.arg("conf");
        let files = [("conf", conf.as_str()), ("userlist.txt", "\"carom\" \"secret\"\n")];
        (Peer::start(pgbouncer, &files, at), format!("postgres://carom:secret@{at}/postgres"))
    }

    pub fn give(file: &File) {
        Account::for_postgres(None).unwrap().give(file).unwrap();
    }

    pub fn program(name: &str) -> Command {
        Account::for_postgres(None).unwrap().command(&PROGRAMS.join(name))
    }

    pub fn cluster(&self) -> PathBuf {
        self.dir.path().join("cluster")
    }

    pub fn restart(&mut self, settings: &[&str]) {
        self.process = None;
        let _ = std::fs::remove_file(self.cluster().join("postmaster.pid"));
        let mut command = Self::program("postgres");
        command.arg("-D").arg(self.cluster()).args([
            "-k",
            "",
            "-h",
            &self.address.ip().to_string(),
            "-p",
            &self.address.port().to_string(),
        ]);
        command.args(
            ["shared_buffers=16MB", "dynamic_shared_memory_type=mmap"]
                .iter()
                .chain(settings)
                .flat_map(|setting| ["-c", setting]),
        );
        self.process
            .insert(Process::start(&mut command, self.dir.path().join("postgres.log")))
            .wait_for_log("ready to accept");
    }

    pub fn url(&self) -> String {
        format!("postgres://carom@{}/postgres", self.address)
    }

    pub fn sql(&self, sql: &str) -> String {
        run(Self::program("psql").args(["-XAtq", "-v", "ON_ERROR_STOP=1", &self.url(), "-c", sql])).success()
    }

    /// Runs statements as a writer would run a change, so that they enter the feed.
    pub fn change(&self, sql: &str) {
        let lock = i64::from_be_bytes(*b"caromrev");
        self.sql(&format!(
            "SELECT pg_advisory_xact_lock({lock}); {sql}; INSERT INTO feed_heads VALUES (nextval('revs'), 1)"
        ));
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // Unlike a kill, this lets it remove its System V segment.
        if let Some(process) = self.process.as_mut().filter(|process| super::is_alive(process.pid())) {
            process.signal(Signal::CONT);
            process.stop(Signal::QUIT);
        }
    }
}
