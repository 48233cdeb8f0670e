//! One attribute, read fresh from its device and decoded.

use mad_wire::smp::{LftBlock, NodeInfo, PortInfo, SwitchInfo};
use mad_wire::{Layout, Lid};
use serde_json::Value;
use sm_api::{Attribute, Decoded, Fields, ForwardingTable, PKeyEntry, PKeyTable, Refusal};
use sm_core::fabric::{Node, PortId};

use super::devices::DeviceReader;
use super::qos;
use crate::control::queues::Caller;
use crate::control::views::attributes::{fields, find, routes};
use crate::control::views::partitions::name_of;
use crate::control::views::{gbps, port};
use crate::control::{Answer, Control, json};

impl Control {
    pub async fn attribute(&self, caller: Caller, attribute: Attribute, name: String) -> Answer {
        let (snapshot, id) =
            self.find(caller, move |fabric| find(fabric, attribute, &name).map_err(Refusal::usage)).await?;
        let fabric = &snapshot.fabric;
        let node = fabric.node(id.node).ok_or_else(|| Refusal::usage("that node has gone"))?;
        if matches!(attribute, Attribute::SwitchInfo | Attribute::Lft) && !node.is_switch() {
            return Err(Refusal::usage(format!("{} is no switch", fabric.node_label(id.node))));
        }
        let port = port(fabric, id);
        let turn = self.queues.devices(caller).await;
        let mut reader = DeviceReader::new(&self.handles.smps, &snapshot);
        let (attribute, fields) = match attribute {
            Attribute::NodeInfo => (NodeInfo::NAME, fields(&reader.get::<NodeInfo>(id, 0).await?)),
            Attribute::SwitchInfo => (SwitchInfo::NAME, fields(&reader.get::<SwitchInfo>(id, 0).await?)),
            Attribute::PortInfo => {
                let info = reader.get(id, node.port_info_modifier(id.port)).await?;
                (PortInfo::NAME, port_info_fields(node, id, info))
            }
            Attribute::Pkeys => {
                let table = reader.pkeys(id).await?;
                let entry =
                    |(index, &pkey)| PKeyEntry { index, pkey, partition: name_of(&snapshot.config.policy, pkey) };
                let pkeys = table.iter().enumerate().filter(|(_, key)| key.is_valid()).map(entry).collect();
                return json(PKeyTable { port, capacity: node.pkey_capacity(id.port), pkeys });
            }
            Attribute::SlToVl => return json(qos::sl_to_vl(&mut reader, &snapshot, node, id).await?),
            Attribute::VlArbitration => return json(qos::arbitration(&mut reader, &snapshot, node, id).await?),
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

/// PortInfo's own fields, and the speed and the rate that follow from them.
fn port_info_fields(node: &Node, id: PortId, info: PortInfo) -> Vec<(String, Value)> {
    // The speed depends on the node's capabilities too, so it is worked out on a copy that has the new reading.
    let mut node = node.clone();
    if let Some(port) = node.port_mut(id.port) {
        *port.info_mut() = info;
    }
    let mut fields = fields(&info);
    if info.state.is_up() && !node.is_base_port0(id.port) {
        fields.push(("speed".into(), node.speed(id.port).map(|speed| speed.to_string()).into()));
        fields.push(("rate_gbps".into(), node.mbps(id.port).map(gbps).into()));
    }
    fields
}

/// Reads a switch's LinearFDBTop, and its LFT up to there.
async fn forwarding_table(reader: &mut DeviceReader<'_>, switch: PortId) -> Result<(Lid, Vec<u8>), Refusal> {
    let top = reader.get::<SwitchInfo>(switch, 0).await?.linear_fdb_top.min(Lid::MAX_UNICAST);
    let mut ports = Vec::new();
    for block in 0..=top.index() / LftBlock::LEN {
        ports.extend(reader.get::<LftBlock>(switch, block as u32).await?.ports);
    }
    ports.truncate(top.index() + 1);
    Ok((top, ports))
}
