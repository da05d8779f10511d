//! The connections that all of a writer's pools share.
//!
//! A connection belongs to a pool only while it is in use. If Postgres allows only a few connections, all pools queue
//! for those few, and no pool is starved by another's idle connections.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout_at};

use super::database_url::ServerRole;
use super::dial::{Dialer, Session};
use super::error::{DialError, StoreError};
use crate::config::Secret;

/// A connection that has not been used for this long is closed.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);
/// How often idle connections are checked, and how long to wait before retrying a server that has no free connection.
const MAINTENANCE_INTERVAL: Duration = Duration::from_millis(500);
/// A writer tries to open this many connections, however few the server allows.
const CONNECTIONS_MIN: usize = 2;

#[derive(Clone)]
pub struct Connector(Arc<Shared>);

struct Shared {
    dialer: Dialer,
    runtime: Handle,
    state: Mutex<State>,
}

struct State {
    /// Each with the time it was released. The newest is last and is reused first, so that the others can time out.
    idle: Vec<(Session, Instant)>,
    /// Served in order of arrival. The pools' sizes bound its length.
    waiters: VecDeque<oneshot::Sender<Result<Session, DialError>>>,
    dials_in_flight: usize,
    connections_max: usize,
    /// Set while the server refuses new connections because it has too many.
    server_full: Option<(DialError, Instant)>,
}

impl Connector {
    /// A connector to the primary.
    pub fn new(url: &Secret) -> anyhow::Result<Self> {
        Self::to(url, ServerRole::Primary)
    }

    pub fn to(url: &Secret, role: ServerRole) -> anyhow::Result<Self> {
        let state = State {
            idle: Vec::new(),
            waiters: VecDeque::new(),
            dials_in_flight: 0,
            connections_max: CONNECTIONS_MIN,
            server_full: None,
        };
        let shared = Arc::new(Shared {
            dialer: Dialer::new(url.reveal(), role)?,
            runtime: Handle::current(),
            state: state.into(),
        });
        tokio::spawn(maintain(Arc::downgrade(&shared)));
        Ok(Self(shared))
    }

    /// The database's hosts and ports, for messages. It has no password.
    pub fn location(&self) -> String {
        self.0.dialer.location()
    }

    /// Takes an idle connection, or else waits for the first that is released or newly opened.
    pub async fn take(&self, deadline: Instant) -> Result<Session, StoreError> {
        let mut granted = {
            let mut state = self.state();
            while let Some((session, _)) = state.idle.pop() {
                if !session.client.is_closed() {
                    return Ok(session);
                }
            }
            let (waiter, granted) = oneshot::channel();
            state.waiters.push_back(waiter);
            self.dial_for_waiters(&mut state);
            granted
        };

        let result = match timeout_at(deadline, &mut granted).await {
            Ok(result) => result,
            Err(_) => {
                if let Some((error, _)) = &self.state().server_full {
                    return Err(error.clone().into());
                }
                if self.0.dialer.has_connected() {
                    return Err(StoreError::TimedOut);
                }
                // The writer is still starting, so no request is waiting. Give every host its full timeout.
                granted.await
            }
        };
        Ok(result.expect("a waiter is only dropped once it has given up")?)
    }

    /// Takes back a connection that is known to be idle.
    pub fn release(&self, session: Session) {
        if session.client.is_closed() {
            return self.discard(session);
        }
        self.state().offer(session);
    }

    /// Closes a connection that may have a statement or a transaction in progress.
    pub fn discard(&self, session: Session) {
        drop(session);
        self.dial_for_waiters(&mut self.state());
    }

    /// Closes every idle connection, without waiting for the server.
    pub fn close_idle(&self) {
        self.state().idle.clear();
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().expect("no thread panics while it holds the lock")
    }

    /// Starts opening a connection for each waiter, as far as the limits allow. Each attempt runs in its own task, so
    /// the connection is kept even if its waiter times out.
    fn dial_for_waiters(&self, state: &mut State) {
        state.waiters.retain(|waiter| !waiter.is_closed());
        let dials_max = match &state.server_full {
            Some((_, refused_at)) if refused_at.elapsed() < MAINTENANCE_INTERVAL => 0,
            Some(_) => state.waiters.len().min(1),
            None => state.waiters.len(),
        };

        while state.dials_in_flight < dials_max
            && self.0.dialer.open_sessions() + state.dials_in_flight < state.connections_max
        {
            state.dials_in_flight += 1;
            self.0.runtime.spawn(self.clone().dial());
        }
    }

    async fn dial(self) {
        let result = self.0.dialer.dial().await;
        let mut state = self.state();
        state.dials_in_flight -= 1;

        match result {
            Ok(session) => {
                state.server_full = None;
                // The other third is left for psql, a backup, or the writer that is starting to replace this one.
                state.connections_max = (session.connections_allowed * 2 / 3).max(CONNECTIONS_MIN);
                state.offer(session);
            }
            // Do not fail the waiters: this writer may release a connection, or another client may close one.
            Err(error) if error.is_server_full() => {
                if state.server_full.is_none() {
                    let open = self.0.dialer.open_sessions();
                    tracing::warn!(
                        "Postgres refuses more connections, so this writer shares the {open} that it has: {error}"
                    );
                }
                state.server_full = Some((error, Instant::now()));
            }
            Err(error) => {
                state.server_full = None;
                state.waiters.retain(|waiter| !waiter.is_closed());
                if let Some(waiter) = state.waiters.pop_front() {
                    let _ = waiter.send(Err(error));
                }
            }
        }
        self.dial_for_waiters(&mut state);
    }
}

impl State {
    /// Gives the session to the first waiter that has not timed out, or else adds it to the idle list.
    fn offer(&mut self, mut session: Session) {
        while let Some(waiter) = self.waiters.pop_front() {
            match waiter.send(Ok(session)) {
                Err(Ok(unwanted)) => session = unwanted,
                _ => return,
            }
        }
        self.idle.push((session, Instant::now()));
    }
}

/// Closes connections that have been idle too long, and retries a server that had no free connection.
async fn maintain(shared: Weak<Shared>) {
    loop {
        sleep(MAINTENANCE_INTERVAL).await;
        let Some(connector) = shared.upgrade().map(Connector) else { return };
        let mut state = connector.state();

        let expired = state.idle.partition_point(|(_, since)| since.elapsed() > IDLE_TIMEOUT);
        for (session, _) in state.idle.drain(..expired) {
            session.close();
        }
        connector.dial_for_waiters(&mut state);
    }
}

impl Drop for State {
    fn drop(&mut self) {
        for (session, _) in self.idle.drain(..) {
            session.close();
        }
    }
}
