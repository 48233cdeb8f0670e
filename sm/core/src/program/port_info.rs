//! PortInfo: which port gets which settings, and when it may go from Init to Armed to Active.
//!
//! A port is first sent its settings and its new state in one Set. Each refusal leads to a more careful [`SetStyle`],
//! which ends with the fields that the port objects to left out and reported. OpenSM likewise carries on when a device
//! refuses an optional setting (`osm_link_mgr.c`).

use std::sync::Arc;

use mad_wire::smp::{Capabilities, PortInfo, PortState};
use mad_wire::{Mad, Mtu, PKey, PortNum, Status};

use super::{Change, Context, Doubt, Job, Routes, Step, TABLES, Table, require_success};
use crate::fabric::{
    Fabric, Located, Node, Obstacle, OptionalSetting, OptionalSettings, Port, PortId, PortSettings, SetStyle,
};
use crate::smp::{DIRECTED, Fault};

pub(super) struct PortInfoTable;

impl Table for PortInfoTable {
    fn next_step(&self, context: Context, located @ (id, node, port): Located, routes: Routes) -> Step {
        if faces_duplicate(context, located) {
            return Step::Send(Box::new(TakeDown));
        }
        let Some(settings) = context.plan.port_settings(context.fabric, located) else { return Step::Nothing };
        let link = Link::of(context, located, settings);
        let set = if link.is_to_be_armed() { link.arming() } else { link.activation() };
        let Some(mut set) = set else { return Step::Nothing };
        // Hosts ask the SA the moment that they go Active or learn of a new master, and send when it answers.
        let is_host_link = id.port != PortNum::MANAGEMENT && !context.fabric.is_trunk(id);
        let wakes_host = set.state == PortState::Active || (port.is_active() && !node.is_switch());
        if routes == Routes::NotYet && is_host_link && wakes_host {
            return Step::AwaitRoutes;
        }
        // A switch cannot wait so long for its settings, since its traps go to the master that they name.
        if routes == Routes::NotYet && set.reregister {
            if set.state == PortState::NoChange && port.has_settings(&settings) {
                return Step::AwaitRoutes;
            }
            set.reregister = false;
        }
        Step::Send(Box::new(set.in_style_of(port)))
    }

    /// An end port needs a LID.
    fn allows_traffic(&self, context: Context, (id, node, _): Located) -> bool {
        !node.is_end_port(id.port) || context.plan.lids.of(id).is_some()
    }

    fn preview(&self, context: Context, located @ (_, _, port): Located, changes: &mut Vec<Change>) {
        if faces_duplicate(context, located) {
            changes.push(Change::State { before: port.info.state, after: PortState::Down });
            return;
        }
        let Some(after) = context.plan.port_settings(context.fabric, located) else { return };
        let far = port.peer.and_then(|peer| context.fabric.port(peer));
        if let Some(far) = far.filter(|far| far.is_read()) {
            if port.info.state.is_up() && !port.is_active() {
                changes.push(Change::State { before: port.info.state, after: PortState::Active });
            }
            let vls = port.vls_with(far, context.plan.vl_limit);
            let is_refused = [port, far].iter().any(|end| end.refused.contains(OptionalSetting::OperationalVls));
            if vls != after.operational_vls && !is_refused {
                changes.push(Change::VlsAtNextLinkUp { before: after.operational_vls, after: vls });
            }
        }
        if port.has_settings(&after) {
            return;
        }
        let before = port.held_settings();
        if before.lid != after.lid {
            changes.push(Change::Lid { before: before.lid, after: after.lid });
        }
        if before.lmc != after.lmc {
            changes.push(Change::Lmc { before: before.lmc, after: after.lmc });
        }
        if before.master_sm_lid != after.master_sm_lid {
            changes.push(Change::SmLid { before: before.master_sm_lid, after: after.master_sm_lid });
        }
        if before.gid_prefix != after.gid_prefix {
            changes.push(Change::Prefix { before: before.gid_prefix, after: after.gid_prefix });
        }
        if before.m_key != after.m_key {
            changes.push(Change::MKey);
        }
        if before.m_key_lease_period != after.m_key_lease_period {
            changes.push(Change::MKeyLease { before: before.m_key_lease_period, after: after.m_key_lease_period });
        }
        if before.m_key_protect_bits != after.m_key_protect_bits {
            changes.push(Change::MKeyProtection { before: before.m_key_protect_bits, after: after.m_key_protect_bits });
        }
        for setting in differing(&before, &after) {
            changes.push(match setting {
                OptionalSetting::MasterSmSl => Change::SmSl { before: before.master_sm_sl, after: after.master_sm_sl },
                OptionalSetting::NeighborMtu => Change::Mtu { before: before.neighbor_mtu, after: after.neighbor_mtu },
                OptionalSetting::OperationalVls => {
                    Change::Vls { before: before.operational_vls, after: after.operational_vls }
                }
                setting => Change::Value { setting, before: before.show(setting), after: after.show(setting) },
            });
        }
    }

