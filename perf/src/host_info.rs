//! What one host has: its ports, and the facts of its running system.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::inventory::{self, Port, SYSFS};
use crate::nccl::Nccl;
use crate::verbs::Device;

/// Each host's name, with what it has or why that is unknown.
pub type HostInfos = Vec<(String, Result<HostInfo>)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Memlock {
    Unlimited,
    #[serde(untagged)]
    Bytes(u64),
}

/// One host's RDMA ports and the settings of its system, which its agent sends first. The kernel and the memlock limit
/// are unknown when it is read from a copy of sysfs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostInfo {
    /// The product name of the server.
    pub model: Option<String>,
    pub kernel: Option<String>,
    pub memlock: Option<Memlock>,
    pub ports: Vec<Port>,
    #[serde(default)]
    pub nccl: Nccl,
}

impl HostInfo {
    pub fn read(sysfs: &Path) -> Result<HostInfo> {
        let model = inventory::read(sysfs.join("class/dmi/id/product_name"));
        let ports = inventory::fabric_ports(sysfs)?;
        let mut info = HostInfo { model, kernel: None, memlock: None, ports, nccl: Nccl::read() };
        if sysfs == Path::new(SYSFS) {
            info.kernel = inventory::read("/proc/sys/kernel/osrelease");
            info.memlock = Some(inventory::memlock_limit().map_or(Memlock::Unlimited, Memlock::Bytes));
            for port in &mut info.ports {
                port.verbs_error = Device::open(&port.device).err().map(|error| error.to_string());
            }
        }
        Ok(info)
    }

    pub fn driver(&self, port: &Port) -> Option<String> {
        let version = port.driver_version.clone().or_else(|| Some(format!("of kernel {}", self.kernel.as_ref()?)));
        Some(format!("{} {}", port.driver.as_ref()?, version.unwrap_or_default()).trim_end().into())
    }
}

pub fn own_name() -> String {
    inventory::read("/proc/sys/kernel/hostname").unwrap_or_else(|| "localhost".into())
}
