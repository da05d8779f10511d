//! librdkafka's mock cluster, which runs inside `kcat`. It creates a topic with 4 partitions when one is first named.

use std::net::SocketAddr;
use std::process::Stdio;

use super::{Process, TempDir, Value, command, run, scratch, wait_for};

pub struct Kafka {
    pub brokers: Vec<SocketAddr>,
    pub process: Process,
    _dir: TempDir,
}

impl Kafka {
    pub fn start(brokers: usize) -> Self {
        let dir = scratch();
        // The cluster lives as long as this producer waits for input. It ignores -b.
        let mock = format!("test.mock.num.brokers={brokers}");
        let mut kcat = command("kcat", &["-P", "-b", "127.0.0.1:1", "-t", "unused", "-X", &mock]);
        let process = Process::start(kcat.stdin(Stdio::piped()), dir.path().join("log"));

        let mut brokers = Vec::new();
        wait_for("the mock cluster to start", || {
            let log = process.log();
            let list = log.split_once("replaced with ").and_then(|(_, rest)| rest.split_once('\n'));
            brokers.extend(
                list.iter().flat_map(|(list, _)| list.split(',')).map(|broker| broker.parse::<SocketAddr>().unwrap()),
            );
            !brokers.is_empty()
        });
        Self { brokers, process, _dir: dir }
    }

    /// The brokers' addresses, with commas between them.
    pub fn bootstrap(&self) -> String {
        Vec::from_iter(self.brokers.iter().map(ToString::to_string)).join(",")
    }

    pub fn url(&self, topic: &str) -> String {
        format!("kafka://{}/{topic}", self.bootstrap())
    }

    /// The `partition`, `key` and `payload` of each message. The cluster keeps only the last 5 MB of a partition.
    pub fn messages(&self, topic: &str) -> Vec<Value> {
        let args = ["-C", "-b", &self.bootstrap(), "-t", topic, "-e", "-q", "-J", "-X", "fetch.wait.max.ms=10"];
        let output = run(command("kcat", &args).args(["-X", "check.crcs=true"]));
        output.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}
