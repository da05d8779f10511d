//! The two kinds of database, with the same durable settings on every server.

use crate::harness::{CAROM, Postgres, command, run};

const SETTINGS: [&str; 4] = ["shared_buffers=512MB", "max_wal_size=4GB", "jit=off", "random_page_cost=1.1"];

pub fn one_postgres() -> Postgres {
    let mut postgres = Postgres::create();
    postgres.restart(&SETTINGS);
    postgres
}

/// A coordinator and two workers, with the default number of shards.
pub fn citus() -> Postgres {
    let mut postgres = Postgres::citus();
    run(&mut command(CAROM, &["database", "distribute", "--database-url", &postgres.url()])).success();
    for worker in &mut postgres.workers {
        worker.restart(&SETTINGS);
    }
    postgres.restart(&SETTINGS);
    postgres
}
