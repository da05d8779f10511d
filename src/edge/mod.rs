//! The edge: it answers redirects from its own table, and holds no database credentials.
//!
//! - `serving` runs on each core and never blocks.
//! - `replication`, `fetch`, `certificates`, `clicks`, `events`, `proxy` and `admin` do everything that waits.
//!   `control` starts and stops them.
//! - `shared` is the only place where those two sides meet.
//! - `handover` passes the sockets to a new binary in an upgrade.

mod admin;
mod blocking;
mod certificates;
mod clicks;
mod config;
mod control;
mod events;
pub mod fetch;
mod handover;
mod identity;
mod listen;
mod memory;
mod proxy;
mod replication;
pub mod serving;
mod shared;
mod threads;
mod writers;

use std::sync::Arc;

use crate::config::{Cores, pin_this_thread};
use crate::table::{Table, TableInspector};
use crate::tls::CertificateFiles;
pub use config::Config;
use control::{Control, Signals};
use handover::InheritedFds;
pub use identity::edge_id;
pub use listen::probe_address;
use serving::{Limits, Sockets};
pub use shared::fetch::{Answer, Source};
pub use shared::{ConnectionToken, Shared};
pub use writers::KeySource;

/// Runs an edge until SIGTERM or SIGINT. The calling thread becomes its control thread.
pub fn run(config: Config) -> anyhow::Result<()> {
    if handover::is_check() {
        return run_upgrade_check(&config);
    }

    // SAFETY: a process runs one edge. Nothing before this keeps a descriptor open, or touches an inherited one.
    #[allow(unsafe_code)]
    let mut inherited = unsafe { InheritedFds::receive() }?;
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_all().max_blocking_threads(8).on_thread_start(threads::block_control_signals).build();
    let result = match &runtime {
        Ok(runtime) => runtime.block_on(serve(&config, &mut inherited)),
        Err(error) => Err(anyhow::anyhow!("cannot start the control thread: {error}")),
    };
    match (result, inherited) {
        (Err(error), Some(inherited)) => Err(inherited.roll_back(error)),
        (result, _) => result,
    }
}

/// Checks as much of a start as can be checked while another edge is running.
fn run_upgrade_check(config: &Config) -> anyhow::Result<()> {
    let cores = Cores::choose(config.settings.cores.as_ref())?;
    pin_this_thread(cores.numbers())?;
    Limits::new(&config.settings, &config.tls, cores.numbers().len())?;
    serving::check_driver(config.settings.io)?;
    config.key.read()?;
    CertificateFiles::load(&config.tls)?;
    TableInspector::open(&config.data_dir.table())?;
    println!("{}", handover::CHECK_PASSED);
    Ok(())
}

/// Claims `inherited` only when nothing but the loops is left to start, so that an earlier failure can still roll back.
async fn serve(config: &Config, inherited: &mut Option<InheritedFds>) -> anyhow::Result<()> {
    let signals = Signals::listen()?;
    threads::unblock_control_signals();
    let Config { settings, tls, data_dir, .. } = config;
    let cores = Cores::choose(settings.cores.as_ref())?;
    pin_this_thread(cores.numbers())?;
    let limits = Limits::new(settings, tls, cores.numbers().len())?;
    let certificate_files = CertificateFiles::load(tls)?;
    let bind = |addresses, option| listen::bind_all(addresses, option, cores.numbers().len());
    let (own, admin) = match inherited {
        Some(inherited) => (None, inherited.admin()?),
        None => {
            let lock = data_dir.lock("edge")?;
            let sockets = Sockets { listeners: bind(&settings.listen, "--listen")?, ..Default::default() };
            (Some((lock, sockets)), settings.admin_listen.0.map(listen::bind_admin).transpose()?)
        }
    };
    // An upgrade keeps the listeners that it is given, and can add the first ones with TLS.
    let is_given_tls = inherited.as_ref().is_some_and(InheritedFds::has_tls_listeners);
    let new_tls_listeners = if is_given_tls { Vec::new() } else { bind(&tls.tls_listen, "--tls-listen")? };

    crate::table::survive_disk_faults()?;
    let opened = Table::open(&data_dir.table())?;
    let (shared, proxy_queue) = Shared::new(
        opened.table.clone(),
        opened.manifest.get(),
        &opened.domains,
        config.common.clone(),
        cores.numbers().len(),
        limits.parked_max,
    )?;
    let shared = Arc::new(shared);
    fetch::start_local_fetchers(&shared, &cores)?;
    memory::start(&shared, data_dir.table())?;
    let control =
        Control::start(config, &cores, shared.clone(), opened, certificate_files, proxy_queue, admin.as_ref())?;

    let (lock, mut sockets) = own
        .or_else(|| inherited.take().map(InheritedFds::claim))
        .expect("it has its own sockets or has been passed some");
    sockets.tls_listeners.extend(new_tls_listeners);
    let has_tls = !sockets.tls_listeners.is_empty();
    let loops = serving::start(&shared, &cores, settings.io, limits, sockets)?;
    match control.run(config, signals, loops, has_tls).await? {
        None => Ok(()),
        Some(sockets) => Err(handover::hand_over(&config.binary, lock, admin, sockets)),
    }
}
