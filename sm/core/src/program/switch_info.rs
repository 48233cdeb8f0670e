//! SwitchInfo: the size of the forwarding tables, and the packets' lifetime.
//!
//! Only LinearFDBTop is required. OpenSM sets MulticastFDBTop apart (`osm_mcast_mgr.c`), because some switches
//! advertise it and refuse it. Here all three go in one Set, and after a refusal the optional ones are left out in
//! turn.

use mad_wire::smp::{Capabilities, SwitchInfo};
use mad_wire::{Lid, Mad, PortNum, Status};

use super::{Change, Context, Doubt, Job, Routes, Step, Table, require_success};
use crate::fabric::{Fabric, Located, Node, OptionalSetting, PortId};
use crate::smp::{DIRECTED, Fault};

pub(super) struct SwitchInfoTable;

/// What the switch holds and what it should, if they differ. As a Set, the second leaves PortStateChange alone.
fn difference(Context { plan, .. }: Context, (id, node, port): Located) -> Option<(SwitchInfo, SwitchInfo)> {
    let (PortNum::MANAGEMENT, Some(switch)) = (id.port, &node.switch) else { return None };
    let held = SwitchInfo { port_state_change: false, ..switch.info };
    let top = plan.table(id.node)?.len().min(held.linear_fdb_cap.into()).checked_sub(1)?;
    let mut wanted = SwitchInfo { linear_fdb_top: Lid(top as u16), ..held };
    if !port.refused.contains(OptionalSetting::SwitchLifeTime) {
        wanted.life_time = plan.config.ports.packet_life_time;
    }
    // At its highest, so that multicast never has to share this attribute with unicast.
    if plan.config.subnet.use_mfttop
        && port.info.capabilities.contains(Capabilities::MULTICAST_FDB_TOP)
        && !port.refused.contains(OptionalSetting::MulticastFdbTop)
    {
        wanted.multicast_fdb_top =
            Lid(Lid::MAX_UNICAST.0.saturating_add(held.multicast_fdb_cap)).min(Lid::MAX_MULTICAST);
    }
    (wanted != held).then_some((held, wanted))
}

fn optional_changes(held: &SwitchInfo, wanted: &SwitchInfo) -> Vec<OptionalSetting> {
    let mut changes = Vec::new();
    if held.multicast_fdb_top != wanted.multicast_fdb_top {
        changes.push(OptionalSetting::MulticastFdbTop);
    }
    if held.life_time != wanted.life_time {
        changes.push(OptionalSetting::SwitchLifeTime);
    }
    changes
}

impl Table for SwitchInfoTable {
    fn next_step(&self, context: Context, port @ (_, node, _): Located, _: Routes) -> Step {
        // Discovery is clearing PortStateChange, and has this port looked at again when it is done.
        if node.switch.as_ref().is_some_and(|switch| switch.is_setting_info()) {
            return Step::Nothing;
        }
        difference(context, port).map_or(Step::Nothing, |(held, wanted)| Step::Send(Box::new(SetInfo { held, wanted })))
    }

    fn is_of_whole_node(&self) -> bool {
        true
    }

    fn preview(&self, context: Context, port: Located, changes: &mut Vec<Change>) {
        if let Some((held, wanted)) = difference(context, port) {
            if held.linear_fdb_top != wanted.linear_fdb_top {
                changes.push(Change::LftTop { before: held.linear_fdb_top, after: wanted.linear_fdb_top });
            }
            for setting in optional_changes(&held, &wanted) {
                let [before, after] = [held, wanted].map(|info| match setting {
                    OptionalSetting::MulticastFdbTop => format!("{:#06x}", info.multicast_fdb_top.0),
                    _ => info.life_time.to_string(),
                });
                changes.push(Change::Value { setting, before, after });
            }
        }
    }

    fn forget(&self, node: &mut Node, id: PortId, _: Doubt) {
        if let Some(port) = node.port_mut(id.port) {
            port.refused.remove(OptionalSetting::MulticastFdbTop);
            port.refused.remove(OptionalSetting::SwitchLifeTime);
        }
    }
}

fn end_set(fabric: &mut Fabric, id: PortId) {
    if let Some(switch) = fabric.switch_mut(id.node) {
        switch.end_setting_info();
    }
}

struct SetInfo {
    held: SwitchInfo,
    wanted: SwitchInfo,
}

impl Job for SetInfo {
    fn name(&self) -> &'static str {
        "Set of SwitchInfo"
    }

    fn start(&mut self, fabric: &mut Fabric, id: PortId) -> Vec<Mad> {
        if let Some(switch) = fabric.switch_mut(id.node) {
            switch.begin_setting_info();
        }
        vec![Mad::set(DIRECTED, 0, &self.wanted)]
    }

    fn finish(&self, fabric: &mut Fabric, id: PortId, replies: &[Mad]) -> Result<(), Fault> {
        end_set(fabric, id);
        let Some(reply) = replies.first() else { return Ok(()) };
        if reply.status() != Status::OK {
            let suspect = optional_changes(&self.held, &self.wanted).first().copied();
            if let (Some(setting), Some(port)) = (suspect, fabric.port_mut(id)) {
                port.refused.insert(setting);
                return Ok(());
            }
            // It refuses LinearFDBTop itself, so the optional fields were not to blame.
            if let Some(node) = fabric.node_mut(id.node) {
                SwitchInfoTable.forget(node, id, Doubt::NewConfiguration);
            }
        }
        require_success(self, replies)?;
        let info: SwitchInfo = reply.attribute();
        if info.linear_fdb_top != self.wanted.linear_fdb_top {
            return Err(Fault::NotTaken { what: "the size of its forwarding table" });
        }
        // As wanted, because some agents do not give back all that was set.
        if let Some(switch) = fabric.switch_mut(id.node) {
            switch.info = SwitchInfo { port_state_change: info.port_state_change, ..self.wanted };
        }
        Ok(())
    }

    fn abandon(&self, fabric: &mut Fabric, id: PortId) {
        end_set(fabric, id);
    }

    fn concerns_whole_node(&self) -> bool {
        true
    }
}
