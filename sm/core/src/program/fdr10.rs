//! Whether a link may train at FDR10, which is Mellanox's own speed and is set in MlnxExtPortInfo.

use mad_wire::smp::MlnxExtPortInfo;
use mad_wire::{Attribute, Layout, Mad, Method, PortNum, Status};
use sm_config::Fdr10;

use super::{Change, Context, Doubt, Job, Routes, Step, Table};
use crate::fabric::{Fabric, Located, Node, OptionalSetting, PortId};
use crate::smp::{DIRECTED, Fault};

/// Its bit in each of the attribute's speeds.
const FDR10: u8 = 1;

/// Whether the port should have FDR10 enabled, if there is a setting that applies to it.
fn wanted(Context { fabric, plan }: Context, located @ (_, node, port): Located) -> Option<bool> {
    let is_wanted = match plan.link_rates.fdr10 {
        Fdr10::Unset | Fdr10::Ignored => return None,
        Fdr10::Enabled => true,
        Fdr10::Disabled => false,
    };
    let has_link = port.peer.is_some() && plan.port_settings(fabric, located).is_some();
    let applies = has_link && MlnxExtPortInfo::is_on(&node.info) && !port.refused.contains(OptionalSetting::Fdr10);
    applies.then_some(is_wanted)
}

/// Whether FDR10 is enabled, or `None` if the port does not support it.
fn is_enabled(bytes: &[u8]) -> Option<bool> {
    let info = MlnxExtPortInfo::decode(bytes);
    (info.link_speed_supported & FDR10 != 0).then_some(info.link_speed_enabled & FDR10 != 0)
}

/// Whether the port is known to have FDR10, and to have it turned off.
pub(super) fn is_disabled(node: &Node, port: PortNum) -> bool {
    node.extras.of(port).mlnx_ext_port_info.is_some_and(|bytes| is_enabled(&bytes) == Some(false))
}

fn record(fabric: &mut Fabric, id: PortId, bytes: Option<[u8; 64]>) {
    if let Some(node) = fabric.node_mut(id.node) {
        node.extras.of_mut(id.port).mlnx_ext_port_info = bytes;
    }
}

pub(super) struct Fdr10Table;

impl Table for Fdr10Table {
    fn next_step(&self, context: Context, located @ (id, node, _): Located, _: Routes) -> Step {
        let Some(enable) = wanted(context, located) else { return Step::Nothing };
        match node.extras.of(id.port).mlnx_ext_port_info {
            None => Step::Send(Box::new(ReadFdr10)),
            Some(held) if is_enabled(&held) == Some(!enable) => Step::Send(Box::new(SetFdr10 { held, enable })),
            Some(_) => Step::Nothing,
        }
    }

    fn read(&self, context: Context, located @ (id, node, _): Located) -> Option<Box<dyn Job>> {
        wanted(context, located)?;
        node.extras.of(id.port).mlnx_ext_port_info.is_none().then(|| Box::new(ReadFdr10) as Box<dyn Job>)
    }

    fn preview(&self, context: Context, located @ (id, node, _): Located, changes: &mut Vec<Change>) {
        let Some(enable) = wanted(context, located) else { return };
        let setting = OptionalSetting::Fdr10;
        let word = |is_on| if is_on { "enabled" } else { "disabled" }.to_owned();
        match node.extras.of(id.port).mlnx_ext_port_info {
            None => changes.push(Change::Unread(setting)),
            Some(held) if is_enabled(&held) == Some(!enable) => {
                changes.push(Change::Value { setting, before: word(!enable), after: word(enable) });
            }
            Some(_) => {}
        }
    }

    fn forget(&self, node: &mut Node, id: PortId, _: Doubt) {
        let Some(extras) = node.extras.noted_mut(id.port) else { return };
        extras.mlnx_ext_port_info = None;
        if let Some(port) = node.port_mut(id.port) {
            port.refused.remove(OptionalSetting::Fdr10);
        }
    }
}

struct ReadFdr10;

impl Job for ReadFdr10 {
    fn name(&self) -> &'static str {
        "Get of MlnxExtPortInfo"
    }

    fn start(&mut self, _: &mut Fabric, id: PortId) -> Vec<Mad> {
        vec![Mad::get::<MlnxExtPortInfo>(DIRECTED, id.port.0.into())]
    }

    /// Firmware that is too old for the attribute is too old for FDR10.
    fn finish(&self, fabric: &mut Fabric, id: PortId, replies: &[Mad]) -> Result<(), Fault> {
        let answer = replies.iter().find(|reply| reply.status() == Status::OK);
        record(fabric, id, Some(answer.and_then(|reply| reply.data().first_chunk().copied()).unwrap_or([0; 64])));
        Ok(())
    }
}

struct SetFdr10 {
    held: [u8; 64],
    enable: bool,
}

impl Job for SetFdr10 {
    fn name(&self) -> &'static str {
        "Set of MlnxExtPortInfo"
    }

    fn start(&mut self, _: &mut Fabric, id: PortId) -> Vec<Mad> {
        let mut mad = Mad::new(DIRECTED, Method::Set, MlnxExtPortInfo::ID, id.port.0.into());
        mad.data_mut().copy_from_slice(&self.held);
        let link_speed_enabled = if self.enable { FDR10 } else { 0 };
        let info =
            MlnxExtPortInfo { state_change_enable: 1, link_speed_enabled, ..MlnxExtPortInfo::decode(&self.held) };
        info.encode(mad.data_mut());
        vec![mad]
    }

    fn finish(&self, fabric: &mut Fabric, id: PortId, replies: &[Mad]) -> Result<(), Fault> {
        let Some(reply) = replies.first() else { return Ok(()) };
        if reply.status() == Status::OK && is_enabled(reply.data()) == Some(self.enable) {
            record(fabric, id, reply.data().first_chunk().copied());
        } else if let Some(port) = fabric.port_mut(id) {
            port.refused.insert(OptionalSetting::Fdr10);
        }
        Ok(())
    }

    fn abandon(&self, fabric: &mut Fabric, id: PortId) {
        record(fabric, id, None);
    }
}
