//! Servers, with their adapters, rails and leaves.

use mad_wire::PortNum;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Port;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Servers {
    /// In the natural order of their names. Each adapter that gives no name follows, as a server of its own.
    pub servers: Vec<Server>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Server {
    /// Untrusted.
    pub name: Option<String>,
    pub adapters: usize,
    /// The number of the servers that share its leaves. `None` if no rails were inferred for it, here and below.
    pub unit: Option<usize>,
    /// How many it should have.
    pub rails: Option<usize>,
    pub ports: Vec<ServerPort>,
    pub missing_rails: Vec<MissingRail>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ServerPort {
    #[serde(flatten)]
    pub port: Port,
    /// Such as `mlx5_0`. Untrusted.
    pub device: String,
    /// From 0.
    pub rail: Option<usize>,
    /// The far end of its cable.
    pub leaf: Option<Port>,
    /// Port 0 of the leaf that similar servers have this port on, if that is another.
    pub belongs_on: Option<Port>,
    /// Similar servers disagree on this port's leaf, and none has a majority.
    pub disputed: bool,
    /// The adapter does not answer, or lies behind a switch that does not, so it is given as it was last seen.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub out_of_reach: bool,
    pub state: String,
    pub lanes: Option<u8>,
    pub speed: String,
    pub rate_gbps: Option<f64>,
}

/// A port that similar servers have, and that this one does not have under its name.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct MissingRail {
    pub rail: usize,
    /// Untrusted.
    pub device: String,
    pub port: PortNum,
    /// Port 0 of the rail's leaf, if the unit has one.
    pub belongs_on: Option<Port>,
}
