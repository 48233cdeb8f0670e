//! The local ports that could carry a run.

use std::net::IpAddr;
use std::path::Path;

use mad_wire::{Guid, Mtu, PKey};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::inventory::{self, GidEntry, LinkLayer, Port, SYSFS};
use crate::verbs::{Abilities, Device};

/// The most ports, and GIDs or P_Keys over all of them, that a peer may offer. Each is tried against each of ours.
pub const MOST_PORTS: usize = 256;
pub const MOST_ENTRIES: usize = 8192;

/// The flags with which the user of one end narrows the choice of its port.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Selection {
    pub device: Option<String>,
    pub port: Option<u8>,
    pub gid_index: Option<u8>,
    pub mtu: Option<Mtu>,
}

/// A port that one end could use for a run, with all that the server needs to choose a pair of them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Offer {
    pub port: Port,
    pub abilities: Abilities,
    /// Whether the user named the GID with `-x`.
    pub gid_given: bool,
    /// The addresses of the port's IPoIB interfaces, each with its partition.
    pub ipoib: Vec<(PKey, IpAddr)>,
    /// This end's address on the TCP connection, a hint at the network that the user means.
    pub dialled: Option<IpAddr>,
}

impl Offer {
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.port.gids.iter().map(GidEntry::address).chain(self.ipoib.iter().map(|own| own.1))
    }
}

impl Selection {
    /// The active ports that fit, or why there is none.
    pub fn narrow(&self, mut ports: Vec<Port>) -> Result<Vec<Port>> {
        let states = |ports: &[Port]| {
            ports.iter().map(|port| format!("{} is {}", port.name(), port.state)).collect::<Vec<_>>().join(", ")
        };
        let all = states(&ports);
        ports.retain(|port| self.device.as_ref().is_none_or(|name| port.is_called(name)));
        ports.retain(|port| self.port.is_none_or(|number| number == port.port));
        if ports.is_empty() {
            return Err(Error::Unreachable(format!("no port fits -d and -i. On this host {all}")));
        }
        let fitting = states(&ports);
        ports.retain(Port::is_active);
        if ports.is_empty() {
            return Err(Error::Unreachable(format!("no port is active: {fitting}. See `rsmctl host`")));
        }
        if let Some(index) = self.gid_index {
            for port in &mut ports {
                port.gids.retain(|gid| gid.index == index);
            }
            ports.retain(|port| !port.gids.is_empty());
            if ports.is_empty() {
                return Err(Error::Unreachable(format!("GID {index} is empty. Leave out -x to have one chosen")));
            }
        }
        Ok(ports)
    }

    /// Every fitting port that opens; an error if none does.
    pub fn offers(&self, dialled: Option<IpAddr>) -> Result<Vec<Offer>> {
        let sysfs = Path::new(SYSFS);
        let mut offers = Vec::new();
        let mut refusal = None;
        let ports = if self.device.is_some() { inventory::ports(sysfs) } else { inventory::fabric_ports(sysfs) };
        for port in self.narrow(ports?)? {
            match Device::open(&port.device).and_then(|device| device.abilities(port.port)) {
                Ok(mut abilities) => {
                    abilities.mtu = abilities.mtu.min(self.mtu.unwrap_or(Mtu::B4096));
                    let ipoib = match port.link_layer {
                        LinkLayer::InfiniBand => ipoib(sysfs, &port, interface_addresses()),
                        LinkLayer::Ethernet => Vec::new(),
                    };
                    offers.push(Offer { port, abilities, gid_given: self.gid_index.is_some(), ipoib, dialled });
                }
                Err(error) => refusal = refusal.or(Some(error)),
            }
        }
        match refusal {
            Some(error) if offers.is_empty() => Err(error),
            _ => Ok(offers),
        }
    }
}

fn interface_addresses() -> impl Iterator<Item = (String, IpAddr)> {
    nix::ifaddrs::getifaddrs().into_iter().flatten().filter_map(|interface| {
        let socket = interface.address?;
        let v6 = || socket.as_sockaddr_in6().map(|a| a.ip()).filter(|ip| !ip.is_unicast_link_local()).map(IpAddr::V6);
        Some((interface.interface_name, socket.as_sockaddr_in().map(|a| IpAddr::V4(a.ip())).or_else(v6)?))
    })
}

/// An IPoIB interface's hardware address ends in its port's GUID, and its broadcast address holds the P_Key.
pub fn ipoib(sysfs: &Path, port: &Port, addresses: impl Iterator<Item = (String, IpAddr)>) -> Vec<(PKey, IpAddr)> {
    let on_port = |(interface, address): (String, IpAddr)| {
        let read = |file| inventory::read(sysfs.join("class/net").join(&interface).join(file));
        let guid: Guid = read("address")?.get(36..)?.parse().ok()?;
        let pkey = u16::from_str_radix(&read("broadcast")?.get(24..29)?.replace(':', ""), 16).ok()?;
        port.gids.iter().any(|entry| entry.gid.guid() == guid).then_some((PKey(pkey), address))
    };
    let mut found: Vec<_> = addresses.filter_map(on_port).collect();
    found.sort_by_key(|own| own.1.is_ipv6());
    found
}
