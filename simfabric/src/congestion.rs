//! The congestion control agent. It holds its settings, and no packet is marked or delayed for them.

use mad_wire::congestion::{
    CaCongestionSetting, CongestionInfo, CongestionKeyInfo, CongestionTableBlock, SwitchCongestionSetting,
};
use mad_wire::pma::ClassPortInfo;
use mad_wire::{Attribute, Key, Mad, Method, Status};

use crate::packet::Arrival;
use crate::world::World;
use crate::{CongestionSettings, Offence, PortRef, Quirk, Sim};

impl World {
    /// `None` if the agent stays silent.
    pub(crate) fn serve_congestion(&mut self, request: &Arrival) -> Option<Mad> {
        let mad = &request.packet.mad;
        let port = self.fabric.end_port(request.port);
        self.stats.congestion_mads += 1;
        let node = self.fabric.node_of(port);
        let is_switch = node.is_switch();
        let ports = node.spec.ports;
        let Some(table_blocks) = node.spec.device.congestion_table_blocks else {
            return Some(mad.response(Status::UNSUPPORTED_ATTRIBUTE));
        };
        if mad.class_version() != 2 || !matches!(mad.method(), Method::Get | Method::Set) {
            self.violate(request, Offence::Unsupported, "the agent takes only Get and Set of class version 2");
            return Some(mad.response(Status::BAD_VERSION));
        }
        let is_set = mad.method() == Method::Set;
        if is_set && self.fabric.has_quirk(port, Quirk::RefusesCongestionSettings) {
            return Some(mad.response(Status::INVALID_FIELD));
        }
        let is_obeyed = is_set && !self.fabric.has_quirk(port, Quirk::IgnoresCongestionSettings);
        let held = self.fabric[port].tables.congestion.get_or_insert_default();
        if !held.admits(mad) {
            return None;
        }
        let reply = mad.response(Status::OK);
        let block = mad.modifier() as usize;
        Some(match mad.attribute_id() {
            ClassPortInfo::ID if !is_set => {
                reply.with(&ClassPortInfo { base_version: 1, class_version: 2, ..Default::default() })
            }
            CongestionInfo::ID if !is_set => reply.with(&CongestionInfo {
                abilities: is_switch.into(),
                table_blocks: if is_switch { 0 } else { table_blocks },
            }),
            CongestionKeyInfo::ID => {
                let key = if mad.cc_key() == held.key.key { held.key.key } else { Key(0) };
                if is_set {
                    held.key = mad.attribute();
                }
                reply.with(&CongestionKeyInfo { key, ..held.key })
            }
            SwitchCongestionSetting::ID if is_switch => {
                if is_obeyed {
                    held.set_switch(&mad.attribute(), ports);
                }
                reply.with(&held.switch)
            }
            CaCongestionSetting::ID if !is_switch => {
                if is_obeyed {
                    held.set_ca(&mad.attribute());
                }
                reply.with(&held.ca)
            }
            CongestionTableBlock::ID if !is_switch => {
                let wanted: CongestionTableBlock = mad.attribute();
                let last_block = if is_set { usize::from(wanted.ccti_limit) / CongestionTableBlock::LEN } else { 0 };
                if block.max(last_block) >= table_blocks.into() {
                    if is_set {
                        self.violate(request, Offence::OutOfRange, &format!("the table has {table_blocks} blocks"));
                    }
                    return Some(mad.response(Status::INVALID_FIELD));
                }
                if is_obeyed {
                    held.set_block(&wanted, block);
                }
                reply.with(&held.block(block))
            }
            _ => {
                if is_set {
                    self.violate(request, Offence::Unsupported, "the device has no such attribute");
                }
                mad.response(Status::UNSUPPORTED_ATTRIBUTE)
            }
        })
    }
}

impl Sim {
    /// Those of an adapter's port, or of the switch that the port belongs to.
    pub fn congestion(&self, port: PortRef) -> CongestionSettings {
        let fabric = &self.lock().fabric;
        let end = fabric.end_port(fabric.port_id(port));
        fabric[end].tables.congestion.as_deref().cloned().unwrap_or_default()
    }

    /// Gives the agent a CC_Key that Gets need too, as `ibccconfig` would. A reboot clears it.
    pub fn set_cc_key(&self, port: PortRef, key: Key) {
        let fabric = &mut self.lock().fabric;
        let end = fabric.end_port(fabric.port_id(port));
        let held = fabric[end].tables.congestion.get_or_insert_default();
        held.key = CongestionKeyInfo { key, is_protected: true, ..held.key };
    }
}
