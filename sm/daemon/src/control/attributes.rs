//! One attribute, read fresh from its device and decoded.

use mad_wire::smp::{LftBlock, NodeInfo, PortInfo, SwitchInfo};
use mad_wire::{Layout, Lid, PortNum};
use serde_json::Value;
use sm_api::{Attribute, Decoded, Fields, ForwardingTable, PKeyEntry, PKeyTable, Refusal, Route};
use sm_core::fabric::{Fabric, NameError, PortId};

use super::devices::Reader;
use super::lanes::Caller;
use super::partitions::name_of;
use super::{Answer, Control, gbps, json, port};

/// What belongs to the whole node can be asked through any of its ports.
fn find(fabric: &Fabric, attribute: Attribute, name: &str) -> Result<PortId, NameError> {
    match (fabric.find_port(name), attribute) {
        (Err(several @ NameError::NeedsPort(_)), Attribute::NodeInfo | Attribute::SwitchInfo | Attribute::Lft) => {
            fabric.find_node(name)?.end_ports().next().map(|(id, _)| id).ok_or(several)
        }
        (found, _) => found,
    }
}

/// Numbers and flags keep their types. Keys are left out.
fn fields<A: Layout>(attribute: &A) -> Vec<(String, Value)> {
    let typed = |(name, text): (&str, String)| {
        let value = match (name, text.parse::<u64>(), text.parse::<bool>()) {
            ("m_key", ..) => return None,
            ("gid_prefix", Ok(prefix), _) => format!("{prefix:#018x}").into(),
            (_, Ok(number), _) => number.into(),
            (_, _, Ok(flag)) => flag.into(),
            _ if name.starts_with("capabilities") => text.split(['(', ')']).nth(1).unwrap_or_default().into(),
            _ => text.into(),
        };
        Some((name.to_owned(), value))
    };
    attribute.describe().into_iter().filter_map(typed).collect()
}

impl Control {
    pub(super) async fn attribute(&self, caller: Caller, attribute: Attribute, name: String) -> Answer {
        let (snapshot, id) = self.find(caller, move |fabric| find(fabric, attribute, &name)).await?;
        let fabric = &snapshot.fabric;
        let node = fabric.node(id.node).ok_or_else(|| Refusal::usage("that node has gone"))?;
        if matches!(attribute, Attribute::SwitchInfo | Attribute::Lft) && !node.is_switch() {
            return Err(Refusal::usage(format!("{} is no switch", fabric.node_label(id.node))));
        }
        let (port, turn) = (port(fabric, id), self.lanes.devices(caller).await);
        let mut reader = Reader::new(&self.hub, &snapshot);
        let (attribute, fields) = match attribute {
            Attribute::NodeInfo => (NodeInfo::NAME, fields(&reader.get::<NodeInfo>(id, 0).await?)),
            Attribute::SwitchInfo => (SwitchInfo::NAME, fields(&reader.get::<SwitchInfo>(id, 0).await?)),
            Attribute::PortInfo => {
                let (mut node, info) = (node.clone(), reader.get(id, node.port_info_modifier(id.port)).await?);
                node.port_mut(id.port).into_iter().for_each(|port| port.info = info);
                let mut fields = fields::<PortInfo>(&info);
                if info.state.is_up() && !node.is_base_port0(id.port) {
                    fields.push(("speed".into(), node.speed(id.port).map(|speed| speed.to_string()).into()));
                    fields.push(("rate_gbps".into(), node.mbps(id.port).map(gbps).into()));
                }
                (PortInfo::NAME, fields)
            }
            Attribute::Pkeys => {
                let table = reader.pkeys(id).await?;
                let entry =
                    |(index, &pkey)| PKeyEntry { index, pkey, partition: name_of(&snapshot.config.policy, pkey) };
                let pkeys = table.iter().enumerate().filter(|(_, key)| key.is_valid()).map(entry).collect();
                return json(PKeyTable { port, capacity: node.pkey_capacity(id.port), pkeys });
            }
            Attribute::Lft => {
                let (top_lid, ports) = forwarding_table(&mut reader, id).await?;
                drop(turn);
                return self
                    .list(caller, move |now| Ok(ForwardingTable { port, top_lid, routes: routes(now, &ports) }))
                    .await;
            }
        };
        json(Decoded { port, attribute: attribute.into(), fields: Fields(fields) })
    }
}

async fn forwarding_table(reader: &mut Reader<'_>, switch: PortId) -> Result<(Lid, Vec<u8>), Refusal> {
    let top = reader.get::<SwitchInfo>(switch, 0).await?.linear_fdb_top.min(Lid::MAX_UNICAST);
    let mut ports = Vec::new();
    for block in 0..=top.index() / LftBlock::LEN {
        ports.extend(reader.get::<LftBlock>(switch, block as u32).await?.ports);
    }
    ports.truncate(top.index() + 1);
    Ok((top, ports))
}

fn routes(snapshot: &sm_core::Snapshot, ports: &[u8]) -> Vec<Route> {
    let entries = (0..).map(Lid).zip(ports.iter().copied().map(PortNum)).skip(1);
    let route =
        |(lid, out)| Route { lid, port: out, destination: snapshot.by_lid(lid).map(|id| port(&snapshot.fabric, id)) };
    entries.filter(|&(_, out)| out != PortNum::NONE).map(route).collect()
}
