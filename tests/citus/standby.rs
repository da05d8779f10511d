//! A standby of the coordinator does not hold the links, so its position says nothing about them.

use crate::harness::*;

#[test]
#[ignore = "needs Citus"]
fn a_standby_of_the_coordinator_gets_no_reads() {
    let coordinator = Postgres::distributed();
    let key = run(&mut command(CAROM, &["keys", "create", "--role", "admin", "--database-url", &coordinator.url()]));
    let standby = coordinator.standby();
    let mut writer = Writer::start(&coordinator.url(), &["--replica-url", &standby.url()]);
    writer.process.wait_for_log("cannot use the replica: the database uses Citus");

    let api = Api::new(writer.address, &key.success());
    let path = api.shorten("https://shop.example/a");
    assert_eq!(api.codes(""), [&path[1..]]);
    assert_eq!((writer.reads_on_primary("list"), writer.reads_on_replicas("list")), (1.0, 0.0));
}
