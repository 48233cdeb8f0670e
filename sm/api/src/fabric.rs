//! What is cabled, and what the devices hold.

use std::collections::BTreeMap;
use std::fmt;

use mad_wire::{Guid, Lid, PKey, PortNum};
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use utoipa::ToSchema;

use crate::{Port, Service, SharedPartition};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Nodes {
    /// Switches first, and then by name.
    pub nodes: Vec<Node>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum NodeKind {
    Switch,
    Host,
    Router,
    /// SHARP's adapter inside a switch.
    Aggregation,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Node {
    /// The whole description. Untrusted.
    pub node: String,
    pub guid: Guid,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The name would not find this node alone, so its label has the GUID too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ambiguous: bool,
    pub kind: NodeKind,
    pub system_image_guid: Guid,
    pub vendor_id: u32,
    pub device_id: u16,
    pub num_ports: u8,
    pub enhanced_port0: bool,
    /// It does not answer, or lies behind a switch that does not, so it is given as it was last seen.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub out_of_reach: bool,
    /// Those that have LIDs: a switch's port 0, and the cabled ports of any other node.
    pub ports: Vec<EndPort>,
}

impl Node {
    pub fn port(&self, port: PortNum) -> Port {
        Port { node: self.node.clone(), guid: self.guid, port, name: self.name.clone(), ambiguous: self.ambiguous }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct EndPort {
    pub port: PortNum,
    pub port_guid: Guid,
    pub lid: Lid,
    pub lmc: u8,
    pub state: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Links {
    pub links: Vec<Link>,
    /// Ports that are turned off, or behind which nothing usable answers.
    pub loose_ports: Vec<LoosePort>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Link {
    pub ports: [Port; 2],
    /// The lower of the two ends' port states.
    pub state: String,
    /// `None`, here and below, for a code that rsm does not know.
    pub lanes: Option<u8>,
    /// Of one lane, such as `HDR`.
    pub speed: String,
    pub rate_gbps: Option<f64>,
    /// What the line's encoding leaves of the rate.
    pub data_gbps: Option<f64>,
    pub mtu: Option<u16>,
    /// Why routes keep off it: `drained`, `flapping` or `failed`.
    pub avoided: Option<String>,
    /// Neither end can be asked, so a list of links gives it as it was last seen.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub out_of_reach: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct LoosePort {
    #[serde(flatten)]
    pub port: Port,
    /// `disabled`, `silent`, `duplicate_guid` or `unusable`.
    pub state: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Topology {
    /// Where it was discovered from.
    pub from: Port,
    pub nodes: Vec<Node>,
    pub links: Vec<Link>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Path {
    pub from: Port,
    pub to: Port,
    /// As far as a packet gets.
    pub hops: Vec<Hop>,
    /// Why a packet or its reply would be lost on the way, or else why it is not known to arrive.
    pub obstacle: Option<String>,
    /// The obstacle is only that a table could not be read, so packets may arrive all the same.
    #[serde(default)]
    pub unknown: bool,
    /// The least of any hop.
    pub rate_gbps: Option<f64>,
    pub mtu: Option<u16>,
    /// Those in which the two can talk.
    pub partitions: Vec<SharedPartition>,
    /// Why a P_Key table could not be read. `partitions` is then empty, although the two may share some.
    #[serde(default)]
    pub unread_pkeys: Option<String>,
    /// The SL that the SA gives the path, if that is known.
    #[serde(default)]
    pub sl: Option<u8>,
    #[serde(default)]
    pub sa: Service,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Hop {
    /// Its ports are in the order of travel.
    #[serde(flatten)]
    pub link: Link,
    /// For each of the ports, or `None` if it did not answer.
    pub counters: [Option<HopCounters>; 2],
    /// The VL that carries the path's SL on this cable, if both are known.
    #[serde(default)]
    pub vl: Option<u8>,
}

/// Totals, as in [`crate::PortCounters`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct HopCounters {
    pub xmit_wait: u64,
    pub errors: BTreeMap<String, u64>,
}

/// NodeInfo, PortInfo or SwitchInfo.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Decoded {
    #[serde(flatten)]
    pub port: Port,
    pub attribute: String,
    #[schema(value_type = Object)]
    pub fields: Fields,
}

/// A JSON object that keeps the order of the specification.
#[derive(Clone, Debug, Default)]
pub struct Fields(pub Vec<(String, Value)>);

impl Serialize for Fields {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}

impl<'de> Deserialize<'de> for Fields {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Fields, D::Error> {
        deserializer.deserialize_map(Fields::default())
    }
}

impl<'de> Visitor<'de> for Fields {
    type Value = Fields;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Fields, A::Error> {
        while let Some(entry) = map.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct PKeyTable {
    #[serde(flatten)]
    pub port: Port,
    pub capacity: usize,
    /// The entries in use.
    pub pkeys: Vec<PKeyEntry>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct PKeyEntry {
    pub index: usize,
    /// As the port holds it: with the top bit for a full member.
    pub pkey: PKey,
    pub partition: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ForwardingTable {
    #[serde(flatten)]
    pub port: Port,
    pub top_lid: Lid,
    pub routes: Vec<Route>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Route {
    pub lid: Lid,
    /// By which it leaves the switch.
    pub port: PortNum,
    pub destination: Option<Port>,
}

/// The end ports on the fabric that each of two names stands for.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct NamedPorts {
    pub from: Vec<NamedPort>,
    pub to: Vec<NamedPort>,
    /// Other ports of those servers that the manager remembers: they are down, or go by another name now. Safe to
    /// print.
    pub absent: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct NamedPort {
    #[serde(flatten)]
    pub port: Port,
    pub port_guid: Guid,
}
