//! ClickHouse: Debian's old server, and the current engine in `chdb`.

use std::net::SocketAddr;

use super::{CAROM, Peer, address, command, run, system_binary};

const USERS: &str = "<yandex>
    <profiles><default><background_pool_size>2</background_pool_size></default></profiles>
    <quotas><default/></quotas>
    <users>
        <default><password/><networks><ip>127.0.0.0/8</ip></networks><profile>default</profile><quota>default</quota></default>
        <carom><password>p@ss/word</password><networks><ip>127.0.0.0/8</ip></networks><profile>default</profile><quota>default</quota></carom>
    </users>
</yandex>";

pub struct Clickhouse {
    pub address: SocketAddr,
    _peer: Peer,
}

impl Clickhouse {
    /// The password of the user `carom`. The user `default` has none.
    pub const PASSWORD: &str = "p@ss/word";

    /// With the table `default.carom_events`, made from the shipped definition.
    pub fn start() -> Self {
        let address = address();
        let config = format!(
            "<yandex>
                <logger><level>warning</level><console>1</console></logger>
                <listen_host>{}</listen_host><http_port>{}</http_port>
                <path>./</path><users_config>users.xml</users_config>
                <mark_cache_size>67108864</mark_cache_size><timezone>America/Los_Angeles</timezone>
            </yandex>",
            address.ip(),
            address.port()
        );
        let server = command(system_binary("clickhouse-server"), &["--config-file=config.xml"]);
        Self::with_table(Peer::start(server, &[("config.xml", &config), ("users.xml", USERS)], address), address)
    }

    /// The same table in the current engine, which has no users.
    pub fn start_chdb() -> Self {
        let environment = run(&mut command(concat!(env!("CARGO_MANIFEST_DIR"), "/tools/python-env"), &[])).success();
        let address = address();
        let args = ["server.py", &address.ip().to_string(), &address.port().to_string()];
        let python = command(format!("{environment}/bin/python"), &args);
        Self::with_table(Peer::start(python, &[("server.py", include_str!("chdb_server.py"))], address), address)
    }

    fn with_table(peer: Peer, address: SocketAddr) -> Self {
        let server = Self { address, _peer: peer };
        server.sql(&run(&mut command(CAROM, &["sinks", "clickhouse-table"])).success());
        server
    }

    pub fn url(&self) -> String {
        format!("http://{}/default.carom_events", self.address)
    }

    /// The result, with tabs between its columns.
    #[track_caller]
    pub fn sql(&self, query: &str) -> String {
        let url = format!("http://{}/", self.address);
        run(&mut command("curl", &["-sS", "--noproxy", "*", "--fail-with-body", "--data-binary", query, &url]))
            .success()
    }
}
