//! One run over TLS, and the check that its handshakes were the ones asked for.

use crate::harness::json;
use crate::load::Run;
use crate::machine::Machine;
use crate::servers::Target;

pub const X25519: &str = "X25519";
pub const MLKEM: &str = "X25519MLKEM768";
pub const FULL: Load = Load { handshakes: Handshakes::Full, group: X25519 };

#[derive(Clone, Copy)]
pub enum Handshakes {
    /// A new connection for each click.
    Full,
    /// The same, each with the session of an earlier one.
    Resumed,
    /// Only before the run.
    KeptAlive,
}

#[derive(Clone, Copy)]
pub struct Load {
    pub handshakes: Handshakes,
    /// The only key exchange that the client offers.
    pub group: &'static str,
}

impl Load {
    /// A spinning thread takes half of the server's core. That makes every server the limit, so that none is charged
    /// for waking up more often than another.
    pub fn run(self, machine: &Machine, target: &Target) -> Run {
        self.run_with_spinners(1, machine, target)
    }

    pub fn run_with_spinners(self, spinners: usize, machine: &Machine, target: &Target) -> Run {
        let (connections, more_args): (u64, &[&str]) = match self.handshakes {
            Handshakes::Full => (32, &["--reconnect", "1"]),
            Handshakes::Resumed => (32, &["--reconnect", "1", "--resume"]),
            Handshakes::KeptAlive => (256, &[]),
        };
        let args = ["--spin", "--key-exchange", self.group, "--connections", &connections.to_string()];
        let args = [&args, more_args].concat();
        let (run, _) = machine.with_spinners(spinners, || machine.load_by_cpu(target, machine.seconds, &args));

        let clicks = run.report["redirects"].as_u64().unwrap();
        let (full, resumed) = match self.handshakes {
            Handshakes::Full => (clicks, 0),
            Handshakes::Resumed => (connections, clicks - connections),
            Handshakes::KeptAlive => (connections, 0),
        };
        let expected = json!({
            "full": full,
            "resumed": resumed,
            "retried": 0,
            "versions": ["TLSv1.3"],
            "key_exchanges": [self.group],
            "ciphers": ["TLS_AES_128_GCM_SHA256"],
        });
        assert_eq!(run.report["tls"], expected, "the handshakes with {}", target.name);
        run
    }
}
