//! An attribute's fields as a person reads them.

use mad_wire::{Layout, Lid, PortNum};
use serde_json::Value;
use sm_api::{Attribute, Route};
use sm_core::Snapshot;
use sm_core::fabric::{Fabric, NameError, PortId};

use super::port;

/// What belongs to the whole node can be asked through any of its ports.
pub fn find(fabric: &Fabric, attribute: Attribute, name: &str) -> Result<PortId, NameError> {
    match (fabric.find_port(name), attribute) {
        (Err(several @ NameError::NeedsPort(_)), Attribute::NodeInfo | Attribute::SwitchInfo | Attribute::Lft) => {
            fabric.find_node(name)?.end_ports().next().map(|(id, _)| id).ok_or(several)
        }
        (found, _) => found,
    }
}

/// Numbers and flags keep their types. Keys are left out.
pub fn fields<A: Layout>(attribute: &A) -> Vec<(String, Value)> {
    let shown = attribute.describe().into_iter().filter(|(name, _)| *name != "m_key");
    shown.map(|(name, text)| (name.to_owned(), value(name, text))).collect()
}

/// One field as JSON, from the text that [`Layout::describe`] gives it.
fn value(name: &str, text: String) -> Value {
    if let Ok(number) = text.parse::<u64>() {
        return match name {
            "gid_prefix" => format!("{number:#018x}").into(),
            "vl_cap" | "operational_vls" => data_vls(number).into(),
            _ if name.starts_with("link_speed") => speeds(name, number).into(),
            _ => number.into(),
        };
    }
    if let Ok(flag) = text.parse::<bool>() {
        return flag.into();
    }
    if name.starts_with("capabilities") {
        // The names of the flags stand in brackets.
        return text.split(['(', ')']).nth(1).unwrap_or_default().into();
    }
    text.into()
}

/// As `smpquery` has them, since the code 4 would be taken for four lanes.
fn data_vls(code: u64) -> String {
    let known = ["none", "VL0", "VL0-1", "VL0-3", "VL0-7", "VL0-14"].get(code as usize);
    known.map_or_else(|| format!("unknown ({code})"), |&name| name.into())
}

/// `SDR or DDR`, for one of PortInfo's three sets of speed fields.
fn speeds(field: &str, mask: u64) -> String {
    const EXTENDED_OFF: u64 = 30;
    let names: &[&str] = match field {
        "link_speed_ext_enabled" if mask == EXTENDED_OFF => return "none".into(),
        _ if field.starts_with("link_speed_ext2_") => &["XDR"],
        _ if field.starts_with("link_speed_ext_") => &["FDR", "EDR", "HDR", "NDR"],
        _ => &["SDR", "DDR", "QDR"],
    };
    let known: Vec<&str> = (0..names.len()).filter(|bit| mask >> bit & 1 != 0).map(|bit| names[bit]).collect();
    match mask {
        0 => "none".into(),
        _ if known.len() == mask.count_ones() as usize => known.join(" or "),
        _ => format!("unknown ({mask})"),
    }
}

/// The entries of an LFT that are in use, each with the port that has its LID.
pub fn routes(snapshot: &Snapshot, ports: &[u8]) -> Vec<Route> {
    let entries = (0..).map(Lid).zip(ports.iter().copied().map(PortNum)).skip(1);
    let route =
        |(lid, out)| Route { lid, port: out, destination: snapshot.by_lid(lid).map(|id| port(&snapshot.fabric, id)) };
    entries.filter(|&(_, out)| out != PortNum::NONE).map(route).collect()
}
