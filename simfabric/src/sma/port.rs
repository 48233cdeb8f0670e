//! PortInfo: what may be set, and the port's state machine.

use mad_wire::smp::{Capabilities, PhysState, PortInfo, PortState};
use mad_wire::{Key, LinkSpeed, LinkWidth, Mtu, PortNum, Status};

use super::{Exchange, Outcome, Refused, require};
use crate::device::PortId;
use crate::{Offence, PortField, Quirk};

/// The new value of a mask of enabled widths or speeds: 0 leaves it, and `all` stands for all that are supported.
fn enabled(name: &str, wanted: u8, present: u8, supported: u8, all: u8) -> Result<u8, Refused> {
    match wanted {
        0 => Ok(present),
        _ if wanted == all => Ok(supported),
        _ if wanted & !supported == 0 => Ok(wanted),
        _ => Err(Refused::out_of_range(format!("{name} is {wanted:#x}, and the port supports {supported:#x}"))),
    }
}

fn illegal(what: String) -> Refused {
    Refused { status: Status::INVALID_FIELD, blame: Some((Offence::IllegalState, what)) }
}

impl Exchange<'_> {
    /// On a host, port 0 stands for the one that the request came in by.
    pub(super) fn addressed_port(&self) -> Result<PortId, Refused> {
        match self.modifier() & !PortInfo::EXTENDED_SPEEDS {
            0 if !self.node().is_switch() => Ok(self.request.port),
            number => self.numbered(number.min(255) as u8),
        }
    }

    /// An agent from before the extended speeds takes their bit for part of the port's number. A manager may try a Get.
    fn check_extended_modifier(&self, id: PortId) -> Outcome {
        let capabilities = self.world.fabric[self.world.fabric.end_port(id)].info.capabilities;
        if self.modifier() & PortInfo::EXTENDED_SPEEDS == 0 || capabilities.contains(Capabilities::EXTENDED_SPEEDS) {
            Ok(())
        } else if self.is_set() {
            Err(Refused::out_of_range("bit 31 of the modifier is for ports with extended speeds".into()))
        } else {
            Err(Refused::blameless(Status::INVALID_FIELD))
        }
    }

    fn withholds_speeds(&self) -> bool {
        let node = self.node();
        let quirky = node.is_switch() && node.spec.device.withholds_extended_speeds && node.fastest >= LinkSpeed::Ndr;
        quirky && self.modifier() & PortInfo::EXTENDED_SPEEDS == 0
    }

    pub(super) fn port_info(&mut self) -> Outcome {
        let id = self.addressed_port()?;
        self.check_extended_modifier(id)?;
        let wanted = self.wanted::<PortInfo>();
        let state_before = self.world.fabric[id].info.state;
        let outcome = wanted.map_or(Ok(()), |wanted| self.set_port_info(id, &wanted));
        let fabric = &self.world.fabric;
        let mut info = PortInfo { local_port: fabric[self.request.port].number, ..fabric[id].info };
        info.client_reregister = wanted.is_some_and(|wanted| wanted.client_reregister);
        if self.has(id, Quirk::LateState) {
            info.state = state_before;
        }
        if !self.trusted {
            info.m_key = Key(0);
        }
        if self.withholds_speeds() {
            info.link_speed_ext_active = 0;
            info.link_speed_ext_supported = 0;
            info.link_speed_ext_enabled = 0;
            info.link_speed_ext2_active = 0;
            info.link_speed_ext2_supported = 0;
            info.link_speed_ext2_enabled = 0;
        }
        self.reply(&info).and(outcome)
    }

    /// Changes nothing unless all of `wanted` is valid.
    fn set_port_info(&mut self, id: PortId, wanted: &PortInfo) -> Outcome {
        let fabric = &self.world.fabric;
        let is_end_port = fabric.end_port(id) == id;
        let has_link = !self.is_base_port0(id);
        let mut info = fabric[id].info;
        if is_end_port {
            self.set_addresses(id, &mut info, wanted)?;
        }
        if has_link {
            self.set_link(id, &mut info, wanted)?;
            self.check_transition(id, wanted)?;
        }
        let before = self.world.fabric[id].info;
        let changes_settings = (info.neighbor_mtu, info.lid) != (before.neighbor_mtu, before.lid);
        if self.has(id, Quirk::SettingsApart) && changes_settings && wanted.state != PortState::NoChange {
            return Err(Refused::blameless(Status::INVALID_FIELD));
        }
        for quirk in self.world.fabric.quirks(id) {
            if matches!(quirk, Quirk::RefusesField(field) if field.differs(&before, &info)) {
                return Err(Refused::blameless(Status::INVALID_FIELD));
            }
        }
        let rates = |info: &PortInfo| (info.link_width_enabled, info.link_speed_enabled, info.link_speed_ext_enabled);
        if self.has(id, Quirk::RefusesLinkRates) && rates(&info) != rates(&before) {
            return Err(Refused::blameless(Status::INVALID_FIELD));
        }
        if self.has(id, Quirk::FixedMtu) && before.state.takes_data() {
            info.neighbor_mtu = before.neighbor_mtu;
        }
        let port = &mut self.world.fabric[id];
        port.info = info;
        if wanted.client_reregister && info.capabilities.contains(Capabilities::CLIENT_REREGISTER) {
            port.reregistrations += 1;
        }
        if is_end_port && info.lid.0.trailing_zeros() < info.lmc.into() {
            self.harm(&format!("LID {} is not aligned to LMC {}", info.lid, info.lmc));
        }
        if !is_end_port && self.withholds_speeds() {
            self.harm("without bit 31 of the modifier, this switch withholds its extended speeds");
        }
        if has_link {
            self.transition(id, wanted);
            // OpenSM counts on the response to Down showing Init, as ibsim's does.
            self.world.fabric.train(id, self.world.now);
        }
        Ok(())
    }

    fn set_addresses(&self, id: PortId, info: &mut PortInfo, wanted: &PortInfo) -> Outcome {
        for (name, new, old) in
            [("LID", wanted.lid, info.lid), ("MasterSMLID", wanted.master_sm_lid, info.master_sm_lid)]
        {
            require(new == old || new.is_unicast(), || format!("{name} {new} is not a unicast LID"))?;
        }
        require(wanted.lmc == 0 || !self.is_base_port0(id), || "a base port 0 has one LID".into())?;
        // A Set can only clear a count of violations.
        let count = |wanted: u16, present: u16| if wanted == 0 { 0 } else { present };
        *info = PortInfo {
            m_key: wanted.m_key,
            m_key_lease_period: wanted.m_key_lease_period,
            m_key_protect_bits: wanted.m_key_protect_bits,
            gid_prefix: wanted.gid_prefix,
            lid: wanted.lid,
            lmc: wanted.lmc,
            master_sm_lid: wanted.master_sm_lid,
            master_sm_sl: wanted.master_sm_sl,
            subnet_timeout: wanted.subnet_timeout,
            init_type_reply: wanted.init_type_reply,
            m_key_violations: count(wanted.m_key_violations, info.m_key_violations),
            p_key_violations: count(wanted.p_key_violations, info.p_key_violations),
            q_key_violations: count(wanted.q_key_violations, info.q_key_violations),
            ..*info
        };
        Ok(())
    }

    /// Enabled widths and speeds take effect when the link next trains.
    fn set_link(&self, id: PortId, info: &mut PortInfo, wanted: &PortInfo) -> Outcome {
        let mtu = wanted.neighbor_mtu;
        let vls = wanted.operational_vls;
        require((Mtu::B256..=info.mtu_cap).contains(&mtu), || format!("MTU {mtu} on a port of {}", info.mtu_cap))?;
        require(vls <= info.vl_cap, || format!("OperationalVLs {vls} is past VLCap {}", info.vl_cap))?;
        let width = wanted.link_width_enabled.0;
        let supported = info.link_width_supported.0;
        info.link_width_enabled =
            LinkWidth(enabled("LinkWidthEnabled", width, info.link_width_enabled.0, supported, 255)?);
        let speed = wanted.link_speed_enabled;
        let supported = info.link_speed_supported;
        info.link_speed_enabled = enabled("LinkSpeedEnabled", speed, info.link_speed_enabled, supported, 15)?;
        if !self.withholds_speeds() && info.link_speed_ext_supported != 0 {
            let present = info.link_speed_ext_enabled;
            let supported = info.link_speed_ext_supported;
            info.link_speed_ext_enabled = match wanted.link_speed_ext_enabled {
                none @ 30 => none,
                speed => enabled("LinkSpeedExtEnabled", speed, present, supported, 31)?,
            };
        }
        match wanted.link_down_default_state {
            PhysState::NoChange => {}
            state @ (PhysState::Sleep | PhysState::Polling) => info.link_down_default_state = state,
            state => return Err(Refused::out_of_range(format!("LinkDownDefaultState cannot be {state}"))),
        }
        *info = PortInfo {
            neighbor_mtu: mtu,
            operational_vls: if vls == 0 { info.operational_vls } else { vls },
            vl_high_limit: wanted.vl_high_limit,
            vl_stall_count: wanted.vl_stall_count,
            hoq_life: wanted.hoq_life,
            local_phy_errors: wanted.local_phy_errors,
            overrun_errors: wanted.overrun_errors,
            ..*info
        };
        if self.world.fabric.end_port(id) != id && self.node().spec.device.enforcement_cap > 0 {
            info.partition_enforcement_inbound = wanted.partition_enforcement_inbound;
            info.partition_enforcement_outbound = wanted.partition_enforcement_outbound;
        }
        Ok(())
    }

    fn check_transition(&self, id: PortId, wanted: &PortInfo) -> Outcome {
        use PortState::{Active, Armed, Down, Init, NoChange};
        let fabric = &self.world.fabric;
        let number = fabric[id].number;
        let present = fabric[id].info.state;
        match wanted.phys_state {
            PhysState::NoChange => {}
            PhysState::Sleep | PhysState::Polling | PhysState::Disabled
                if number != PortNum::MANAGEMENT && matches!(wanted.state, NoChange | Down) => {}
            state => return Err(illegal(format!("port {number} cannot be set to the physical state {state}"))),
        }
        match (present, wanted.state) {
            (_, NoChange | Down) | (Init, Armed) => Ok(()),
            (Armed, Active) if fabric[id].peer().is_some_and(|peer| fabric[peer].info.state == Init) => {
                Err(illegal(format!("port {number} cannot go Active while its peer is in Init")))
            }
            (Armed, Active) => Ok(()),
            // A Set that is repeated because its response was lost, or one that a pulled cable overtook.
            (Armed, Armed) | (Active, Active) | (Down, Armed | Active) => {
                Err(Refused::blameless(Status::INVALID_FIELD))
            }
            (_, state) => Err(illegal(format!("port {number} cannot go from {present} to {state}"))),
        }
    }

    fn transition(&mut self, id: PortId, wanted: &PortInfo) {
        let fabric = &mut self.world.fabric;
        let now = self.world.now;
        match (wanted.phys_state, wanted.state) {
            (PhysState::NoChange, PortState::NoChange) => {}
            (PhysState::NoChange, PortState::Down) if fabric[id].number == PortNum::MANAGEMENT => {
                fabric[id].info.state = PortState::Init;
            }
            (PhysState::NoChange, PortState::Down) => fabric.drop_link(id, now),
            (PhysState::NoChange, state) => {
                fabric[id].info.state = state;
                if state == PortState::Active { self.judge_activation(id) } else { self.judge_arming(id) }
            }
            (physical, _) => {
                fabric.drop_link(id, now);
                // A sleeping port wakes when its peer polls.
                fabric[id].info.phys_state = if physical == PhysState::Sleep { PhysState::Polling } else { physical };
            }
        }
    }

    /// From Armed on, a port trains its link again if some lane of its own gets no flow control.
    fn judge_arming(&mut self, id: PortId) {
        let fabric = &self.world.fabric;
        let number = fabric[id].number;
        let vls = fabric[id].info.operational_vls;
        if let Some(fewer) = fabric[id].peer().map(|peer| fabric[peer].info.operational_vls).filter(|&peer| peer < vls)
        {
            let what = format!("port {number} was armed with OperationalVLs {vls}, and its peer has only {fewer}");
            self.world.violate(self.request, Offence::UnequalVls, &what);
        }
    }

    fn judge_activation(&mut self, id: PortId) {
        let fabric = &self.world.fabric;
        let number = fabric[id].number;
        let info = fabric[id].info;
        let peer = fabric[id].peer().map(|peer| fabric[peer].info);
        if fabric.end_port(id) == id && !info.lid.is_unicast() {
            self.harm(&format!("port {number} went Active without a LID"));
        }
        let Some(peer) = peer else { return };
        let [(mtu, vls), (peer_mtu, peer_vls)] = [info, peer].map(|end| (end.neighbor_mtu, end.operational_vls));
        // No manager can make two ends agree that both refuse to change.
        let is_fixed = |field| {
            let mut ends = [Some(id), self.world.fabric[id].peer()].into_iter().flatten();
            ends.all(|end| self.has(end, Quirk::RefusesField(field)))
        };
        let is_mtu_fixed = is_fixed(PortField::NeighborMtu);
        let are_vls_fixed = is_fixed(PortField::OperationalVls);
        if mtu != peer_mtu && !is_mtu_fixed {
            let what = format!("port {number} went Active with MTU {mtu}, and its peer has {peer_mtu}");
            self.world.violate(self.request, Offence::UnequalMtus, &what);
        }
        if vls != peer_vls && !are_vls_fixed {
            self.harm(&format!("port {number} went Active with OperationalVLs {vls}, and its peer has {peer_vls}"));
        }
    }
}
