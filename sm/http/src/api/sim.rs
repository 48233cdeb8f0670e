//! Loading and breaking the fabric of `rsm --simulate`. A manager of a real fabric refuses all of it.

use std::ops::RangeInclusive;

use serde::Deserialize;
use sm_api::{Done, Fault, NodeAction, Pattern, PhysicalFault, Request, SimTraffic};
use utoipa::ToSchema;

use super::input::{Body, bad_input};
use super::{Api, Reply};
use crate::error::Error;

const DEFAULT_LOAD: u8 = 90;

/// Each `target` is a port as `NODE/PORT`, unless it says otherwise.
#[derive(Deserialize, ToSchema)]
#[serde(tag = "fault", rename_all = "snake_case", deny_unknown_fields)]
#[schema(example = json!({"fault": "mend", "target": "leaf00-00/3"}))]
pub enum SimFault {
    /// Pull the cable.
    Cut { target: String },
    /// Put the cable back, and end its faults.
    Mend { target: String },
    /// Have the link train to fewer lanes, or to a speed such as `EDR`. With neither, it has one lane.
    Degrade { target: String, lanes: Option<u8>, speed: Option<String> },
    /// Have the port count errors.
    Errors {
        target: String,
        #[schema(format = Int64, maximum = 4294967295_u32)]
        per_second: u32,
    },
    /// Have the port receive with bit errors: the share after all correction, after FEC, and before it. Up to 0.01.
    Ber { target: String, symbol: f64, effective: Option<f64>, raw: Option<f64> },
    /// Set the temperature of a switch, or of the module in a port. From -40 to 125.
    Temperature { target: String, celsius: f64 },
    /// Set the light that the port receives on its first lane. From -26 to 8.
    Light { target: String, dbm: f64 },
    /// Set the speed of a fan of the switch that `target` names.
    Fan { target: String, number: u8, rpm: u16 },
    /// Put in a sound cable with another serial number.
    Replace { target: String },
}

fn within(field: &str, value: f64, range: RangeInclusive<f64>) -> Result<f64, Error> {
    if range.contains(&value) {
        Ok(value)
    } else {
        Err(bad_input(format!("in the body, {field}: give a number from {} to {}", range.start(), range.end())))
    }
}

/// Break or mend a simulated cable or switch.
#[utoipa::path(post, path = "/sim/faults", tag = "simulation", request_body = SimFault,
    responses((status = 200, body = Done, description = "What was done.")))]
pub async fn sim_fault(api: Api, Body(body): Body<SimFault>) -> Reply {
    let rate = |field, value| within(field, value, PhysicalFault::BER);
    let (port, fault) = match body {
        SimFault::Cut { target } => (target, Fault::Cut),
        SimFault::Mend { target } => (target, Fault::Mend),
        SimFault::Degrade { target, lanes: None, speed: None } => {
            (target, Fault::Degrade { lanes: Some(1), speed: None })
        }
        SimFault::Degrade { target, lanes, speed } => (target, Fault::Degrade { lanes, speed }),
        SimFault::Errors { target, per_second } => (target, Fault::Errors { per_second }),
        SimFault::Ber { target, symbol, effective, raw } => {
            let raw = raw.map(|raw| rate("raw", raw)).transpose()?;
            let effective = effective.map(|effective| rate("effective", effective)).transpose()?;
            (target, Fault::Physical(PhysicalFault::Ber { raw, effective, symbol: rate("symbol", symbol)? }))
        }
        SimFault::Temperature { target, celsius } => {
            let celsius = within("celsius", celsius, PhysicalFault::CELSIUS)?;
            (target, Fault::Physical(PhysicalFault::Temperature { celsius }))
        }
        SimFault::Light { target, dbm } => {
            (target, Fault::Physical(PhysicalFault::Light { dbm: within("dbm", dbm, PhysicalFault::DBM)? }))
        }
        SimFault::Fan { target, number, rpm } => (target, Fault::Physical(PhysicalFault::Fan { number, rpm })),
        SimFault::Replace { target } => (target, Fault::Physical(PhysicalFault::NewCable)),
    };
    api.relay(Request::Sim { port, fault }).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SimNodes {
    /// Such as `leaf01` or `node[01-16]`. A server's name means all its adapters.
    #[schema(example = "node00005")]
    nodes: String,
    action: NodeAction,
}

/// Boot, hang, power or replace simulated nodes.
#[utoipa::path(post, path = "/sim/nodes", tag = "simulation", request_body = SimNodes,
    responses((status = 200, body = Done, description = "What was done.")))]
pub async fn sim_nodes(api: Api, Body(SimNodes { nodes, action }): Body<SimNodes>) -> Reply {
    api.relay(Request::SimNodes { nodes, action }).await
}

/// Each server sends to the next in the list, or to all the others.
#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum TrafficPattern {
    Ring,
    AllToAll,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SimLoad {
    /// The host list of those that send. Without it, every server.
    servers: Option<String>,
    /// The default is `ring`.
    pattern: Option<TrafficPattern>,
    /// In place of a `pattern`: the host list that they all send to.
    to: Option<String>,
    /// What each adapter tries to send, in percent of its link's rate. The default is 90, and 0 ends the traffic.
    #[schema(maximum = 100)]
    load: Option<u8>,
}

/// Have simulated servers send traffic, in place of what they sent before.
#[utoipa::path(post, path = "/sim/traffic", tag = "simulation", request_body = Option<SimLoad>,
    responses((status = 200, body = Done, description = "What is sent now.")))]
pub async fn sim_traffic(api: Api, Body(body): Body<SimLoad>) -> Reply {
    let pattern = match (body.to, body.pattern) {
        (Some(_), Some(_)) => return Err(bad_input("in the body, give `pattern` or `to`, and not both")),
        (Some(list), None) => Pattern::To(list),
        (None, Some(TrafficPattern::AllToAll)) => Pattern::AllToAll,
        (None, Some(TrafficPattern::Ring) | None) => Pattern::Ring,
    };
    let traffic = SimTraffic { servers: body.servers, pattern, load: body.load.unwrap_or(DEFAULT_LOAD) };
    api.relay(Request::SimTraffic(traffic)).await
}
