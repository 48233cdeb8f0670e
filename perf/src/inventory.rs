//! A host's adapters, as sysfs shows them.

use std::fmt::{self, Display};
use std::fs::{self, File};
use std::io::Read;
use std::net::{IpAddr, Ipv6Addr};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use mad_io::umad::is_nvlink_bridge;
use mad_wire::{Gid, Lid, LinkSpeed, LinkWidth, PKey};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

pub const SYSFS: &str = "/sys";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LinkLayer {
    #[default]
    InfiniBand,
    Ethernet,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GidEntry {
    pub index: u8,
    pub gid: Gid,
    /// 1 or 2. InfiniBand has none.
    pub roce_version: Option<u8>,
    pub netdev: Option<String>,
}

impl GidEntry {
    /// On RoCE a GID is an IP address.
    pub fn address(&self) -> IpAddr {
        Ipv6Addr::from_bits(self.gid.0).to_canonical()
    }

    pub fn is_link_local(&self) -> bool {
        self.gid.prefix() == Gid::DEFAULT_PREFIX
    }
}

impl Display for GidEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GID {} ({}", self.index, self.address())?;
        if let Some(version) = self.roce_version {
            write!(f, ", RoCE v{version}")?;
        }
        f.write_str(")")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PcieLink {
    pub gigatransfers: f64,
    pub lanes: u8,
}

impl PcieLink {
    fn read(device: &Path, which: &str) -> Option<PcieLink> {
        // A virtual function has "Unknown" and 0 or 255 here.
        let gigatransfers = read(device.join(format!("{which}_link_speed")))?.split(' ').next()?.parse().ok()?;
        let lanes = number(device.join(format!("{which}_link_width"))).filter(|lanes| (1..=32).contains(lanes))?;
        (1.0..1e3).contains(&gigatransfers).then_some(PcieLink { gigatransfers, lanes })
    }

    /// What is left for data after the encoding, and after the headers and credits of 256-byte packets.
    pub fn data_gbps(self) -> f64 {
        let encoding = if self.gigatransfers < 8.0 { 0.8 } else { 128.0 / 130.0 };
        self.gigatransfers * f64::from(self.lanes) * encoding * 0.85
    }
}

impl Display for PcieLink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} GT/s x{}", self.gigatransfers, self.lanes)
    }
}

/// A port, with the facts of its adapter.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Port {
    pub device: String,
    pub port: u8,
    pub link_layer: LinkLayer,
    pub state: String,
    pub physical_state: Option<String>,
    /// As the kernel words it: `100 Gb/sec (4X EDR)`.
    pub rate: Option<String>,
    pub lid: Lid,
    pub sm_lid: Lid,
    pub gids: Vec<GidEntry>,
    /// The entries in use, each with its index.
    pub pkeys: Vec<(u16, PKey)>,
    pub board: Option<String>,
    pub firmware: Option<String>,
    pub driver: Option<String>,
    /// OFED's modules have one. The kernel's own do not.
    pub driver_version: Option<String>,
    pub pcie: Option<PcieLink>,
    pub pcie_capable: Option<PcieLink>,
    /// Soft-RoCE, whose speed is the CPU's.
    pub software: bool,
    /// Why programs cannot open it, where that was tried.
    pub verbs_error: Option<String>,
}

impl Port {
    /// `mlx5_0:1`.
    pub fn name(&self) -> String {
        format!("{}:{}", self.device, self.port)
    }

    /// By `mlx5_0` or `mlx5_0:1`.
    pub fn is_called(&self, name: &str) -> bool {
        name == self.device || name == self.name()
    }

    pub fn is_active(&self) -> bool {
        self.state == "ACTIVE"
    }

    /// The link's rate less its encoding.
    pub fn data_gbps(&self) -> Option<f64> {
        let rate = self.rate.as_deref()?;
        if self.link_layer == LinkLayer::Ethernet {
            // The width and speed are made up to give the Ethernet rate, which is already net of encoding.
            return rate.split(' ').next()?.parse().ok().filter(|gbps| (0.1..1e5).contains(gbps));
        }
        let (lanes, speed) = rate.split_once('(')?.1.trim_end_matches(')').split_once('X')?;
        let speed = if speed.is_empty() { LinkSpeed::Sdr } else { LinkSpeed::from_name(speed.trim())? };
        Some(f64::from(speed.data_mbps(LinkWidth::from_lanes(lanes.parse().ok()?)?)?) / 1e3)
    }

    pub fn device_folder(&self, sysfs: &Path) -> PathBuf {
        sysfs.join("class/infiniband").join(&self.device)
    }

    pub fn folder(&self, sysfs: &Path) -> PathBuf {
        self.device_folder(sysfs).join(format!("ports/{}", self.port))
    }

