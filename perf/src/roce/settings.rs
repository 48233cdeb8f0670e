//! What a RoCE port is set to. Whatever its driver does not expose is `None`.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use serde::Serialize;

use super::dcb::Dcb;
use crate::inventory::{GidEntry, Port, entries, link_name, number, read};

/// What the kernel sets aside for headers when it derives the RoCE MTU from the interface's.
pub const HEADER_ROOM: u32 = 96;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Trust {
    Dscp,
    /// The priority in the VLAN tag.
    Pcp,
}

#[derive(Clone, Debug, Serialize)]
pub struct Settings {
    pub device: String,
    pub port: u8,
    pub state: String,
    /// The physical interface, which holds the QoS settings also for a VLAN or bond above it.
    pub netdev: Option<String>,
    pub netdev_mtu: Option<u32>,
    pub mtu: Option<u32>,
    pub gids: Vec<GidEntry>,
    pub trust: Option<Trust>,
    pub dscp_to_priority: BTreeMap<u8, u8>,
    /// These three list the priorities that have it on.
    pub pfc: Option<Vec<u8>>,
    pub roce_np: Option<Vec<u8>>,
    pub roce_rp: Option<Vec<u8>>,
    pub cnp_dscp: Option<u8>,
    /// The class that NVIDIA's driver gives every queue pair, whatever the application asks for.
    pub forced_class: Option<u8>,
    /// The class of rdma_cm connections that ask for none.
    pub rdma_cm_class: Option<u8>,
    #[serde(skip)]
    pub dcb_error: Option<String>,
    #[serde(skip)]
    pub tagged: bool,
}

impl Settings {
    pub fn read(sysfs: &Path, port: &Port, dcb: &dyn Fn(&str) -> io::Result<Dcb>) -> Settings {
        let adapter = port.device_folder(sysfs);
        let net = |name: &str| sysfs.join("class/net").join(name);
        // The first GID belongs to the port's own interface, or to the bond that this is part of.
        let base = port.gids.first().and_then(|gid| gid.netdev.clone()).or_else(|| read(adapter.join("parent")));
        let mut own = entries(adapter.join("device/net"));
        own.retain(|name| {
            number::<u8>(net(name).join("dev_port")).is_none_or(|index| u16::from(index) + 1 == u16::from(port.port))
        });
        let netdev = own.iter().find(|&name| Some(name) == base.as_ref()).or(own.first()).or(base.as_ref()).cloned();
        let file = |name: &str| netdev.as_ref().and_then(|netdev| read(net(netdev).join(name)));

        let answer = netdev.as_deref().map_or_else(|| Err(io::Error::other("the port has no interface")), dcb);
        // mlx5 trusts DSCP exactly while its application table has DSCP entries. Other drivers do not say.
        let trust = match &answer {
            Ok(dcb) if !dcb.dscp.is_empty() => Some(Trust::Dscp),
            Ok(_) if port.driver.as_deref() == Some("mlx5_core") => Some(Trust::Pcp),
            _ => None,
        };
        let ecn = |point: &str| {
            let flags = (0..8).map(|priority| file(&format!("ecn/{point}/enable/{priority}"))?.parse::<u8>().ok());
            Some((0..).zip(flags.collect::<Option<Vec<_>>>()?).filter(|flag| flag.1 != 0).map(|flag| flag.0).collect())
        };
        // The kernel's own mlx5 has no ecn folder, and shows root this one parameter in debugfs.
        let debugfs = || {
            read(sysfs.join(format!("kernel/debug/mlx5/{}/cc_params/np_cnp_dscp", link_name(adapter.join("device"))?)))
        };
        let forced = read(adapter.join(format!("tc/{}/traffic_class", port.port)));
        let netdev_mtu = file("mtu").and_then(|mtu| mtu.parse().ok());
        let is_vlan =
            |name: &String| read(net(name).join("uevent")).is_some_and(|event| event.contains("DEVTYPE=vlan"));
        let Dcb { pfc, dscp } = answer.as_ref().cloned().unwrap_or_default();
        Settings {
            device: port.device.clone(),
            port: port.port,
            state: port.state.clone(),
            netdev_mtu,
            mtu: netdev_mtu
                .and_then(|mtu| [4096, 2048, 1024, 512, 256].into_iter().find(|size| size + HEADER_ROOM <= mtu)),
            gids: port.gids.clone(),
            trust,
            dscp_to_priority: dscp,
            pfc,
            roce_np: ecn("roce_np"),
            roce_rp: ecn("roce_rp"),
            cnp_dscp: file("ecn/roce_np/cnp_dscp").or_else(debugfs).and_then(|dscp| dscp.parse().ok()),
            forced_class: forced.and_then(|rules| rules.lines().next()?.strip_prefix("Global tclass=")?.parse().ok()),
            rdma_cm_class: number(
                sysfs.join(format!("kernel/config/rdma_cm/{}/ports/{}/default_roce_tos", port.device, port.port)),
            ),
            dcb_error: answer.err().map(|error| error.to_string()),
            tagged: port.gids.iter().filter_map(|gid| gid.netdev.as_ref()).any(is_vlan),
            netdev,
        }
    }

    pub fn name(&self) -> String {
        format!("{}:{}", self.device, self.port)
    }
}
