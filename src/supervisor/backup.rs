//! A backup: one tar archive with a dump of the database and the data directory's keys.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, bail, ensure};

use super::binaries::find_postgres;
use super::child::SharedDir;
use super::postgres::{self, Cluster};
use crate::config::{DataDir, Secret};
use crate::writer::store::without_password;

const DUMP_NAME: &str = "database.dump";
/// How `pg_dump --format=custom` begins.
const DUMP_MAGIC: &[u8; 5] = b"PGDMP";
const KEY_BYTES_MAX: u64 = 1024;

fn key_files(data_dir: &DataDir) -> [(&'static str, PathBuf); 2] {
    [("admin.key", data_dir.admin_key()), ("edge.key", data_dir.edge_key())]
}

/// Writes a backup to `path`, which is replaced only once the new one is whole and on the disk. Without a
/// `database_url`, it is of the private Postgres of the `serve` that runs in `data_dir`.
pub fn write(path: &Path, data_dir: &DataDir, database_url: Option<&Secret>) -> anyhow::Result<()> {
    ensure!(
        path.metadata().map_or(true, |found| found.is_file()),
        "{} is not a file; name the file to write, such as carom.backup",
        path.display()
    );
    let (mut pg_dump, _run_dir) = match database_url {
        Some(url) => (dump_from_url(url)?, None),
        None => dump_from_cluster(data_dir).map(|(command, run_dir)| (command, Some(run_dir)))?,
    };
    let dir = std::path::absolute(path)?.parent().context("name the file to write")?.to_owned();
    let cannot_write = || format!("cannot write {}", path.display());
    // Only its owner can read a temporary file, which is right for keys.
    let temporary = tempfile::Builder::new().prefix(".carom-backup").tempfile_in(&dir).with_context(cannot_write)?;
    let mut archive = tar::Builder::new(temporary);

    for (name, file) in key_files(data_dir).into_iter().filter(|(_, file)| file.exists()) {
        let key = std::fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
        archive.append_data(&mut header(key.len()), name, &key[..]).with_context(cannot_write)?;
    }

    // With old ticket secrets, whoever got the backup could decrypt TLS 1.2 sessions that they had recorded.
    pg_dump.arg("--exclude-table-data=ticket_secrets");
    // These rows are keyed hashes of visitors' addresses, and the key is in the backup.
    pg_dump.arg("--exclude-table-data=rate_buckets");
    pg_dump.args(["--format=custom", "--no-password"]).stdin(Stdio::null()).stdout(Stdio::piped());
    let mut dumping = pg_dump.spawn().context("cannot run pg_dump")?;
    let (mut dump, mut dump_header) = (dumping.stdout.take().expect("it is piped"), header(0));
    let copied = archive
        .append_writer(&mut dump_header, DUMP_NAME)
        .and_then(|mut entry| io::copy(&mut dump, &mut entry).and_then(|_| entry.finish()));
    drop(dump);
    let status = dumping.wait()?;
    copied.with_context(cannot_write)?;
    ensure!(status.success(), "pg_dump failed, so {} was not written", path.display());

    let finish = || {
        let temporary = archive.into_inner()?;
        temporary.as_file().sync_all()?;
        temporary.persist(path)?;
        File::open(&dir)?.sync_all()
    };
    finish().with_context(cannot_write)
}

fn header(bytes: usize) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_size(bytes as u64);
    header.set_mode(0o600);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(jiff::Timestamp::now().as_second() as u64);
    header
}

/// The directory must stay open while the command runs.
fn dump_from_cluster(data_dir: &DataDir) -> anyhow::Result<(Command, SharedDir)> {
    let dir = data_dir.path().display();
    match data_dir.cluster().metadata().map(|cluster| cluster.uid()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            bail!("there is no private Postgres in {dir}; give the --data-dir of `carom serve`, or --database-url")
        }
        found => {
            found.with_context(|| format!("cannot read {dir}; run this as root, or as the user of `carom serve`"))?
        }
    };
    let run_dir = SharedDir::open(&data_dir.run())?;
    ensure!(
        std::os::unix::net::UnixStream::connect(run_dir.path().join(".s.PGSQL.5432")).is_ok(),
        "the Postgres in {dir} is not running; start `carom serve`, and take the backup while it runs"
    );

    rustix::io::fcntl_setfd(&run_dir.0, rustix::io::FdFlags::empty())?;
    let mut command = Cluster::find(data_dir, &run_dir)?.command_for("pg_dump");
    command.args(["--username", postgres::USER, "--dbname", "postgres", "--host"]).arg(run_dir.path());
    Ok((command, run_dir))
}

fn dump_from_url(url: &Secret) -> anyhow::Result<Command> {
    // A newer pg_dump reads an older server, and not the other way round.
    let newest = find_postgres().into_iter().max_by_key(|&(_, version)| version);
    let mut command = Command::new(newest.map_or("pg_dump".into(), |(dir, _)| dir.join("pg_dump")));
    let (url, password) = without_password(url.reveal())?;
    command.arg("--dbname").arg(url).envs(password.map(|password| ("PGPASSWORD", password)));
    Ok(command)
}

/// A backup that is about to be restored.
pub struct Backup {
    pub path: PathBuf,
    /// Positioned at the start of the dump.
    pub dump: File,
    keys: Vec<(String, String)>,
}

impl Backup {
    /// Opens what `carom backup` or `pg_dump --format=custom` wrote.
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let mut file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        let (mut magic, mut keys) = ([0; DUMP_MAGIC.len()], Vec::new());
        let start = match file.read_exact(&mut magic) {
            Ok(()) if magic == *DUMP_MAGIC => 0,
            _ => find_dump(&file, &mut keys).ok().flatten().with_context(|| {
                format!("{} is not a whole file from `carom backup` or `pg_dump --format=custom`", path.display())
            })?,
        };
        file.seek(io::SeekFrom::Start(start))?;
        Ok(Self { path: path.into(), dump: file, keys })
    }

    /// Writes the keys that the data directory lacks. One that it has may be newer than the backup.
    pub fn restore_keys(&self, data_dir: &DataDir) -> anyhow::Result<()> {
        for (name, file) in key_files(data_dir).into_iter().filter(|(_, file)| !file.exists()) {
            if let Some((_, key)) = self.keys.iter().find(|(found, _)| found == name) {
                data_dir.write_private(&file, key.trim())?;
            }
        }
        Ok(())
    }
}

/// Where the dump begins, if all of it is there. The keys come before it.
fn find_dump(mut file: &File, keys: &mut Vec<(String, String)>) -> io::Result<Option<u64>> {
    file.rewind()?;
    let file_bytes = file.metadata()?.len();
    for entry in tar::Archive::new(file).entries()?.take(3) {
        let entry = entry?;
        let name = entry.path()?.to_string_lossy().into_owned();
        if name == DUMP_NAME {
            let start = entry.raw_file_position();
            return Ok((entry.size() > 0 && start + entry.size() <= file_bytes).then_some(start));
        }
        keys.push((name, io::read_to_string(entry.take(KEY_BYTES_MAX))?));
    }
    Ok(None)
}