    fn forget(&self, node: &mut Node, id: PortId, doubt: Doubt) {
        let Some(port) = node.port_mut(id.port) else { return };
        if matches!(doubt, Doubt::LinkLost | Doubt::Reset) {
            port.settings = None;
        }
        port.set_style = SetStyle::Together;
        for setting in OptionalSetting::ALL.into_iter().filter(|setting| setting.is_of_port_info()) {
            port.refused.remove(setting);
        }
    }
}

/// The optional fields in which two settings differ.
fn differing(held: &PortSettings, wanted: &PortSettings) -> impl Iterator<Item = OptionalSetting> {
    OptionalSetting::ALL.into_iter().filter(|setting| {
        let mut changed = *held;
        setting.copy(wanted, &mut changed);
        changed != *held
    })
}

/// Whether a duplicate of another device is in use behind this switch port, as after two fabrics were joined. No policy
/// covers it, so it must not keep the partitions that it has.
fn faces_duplicate(context: Context, (_, node, port): Located) -> bool {
    let is_duplicate = matches!(port.obstacle.as_deref(), Some(Obstacle::Duplicate { .. }))
        || context.plan.lids.duplicates.iter().any(|pair| Some(pair.0) == port.peer);
    is_duplicate && node.is_switch() && port.info.state.takes_data()
}

/// Whether the port has these OperationalVLs, as read or as acknowledged, or will not change its own.
fn has_vls(port: &Port, vls: u8) -> bool {
    port.info.operational_vls == vls
        || port.settings.as_ref().is_some_and(|settings| settings.operational_vls == vls)
        || port.refused.contains(OptionalSetting::OperationalVls)
}

/// The same for NeighborMTU.
fn has_mtu(port: &Port, mtu: Mtu) -> bool {
    port.info.neighbor_mtu == mtu
        || port.settings.as_ref().is_some_and(|settings| settings.neighbor_mtu == mtu)
        || port.refused.contains(OptionalSetting::NeighborMtu)
}

fn agrees_with(port: &Port, settings: &PortSettings) -> bool {
    has_mtu(port, settings.neighbor_mtu) && has_vls(port, settings.operational_vls)
}

/// A port with its planned settings and the far end of its cable.
struct Link<'a> {
    context: Context<'a>,
    near: Located<'a>,
    far: Option<Located<'a>>,
    settings: PortSettings,
}

