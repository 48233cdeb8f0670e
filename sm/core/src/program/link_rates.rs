//! The widths and speeds at which a link may train: LinkWidthEnabled, LinkSpeedEnabled and LinkSpeedExtEnabled.
//!
//! The ports that get each are those of `osm_link_mgr.c`. As there, a link keeps its rate until it next trains. Each
//! field goes in a Set of its own after the port's other settings, so a refusal is of that field alone.

use mad_wire::smp::{Capabilities, Capabilities2, PortInfo};
use mad_wire::{LinkSpeed, LinkWidth, Mad, PortNum, Status};
use sm_config::{Enabled, LinkRates};

use super::{Change, Context, Doubt, Job, Routes, Step, Table, fdr10};
use crate::fabric::{Fabric, Located, Node, OptionalSetting, PortId, PortSettings};
use crate::smp::{DIRECTED, Fault};

/// In LinkSpeedExtEnabled: no extended speed.
const NO_EXTENDED_SPEED: u8 = 30;
const WIDTH_2X: u8 = 16;

/// The three fields of PortInfo that limit a link's rate.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Field {
    Width,
    Speed,
    ExtendedSpeed,
}

impl Field {
    const ALL: [Field; 3] = [Field::Width, Field::Speed, Field::ExtendedSpeed];

    fn setting(self) -> OptionalSetting {
        match self {
            Field::Width => OptionalSetting::LinkWidthEnabled,
            Field::Speed => OptionalSetting::LinkSpeedEnabled,
            Field::ExtendedSpeed => OptionalSetting::LinkSpeedExtEnabled,
        }
    }

    fn choice(self, rates: &LinkRates) -> Enabled {
        match self {
            Field::Width => rates.widths,
            Field::Speed => rates.speeds,
            Field::ExtendedSpeed => rates.extended_speeds,
        }
    }

    /// In a Set: all that the port supports.
    fn code_for_all(self) -> u8 {
        match self {
            Field::Width => 255,
            Field::Speed => 15,
            Field::ExtendedSpeed => 31,
        }
    }

    fn supported(self, info: &PortInfo) -> u8 {
        match self {
            Field::Width => info.link_width_supported.0,
            Field::Speed => info.link_speed_supported,
            Field::ExtendedSpeed => info.link_speed_ext_supported,
        }
    }

    /// As a plain mask, also where the port repeats the code that it was sent.
    fn enabled(self, info: &PortInfo) -> u8 {
        let code = match self {
            Field::Width => info.link_width_enabled.0,
            Field::Speed => info.link_speed_enabled,
            Field::ExtendedSpeed if info.link_speed_ext_enabled == NO_EXTENDED_SPEED => 0,
            Field::ExtendedSpeed => info.link_speed_ext_enabled,
        };
        if code == self.code_for_all() { self.supported(info) } else { code }
    }

    fn put(self, code: u8, info: &mut PortInfo) {
        match self {
            Field::Width => info.link_width_enabled = LinkWidth(code),
            Field::Speed => info.link_speed_enabled = code,
            Field::ExtendedSpeed => info.link_speed_ext_enabled = code,
        }
    }

    fn describe(self, mask: u8) -> String {
        let speeds: &[LinkSpeed] = match self {
            _ if mask == 0 => return "none".into(),
            Field::Width => return LinkWidth(mask).to_string(),
            Field::Speed => &PortInfo::BASE_SPEEDS,
            Field::ExtendedSpeed => &PortInfo::EXT_SPEEDS,
        };
        let members = speeds.iter().enumerate().filter(|(bit, _)| mask >> bit & 1 != 0);
        members.map(|(_, speed)| speed.to_string()).collect::<Vec<_>>().join(" or ")
    }
}

/// What a field is due for.
enum Due {
    /// `code` is what is sent, and `mask` what the port should then show.
    Set { code: u8, mask: u8 },
    /// The port supports none of the chosen values, or none that its peer does. With those the link would not train
    /// again, and no SMP could put that right.
    Impossible,
}

fn has_extended_speeds((id, node, _): Located) -> bool {
    node.end_port(id.port).is_some_and(|port| port.info.capabilities.contains(Capabilities::EXTENDED_SPEEDS))
}

fn knows_2x((id, node, _): Located) -> bool {
    node.end_port(id.port).is_some_and(|port| port.info.capabilities2.contains(Capabilities2::WIDTH_2X))
}

/// What this field of a port needs, or `None` if it is as planned or the plan has no say in it.
fn due(Context { fabric, plan }: Context, located @ (id, node, port): Located, field: Field) -> Option<Due> {
    let choice = field.choice(&plan.link_rates);
    if matches!(choice, Enabled::Unset | Enabled::Keep) || port.refused.contains(field.setting()) {
        return None;
    }
    let far = port.peer.and_then(|peer| fabric.locate(peer)).filter(|(_, _, far)| far.is_read());
    let has_link = far.is_some() || (id.port == PortNum::MANAGEMENT && !node.is_base_port0(id.port));
    if !has_link || !port.info.state.is_up() || plan.port_settings(fabric, located).is_none() {
        return None;
    }
    if field == Field::ExtendedSpeed && !(has_extended_speeds(located) && far.is_some_and(has_extended_speeds)) {
        return None;
    }
    let supported = field.supported(&port.info);
    let (code, mask) = match (choice, field) {
        (Enabled::Only(0), Field::ExtendedSpeed) => (NO_EXTENDED_SPEED, 0),
        (Enabled::Only(chosen), Field::Width) if chosen & WIDTH_2X != 0 && !knows_2x(located) => return None,
        (Enabled::Only(chosen), _) => {
            // Two ends with no extended speed in common still have the others.
            let shared = match far {
                Some((_, _, far)) if field != Field::ExtendedSpeed => supported & field.supported(&far.info),
                _ => supported,
            };
            if chosen & shared == 0 {
                return Some(Due::Impossible);
            }
            (chosen & supported, chosen & supported)
        }
        _ => (field.code_for_all(), supported),
    };
    (field.enabled(&port.info) != mask).then_some(Due::Set { code, mask })
}

