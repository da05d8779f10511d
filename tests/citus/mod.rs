//! Carom on a Citus cluster. `make test-citus` runs these tests, and `make test` leaves them out.

mod backups;
mod checks;
mod distributing;
mod faults;
mod standby;