impl<'a> Link<'a> {
    fn of(context: Context<'a>, near: Located<'a>, settings: PortSettings) -> Link<'a> {
        Link { context, near, far: near.2.peer.and_then(|peer| context.fabric.locate(peer)), settings }
    }

    /// Whether this end may carry traffic, as far as each of its tables is concerned.
    fn is_safe(&self, end: Located) -> bool {
        TABLES.iter().all(|table| table.allows_traffic(self.context, end))
    }

    /// A packet from an Active peer makes an Armed port Active, so neither end is armed until both are safe.
    fn are_both_ends_safe(&self) -> bool {
        self.is_safe(self.near) && self.far.is_none_or(|far| self.is_safe(far))
    }

    fn set(&self, state: PortState) -> SetPort {
        SetPort { settings: self.settings, state, reregister: false, trying: None, is_complete: true }
    }

    fn is_to_be_armed(&self) -> bool {
        let (id, _, port) = self.near;
        // An earlier manager may have armed one end with other VLs, or the far end may have refused these.
        let is_misarmed = self.far.is_some() && !agrees_with(port, &self.settings);
        match port.info.state {
            PortState::Armed => is_misarmed,
            PortState::Active => false,
            // Port 0 needs its LID in any state, for the switch to send traps.
            state => state == PortState::Init || id.port == PortNum::MANAGEMENT,
        }
    }

    /// An Armed port expects flow control on each of its VLs, and trains the link again without. So where the VLs
    /// change, a port is armed only once its peer has the new ones.
    fn arming(&self) -> Option<SetPort> {
        let (id, _, port) = self.near;
        let vls = self.settings.operational_vls;
        let is_peer_ready = self.far.is_none_or(|(.., far)| far.is_active() || has_vls(far, vls));
        // If both ends change, one of them has to start.
        let starts = !has_vls(port, vls) && Some(id) <= port.peer;
        let state = match port.info.state {
            PortState::Init if is_peer_ready => PortState::Armed,
            PortState::Init if !starts => return None,
            _ if port.has_settings(&self.settings) => return None,
            _ => PortState::NoChange,
        };
        self.are_both_ends_safe().then(|| self.set(state))
    }

    /// Takes an Armed port to Active, or corrects the settings of one that stays as it is. An end port that goes
    /// Active, or whose master is new, is told to register with the SA again.
    fn activation(&self) -> Option<SetPort> {
        let (id, node, port) = self.near;
        if !port.info.state.takes_data() {
            return None;
        }
        let is_peer_ready = match self.far {
            Some((.., far)) => far.is_active() || (far.info.state.takes_data() && agrees_with(far, &self.settings)),
            None => id.port == PortNum::MANAGEMENT,
        };
        let goes_active = !port.is_active() && is_peer_ready && self.are_both_ends_safe();

        let is_end_port = node.is_end_port(id.port);
        let has_new_master = self.settings.master_sm_lid != port.info.master_sm_lid || !port.has_reregistered;
        let reregister = is_end_port
            && port.info.capabilities.contains(Capabilities::CLIENT_REREGISTER)
            && (goes_active || (port.is_active() && has_new_master));
        // Enforcement must not be turned on over a table that is not there yet.
        let is_corrected =
            || (reregister || !port.has_settings(&self.settings)) && (is_end_port || self.is_safe(self.near));
        let state = if goes_active { PortState::Active } else { PortState::NoChange };
        let mut set = SetPort { reregister, ..self.set(state) };
        // A far end that is Active already may yet refuse a new MTU, so the link comes into use with the one it has.
        if let Some((.., far)) = self.far.filter(|(.., far)| goes_active && !has_mtu(far, self.settings.neighbor_mtu)) {
            set.settings.neighbor_mtu = port.mtu_with(far, Some(far.info.neighbor_mtu));
        }
        (goes_active || is_corrected()).then_some(set)
    }
}

/// One Set of a port's settings.
struct SetPort {
    settings: PortSettings,
    state: PortState,
    reregister: bool,
    /// The one optional field that it changes, to learn whether the port takes that.
    trying: Option<OptionalSetting>,
    /// Whether `settings` are all that is planned for the port.
    is_complete: bool,
}

impl SetPort {
    /// The next part of this Set, for a port that has refused it whole.
    fn in_style_of(self, port: &Port) -> SetPort {
        let settings_alone = SetPort { state: PortState::NoChange, reregister: false, ..self };
        let held = PortSettings::of(&port.info);
        let trying = match port.set_style {
            SetStyle::Together => return self,
            SetStyle::Apart if port.settings.as_deref() == Some(&self.settings) => return self,
            SetStyle::Apart => return settings_alone,
            SetStyle::RequiredOnly => None,
            SetStyle::FieldByField(tried) => {
                let untried = differing(&held, &self.settings).find(|&setting| !tried.contains(setting));
                if untried.is_none() {
                    return settings_alone;
                }
                untried
            }
        };
        let mut settings = self.settings;
        for setting in OptionalSetting::ALL.into_iter().filter(|&setting| Some(setting) != trying) {
            setting.copy(&held, &mut settings);
        }
        SetPort { settings, trying, is_complete: false, ..settings_alone }
    }

    /// Moves the port on to the next [`SetStyle`]. It gives a fault when no more careful one is left.
    fn on_refusal(&self, port: &mut Port, replies: &[Mad]) -> Result<(), Fault> {
        let changes_state = self.state != PortState::NoChange;
        port.set_style = match (port.set_style, self.trying) {
            // The refusal may also mean that an earlier try got through, and only its reply was lost. Either way the
            // reply to the settings alone gives the state.
            (SetStyle::Together, _) if changes_state => {
                port.settings = None;
                SetStyle::Apart
            }
            (SetStyle::Apart, _) if changes_state => return Err(Fault::RefusesState(self.state)),
            (SetStyle::Together | SetStyle::Apart, _) => SetStyle::RequiredOnly,
            (SetStyle::FieldByField(mut tried), Some(setting)) => {
                port.refused.insert(setting);
                tried.insert(setting);
                SetStyle::FieldByField(tried)
            }
            (SetStyle::RequiredOnly | SetStyle::FieldByField(_), _) => {
                port.set_style = SetStyle::Together;
                return require_success(self, replies);
            }
        };
        Ok(())
    }