pub(super) struct LinkRatesTable;

impl Table for LinkRatesTable {
    fn next_step(&self, context: Context, located @ (_, _, port): Located, _: Routes) -> Step {
        for field in Field::ALL {
            let Some(due) = due(context, located, field) else { continue };
            // A Set of PortInfo writes every field, so it repeats the settings that the port has taken.
            let settings = context.plan.port_settings(context.fabric, located);
            let Some(settings) = settings.filter(|settings| port.has_settings(settings)) else { break };
            return Step::Send(Box::new(SetEnabled { field, due, settings }));
        }
        Step::Nothing
    }

    fn preview(&self, context: Context, located @ (_, _, port): Located, changes: &mut Vec<Change>) {
        for field in Field::ALL {
            if let Some(Due::Set { mask, .. }) = due(context, located, field) {
                let before = field.describe(field.enabled(&port.info));
                let after = field.describe(mask);
                changes.push(Change::Value { setting: field.setting(), before, after });
            }
        }
    }

    fn forget(&self, node: &mut Node, id: PortId, _: Doubt) {
        let Some(port) = node.port_mut(id.port) else { return };
        for field in Field::ALL {
            port.refused.remove(field.setting());
        }
    }
}

/// Sets one field. Where that is impossible, it only reads the port, and notes the field as not taken.
struct SetEnabled {
    field: Field,
    due: Due,
    settings: PortSettings,
}

impl Job for SetEnabled {
    fn name(&self) -> &'static str {
        "Set of its enabled widths and speeds"
    }

    fn start(&mut self, fabric: &mut Fabric, id: PortId) -> Vec<Mad> {
        let Some((_, node, port)) = fabric.locate(id) else { return Vec::new() };
        let modifier = node.port_info_modifier(id.port);
        let Due::Set { code, .. } = self.due else { return vec![Mad::get::<PortInfo>(DIRECTED, modifier)] };
        let mut info = self.settings.onto(&port.info);
        self.field.put(code, &mut info);
        vec![Mad::set(DIRECTED, modifier, &info)]
    }

    fn finish(&self, fabric: &mut Fabric, id: PortId, replies: &[Mad]) -> Result<(), Fault> {
        let (Some(reply), Some(known)) = (replies.first(), fabric.port(id)) else { return Ok(()) };
        let info: PortInfo = reply.attribute();
        let is_accepted = reply.status() == Status::OK;
        // A link that fell meanwhile is left as it was known, for discovery to find with all that follows from it.
        if is_accepted && info.state != known.info.state {
            return Err(Fault::State { is: info.state, wanted: known.info.state });
        }
        if is_accepted {
            fabric.record_port_info(id, info);
        }
        let is_taken = matches!(self.due, Due::Set { mask, .. } if is_accepted && self.field.enabled(&info) == mask);
        if !is_taken && let Some(port) = fabric.port_mut(id) {
            port.refused.insert(self.field.setting());
        }
        Ok(())
    }
}

/// The cables that still run at a width or a speed which one of their ends has been told not to use.
pub(crate) fn links_past_their_limits(Context { fabric, plan }: Context) -> Vec<PortId> {
    let rates = &plan.link_rates;
    if *rates == LinkRates::default() {
        return Vec::new();
    }
    let is_limited = |field: Field| matches!(field.choice(rates), Enabled::Only(_));
    let is_past = |id: PortId| {
        let Some((_, node, port)) = fabric.locate(id) else { return false };
        let excludes = |field: Field, active: u8| is_limited(field) && field.enabled(&port.info) & active == 0;
        let is_too_fast = match node.speed(id.port) {
            Some(LinkSpeed::Sdr | LinkSpeed::Ddr | LinkSpeed::Qdr) => {
                excludes(Field::Speed, port.info.link_speed_active)
            }
            Some(LinkSpeed::Fdr10) => fdr10::is_disabled(node, id.port),
            Some(LinkSpeed::Fdr | LinkSpeed::Edr | LinkSpeed::Hdr | LinkSpeed::Ndr) => {
                excludes(Field::ExtendedSpeed, port.info.link_speed_ext_active)
            }
            Some(LinkSpeed::Xdr | LinkSpeed::Unknown(_)) | None => false,
        };
        is_too_fast || excludes(Field::Width, port.info.link_width_active.0)
    };
    fabric.links().filter(|&(near, far)| is_past(near) || is_past(far)).map(|(near, _)| near).collect()
}
