//! Service levels and virtual lanes.

use mad_wire::{PKey, PortNum};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Port;

/// What a host would say of its traffic when it asks for a path.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traffic {
    pub service_id: Option<u64>,
    pub qos_class: Option<u16>,
    pub pkey: Option<PKey>,
}

/// The SA's answer to a query for a path. Only the master can name the QoS level and the rule's line.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "answer", rename_all = "snake_case")]
pub enum Service {
    Granted {
        sl: u8,
        mtu: Option<u16>,
        rate_gbps: Option<f64>,
        pkey: PKey,
        qos_level: Option<String>,
        qos_rule_line: Option<usize>,
    },
    Refused {
        qos_level: Option<String>,
        qos_rule_line: Option<usize>,
    },
    /// No master showed the path to this port.
    #[default]
    Unknown,
}

impl Service {
    pub fn sl(&self) -> Option<u8> {
        match self {
            Service::Granted { sl, .. } => Some(*sl),
            Service::Refused { .. } | Service::Unknown => None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SlToVlTable {
    /// The port that packets leave by.
    #[serde(flatten)]
    pub port: Port,
    pub tables: Vec<SlToVlRow>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SlToVlRow {
    /// Only a switch has one.
    pub input_port: Option<PortNum>,
    /// By SL. VL 15 drops the packet.
    pub vls: [u8; 16],
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ArbitrationTables {
    #[serde(flatten)]
    pub port: Port,
    pub high_limit: u8,
    pub high: Vec<ArbitrationEntry>,
    pub low: Vec<ArbitrationEntry>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ArbitrationEntry {
    pub vl: u8,
    /// In units of 64 bytes. An entry with none is skipped.
    pub weight: u8,
}