    fn on_success(&self, port: &mut Port, settings: Arc<PortSettings>) {
        port.has_reregistered |= self.reregister;
        port.settings = self.is_complete.then_some(settings);
        port.set_style = match (port.set_style, self.trying) {
            (SetStyle::RequiredOnly, _) => SetStyle::FieldByField(OptionalSettings::default()),
            (SetStyle::FieldByField(mut tried), Some(setting)) => {
                tried.insert(setting);
                SetStyle::FieldByField(tried)
            }
            (SetStyle::FieldByField(_), None) => SetStyle::Apart,
            (style, _) => style,
        };
    }
}

impl Job for SetPort {
    fn name(&self) -> &'static str {
        "Set of PortInfo"
    }

    fn start(&mut self, fabric: &mut Fabric, id: PortId) -> Vec<Mad> {
        let Some((_, node, port)) = fabric.locate(id) else { return Vec::new() };
        let info = PortInfo { state: self.state, client_reregister: self.reregister, ..self.settings.onto(&port.info) };
        vec![Mad::set(DIRECTED, node.port_info_modifier(id.port), &info)]
    }

    fn finish(&self, fabric: &mut Fabric, id: PortId, replies: &[Mad]) -> Result<(), Fault> {
        let (Some(reply), Some((_, node, before))) = (replies.first(), fabric.locate(id)) else { return Ok(()) };
        if reply.status() != Status::OK {
            return fabric.port_mut(id).map_or(Ok(()), |port| self.on_refusal(port, replies));
        }
        let info: PortInfo = reply.attribute();
        let wanted = if self.state == PortState::NoChange { before.info.state } else { self.state };
        // A link that fell, or whose agent answers before it acts, is left as it was known, for discovery to find with
        // all that follows from it.
        if info.state.code() < wanted.code() && !node.is_base_port0(id.port) {
            if let Some(port) = fabric.port_mut(id) {
                port.has_reregistered |= self.reregister;
            }
            return Err(Fault::State { is: info.state, wanted });
        }
        let sent = &self.settings;
        let has_addresses = !node.is_end_port(id.port)
            || (info.lid, info.lmc, info.master_sm_lid) == (sent.lid, sent.lmc, sent.master_sm_lid);
        let is_adapter = !node.is_switch();
        let settings = node.share(self.settings, |port| port.settings.as_ref());
        fabric.record_port_info(id, info);
        let port = match fabric.port_mut(id) {
            Some(port) if has_addresses => port,
            _ => return Err(Fault::NotTaken { what: "its LID, LMC or SM LID" }),
        };
        // An adapter that reboots while in Init shows no sign of it, but has lost its P_Keys. From Armed on it would.
        // A table with only full membership of the default partition is the one that it starts with, so that is no loss.
        let has_keys_to_lose = port.pkeys.as_deref().is_some_and(|keys| keys != [PKey::DEFAULT.full()]);
        port.doubts_pkeys |= is_adapter && self.state == PortState::Armed && has_keys_to_lose;
        self.on_success(port, settings);
        Ok(())
    }
}

/// Has a link go Down, from where it comes back to Init by itself.
struct TakeDown;

impl Job for TakeDown {
    fn name(&self) -> &'static str {
        "Set of PortInfo"
    }

    fn start(&mut self, fabric: &mut Fabric, id: PortId) -> Vec<Mad> {
        let Some((_, node, port)) = fabric.locate(id) else { return Vec::new() };
        let info = PortInfo { state: PortState::Down, ..port.info.unchanged() };
        vec![Mad::set(DIRECTED, node.port_info_modifier(id.port), &info)]
    }

    /// Until discovery has seen the link fall, the port counts as one that is still in use.
    fn finish(&self, _: &mut Fabric, _: PortId, replies: &[Mad]) -> Result<(), Fault> {
        require_success(self, replies)?;
        Err(Fault::State { is: PortState::Active, wanted: PortState::Init })
    }
}
