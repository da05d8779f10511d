//! Settings: what they are, and how flags, the environment and a file combine to give them.

mod acme;
mod binary;
mod cores;
mod data_dir;
mod memory;
mod settings;
pub mod sources;
mod values;

pub use acme::AcmeSettings;
pub use binary::binary_path;
pub use cores::{Cores, pin_this_thread};
pub use data_dir::DataDir;
pub use memory::{memory_available_bytes, memory_cgroup, memory_limit_bytes};
pub use settings::{CommonSettings, EdgeSettings, TlsSettings, WriterSettings};
pub use values::{
    AdminListen, Endpoint, ExpiredGrace, Io, Listen, ListenAddress, ManagementHost, Secret, parse_duration,
};