    fn read(sysfs: &Path, device: &str, port: u8) -> Port {
        let named = Port { device: device.into(), port, ..Port::default() };
        let adapter = named.device_folder(sysfs);
        let folder = named.folder(sysfs);
        let word = |file| Some(read(folder.join(file))?.rsplit(": ").next()?.to_owned());
        let lid = |file| u16::from_str_radix(read(folder.join(file))?.trim_start_matches("0x"), 16).ok().map(Lid);
        let ethernet = read(folder.join("link_layer")).is_some_and(|layer| layer == "Ethernet");
        let gid = |index: u8| {
            let attribute = |name| if ethernet { read(folder.join(format!("gid_attrs/{name}/{index}"))) } else { None };
            let gid = number::<Gid>(folder.join(format!("gids/{index}"))).filter(|gid| gid.guid().0 != 0)?;
            let roce_version = attribute("types").map(|kind| if kind.ends_with("v2") { 2 } else { 1 });
            Some(GidEntry { index, gid, roce_version, netdev: attribute("ndevs") })
        };
        let pkey = |index| Some((index, number::<PKey>(folder.join(format!("pkeys/{index}")))?));
        let software = adapter.join("parent").exists();
        let driver = link_name(adapter.join("device/driver")).or(software.then(|| "rdma_rxe".into()));
        Port {
            link_layer: if ethernet { LinkLayer::Ethernet } else { LinkLayer::InfiniBand },
            state: word("state").unwrap_or_else(|| "unknown".into()),
            physical_state: word("phys_state"),
            rate: read(folder.join("rate")),
            lid: lid("lid").unwrap_or_default(),
            sm_lid: lid("sm_lid").unwrap_or_default(),
            gids: numbered(folder.join("gids")).into_iter().filter_map(gid).collect(),
            pkeys: numbered(folder.join("pkeys")).into_iter().filter_map(pkey).filter(|p| p.1.is_valid()).collect(),
            board: read(adapter.join("board_id")).or_else(|| read(adapter.join("hca_type"))),
            firmware: read(adapter.join("fw_ver")),
            driver_version: driver.as_ref().and_then(|name| read(sysfs.join("module").join(name).join("version"))),
            driver,
            pcie: PcieLink::read(&adapter.join("device"), "current"),
            pcie_capable: PcieLink::read(&adapter.join("device"), "max"),
            software,
            ..named
        }
    }
}

/// Every port of every adapter, in order of name. Having none is an error that says why.
pub fn ports(sysfs: &Path) -> Result<Vec<Port>> {
    let class = sysfs.join("class/infiniband");
    let mut ports = Vec::new();
    // A ConnectX-8 has a second device, smiN, that carries only subnet management.
    for device in entries(&class).iter().filter(|device| !device.starts_with("smi")) {
        let numbers = numbered(class.join(device).join("ports"));
        ports.extend(numbers.into_iter().map(|port| Port::read(sysfs, device, port)));
    }
    if ports.is_empty() {
        let state = if class.is_dir() { "is empty" } else { "does not exist" };
        return Err(Error::Unreachable(format!(
            "no RDMA device: {} {state}. Load the adapter's driver (mlx5_ib for ConnectX)",
            class.display()
        )));
    }
    Ok(ports)
}

/// The same without the ports that only manage this host's NVLink switches.
pub fn fabric_ports(sysfs: &Path) -> Result<Vec<Port>> {
    let mut ports = ports(sysfs)?;
    ports.retain(|port| port.link_layer == LinkLayer::Ethernet || !is_nvlink_bridge(&port.device_folder(sysfs)));
    if ports.is_empty() {
        let reason = "the only RDMA devices manage NVLink switches. Check that lspci shows the adapters";
        return Err(Error::Unreachable(reason.into()));
    }
    Ok(ports)
}

/// This process's limit on locked memory in bytes, if it has one.
pub fn memlock_limit() -> Option<u64> {
    getrlimit(Resource::RLIMIT_MEMLOCK).ok().map(|(soft, _)| soft).filter(|&soft| soft != RLIM_INFINITY)
}

/// An attribute's text. The kernel answers with an error for many that do not apply.
pub fn read(path: impl AsRef<Path>) -> Option<String> {
    let mut text = String::new();
    File::open(path).ok()?.take(4096).read_to_string(&mut text).ok()?;
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

pub fn number<T: FromStr>(path: impl AsRef<Path>) -> Option<T> {
    read(path)?.parse().ok()
}

/// The name of what a symbolic link points at.
pub fn link_name(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_link(path).ok()?.file_name()?.to_str()?.to_owned())
}

/// The names in a folder, with `mlx5_2` before `mlx5_10`.
pub fn entries(folder: impl AsRef<Path>) -> Vec<String> {
    let listing = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<String> = listing.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort_by_cached_key(|name| (name.trim_end_matches(char::is_numeric).to_owned(), name.len(), name.clone()));
    names
}

fn numbered<T: FromStr>(folder: PathBuf) -> Vec<T> {
    entries(folder).iter().filter_map(|name| name.parse().ok()).collect()
}
