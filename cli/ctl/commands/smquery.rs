//! `rsmctl smquery`, which covers `sminfo` and `smpquery`.

use rsm_text::{Table, count};
use serde_json::Value;
use sm_api::{
    ArbitrationEntry, ArbitrationTables, Attribute, Decoded, ForwardingTable, Managers, PKeyTable, Request, SlToVlRow,
    SlToVlTable,
};

use crate::ctl::formatting::or_dash;
use crate::ctl::{Outcome, Session};

#[derive(Debug, clap::Subcommand)]
pub enum Query {
    /// The state of the local manager, and then every manager seen
    State,
    /// A node's identity
    Nodeinfo(Name),
    /// A port's state and settings
    Portinfo(Name),
    /// A switch's capacities and settings
    Switchinfo(Name),
    /// A port's P_Key table
    Pkeys(Name),
    /// A switch's unicast forwarding table
    Lft(Name),
    /// The VL on which a port sends each SL
    Sl2vl(Name),
    /// A port's VL arbitration tables
    Vlarb(Name),
}

#[derive(Debug, clap::Args)]
pub struct Name {
    /// A description, a host name, a GUID or a LID. A switch alone means its port 0
    #[arg(value_name = "NODE[/PORT]")]
    name: String,
}

pub(super) fn run(session: &Session, query: Query) -> Outcome {
    let request = |attribute, Name { name }| Request::Attribute { attribute, name };
    match query {
        Query::State => {
            let reply: Managers = session.ask(&Request::Managers)?;
            session.show(&reply, managers)?;
            return Ok(reply.state != "NONE" || reply.managers.iter().any(|manager| manager.priority.is_some()));
        }
        Query::Nodeinfo(name) => session.show(&session.ask(&request(Attribute::NodeInfo, name))?, decoded),
        Query::Portinfo(name) => session.show(&session.ask(&request(Attribute::PortInfo, name))?, decoded),
        Query::Switchinfo(name) => session.show(&session.ask(&request(Attribute::SwitchInfo, name))?, decoded),
        Query::Pkeys(name) => session.show(&session.ask(&request(Attribute::Pkeys, name))?, pkeys),
        Query::Lft(name) => session.show(&session.ask(&request(Attribute::Lft, name))?, routes),
        Query::Sl2vl(name) => session.show(&session.ask(&request(Attribute::SlToVl, name))?, sl_to_vl),
        Query::Vlarb(name) => session.show(&session.ask(&request(Attribute::VlArbitration, name))?, arbitration),
    }
    .map(|()| true)
}

fn managers(reply: &Managers) -> String {
    let mut table = Table::new(&["MANAGER", "PORT GUID", "LID", "STATE", "PRIORITY", "ACTIVITY", ""]);
    for manager in &reply.managers {
        let priority = or_dash(manager.priority);
        let activity = or_dash(manager.activity_count);
        let local = if manager.local { "(local)" } else { "" };
        table.row(&[&manager.port, &manager.port_guid, &manager.lid, &manager.state, &priority, &activity, &local]);
    }
    let remark = match (reply.state.as_str(), reply.managers.is_empty()) {
        ("NONE", true) => "No subnet manager runs on this subnet.\n".into(),
        ("NONE", false) => format!("No manager runs on this port. The subnet has:\n{table}"),
        (_, true) => String::new(),
        (_, false) => table.to_string(),
    };
    format!("State: {}\n{remark}", reply.state)
}

fn decoded(reply: &Decoded) -> String {
    let mut table = Table::new(&["FIELD", "VALUE"]);
    for (name, value) in &reply.fields.0 {
        let value = match (name.as_str(), value.as_u64(), value) {
            ("vendor_id" | "device_id" | "revision", Some(code), _) => format!("{code:#x}"),
            (_, _, Value::String(text)) => text.clone(),
            (_, _, Value::Null) => "unknown".into(),
            _ => value.to_string(),
        };
        table.row(&[name, &value]);
    }
    format!("{} of {} ({})\n{table}", reply.attribute, reply.port, reply.port.guid)
}

fn pkeys(reply: &PKeyTable) -> String {
    let mut table = Table::new(&["INDEX", "P_KEY", "MEMBERSHIP", "PARTITION"]);
    for entry in &reply.pkeys {
        let membership = if entry.pkey.is_full() { "full" } else { "limited" };
        table.row(&[&entry.index, &entry.pkey, &membership, &or_dash(entry.partition.as_ref())]);
    }
    format!("P_Keys of {} ({}): {} of {}\n{table}", reply.port, reply.port.guid, reply.pkeys.len(), reply.capacity)
}

fn routes(reply: &ForwardingTable) -> String {
    let mut table = Table::new(&["LID", "PORT", "DESTINATION"]);
    for route in &reply.routes {
        table.row(&[&route.lid, &route.port, &or_dash(route.destination.as_ref())]);
    }
    let name = reply.port.node_label();
    let routes = count(reply.routes.len(), "route");
    format!("Forwarding table of {name} ({}): {routes}, up to LID {}\n{table}", reply.port.guid, reply.top_lid)
}

/// Neighbouring input ports with the same table share a row.
fn sl_to_vl(reply: &SlToVlTable) -> String {
    let columns = |values: [u8; 16]| values.map(|value| format!("{value:2}")).join(" ");
    let mut table = Table::new(&["FROM PORT", &format!("SL {}", columns(std::array::from_fn(|sl| sl as u8)))]);
    for alike in reply.tables.chunk_by(|a, b| a.vls == b.vls) {
        let inputs = match alike {
            [SlToVlRow { input_port: Some(first), .. }, .., SlToVlRow { input_port: Some(last), .. }] => {
                format!("{first}-{last}")
            }
            _ => or_dash(alike[0].input_port),
        };
        table.row(&[&inputs, &format!("VL {}", columns(alike[0].vls))]);
    }
    format!("SL-to-VL table of {} ({})\n{table}", reply.port, reply.port.guid)
}

/// The entries are written as the configuration has them, without those that have no weight.
fn arbitration(reply: &ArbitrationTables) -> String {
    let mut table = Table::new(&["PRIORITY", "TABLE SIZE", "VL:WEIGHT"]);
    for (priority, entries) in [("high", &reply.high), ("low", &reply.low)] {
        let show = |entry: &ArbitrationEntry| format!("{}:{}", entry.vl, entry.weight);
        let used: Vec<String> = entries.iter().filter(|entry| entry.weight > 0).map(show).collect();
        table.row(&[&priority, &entries.len(), &if used.is_empty() { "none".into() } else { used.join(",") }]);
    }
    format!("VL arbitration of {} ({}): high limit {}\n{table}", reply.port, reply.port.guid, reply.high_limit)
}
