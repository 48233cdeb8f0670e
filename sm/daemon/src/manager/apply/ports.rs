//! Which ports get which settings, and when each may go from Init to Armed to Active.

use std::collections::BTreeSet;

use mad_wire::PortNum;
use mad_wire::smp::{Capabilities, PortState};
use sm_core::fabric::{Located, Obstacle, Port, PortId};
use sm_core::plan::{Plan, pkey_table};

use super::Applier;
use super::port_info::Job;

/// Whether the port has these OperationalVLs, as read or as acknowledged.
fn has_lanes(port: &Port, lanes: u8) -> bool {
    port.info.operational_vls == lanes || port.settings.is_some_and(|settings| settings.operational_vls == lanes)
}

impl Applier<'_> {
    fn far_end(&self, port: &Port) -> Option<Located<'_>> {
        self.site.fabric.locate(port.peer?)
    }

    /// Whether the port is known to hold no P_Key but those of the policy, and has a LID if it needs one.
    fn is_safe(&self, plan: &Plan, (id, node, port): Located) -> bool {
        let table = pkey_table(&self.site.fabric, &plan.members, &self.config.policy, (id, node, port));
        let has_lid = !node.is_end_port(id.port) || plan.lids.of(id).is_some();
        has_lid && table.is_none_or(|table| port.pkeys.as_deref() == Some(&*table))
    }

    fn is_link_safe(&self, plan: &Plan, near @ (.., port): Located) -> bool {
        self.is_safe(plan, near) && self.far_end(port).is_none_or(|far| self.is_safe(plan, far))
    }

    /// Gives the ports in Init their settings and arms them. A packet from an Active peer makes an Armed port Active,
    /// so neither end of a cable is armed until both hold the right P_Keys.
    ///
    /// An Armed port also expects flow control on each of its lanes, and trains the link again without. So where the
    /// lanes change, a port is armed only once its peer has the new ones.
    pub async fn arm(&mut self, plan: &Plan, ports: &[PortId]) {
        let (mut ready, mut waiting) = (Vec::new(), Vec::new());
        for near @ (id, _, port) in self.usable(ports) {
            let Some(job) = self.arming(plan, near) else { continue };
            if job.state == PortState::NoChange || self.peer_has_lanes(&job) {
                ready.push(job);
                continue;
            }
            // If both ends change, one of them has to start.
            if !has_lanes(port, job.settings.operational_vls) && Some(id) <= port.peer {
                ready.push(Job { state: PortState::NoChange, ..job });
            }
            waiting.push(job);
        }
        while !ready.is_empty() {
            self.set_ports("arming ports", ready).await;
            ready = waiting.extract_if(.., |job| self.is_port_usable(job.id) && self.peer_has_lanes(job)).collect();
        }
    }

    fn arming(&self, plan: &Plan, near @ (id, node, port): Located) -> Option<Job> {
        // Port 0 needs its LID in any state, for the switch to send traps.
        let is_unaddressed = match id.port == PortNum::MANAGEMENT {
            true if node.is_base_port0(id.port) => !port.info.lid.is_unicast(),
            is_port0 => is_port0 && !port.info.state.is_up(),
        };
        let state = match port.info.state {
            _ if is_unaddressed => PortState::NoChange,
            PortState::Init => PortState::Armed,
            PortState::Armed => PortState::NoChange,
            _ => return None,
        };
        let settings = self.wanted(plan, near)?;
        // An earlier manager may have armed one end with other lanes.
        let is_due = port.info.state != PortState::Armed || !has_lanes(port, settings.operational_vls);
        (is_due && self.is_link_safe(plan, near)).then_some(Job { id, settings, state, reregister: false })
    }

    fn peer_has_lanes(&self, job: &Job) -> bool {
        let far = self.site.fabric.port(job.id).and_then(|port| self.far_end(port));
        far.is_none_or(|(.., far)| far.is_active() || has_lanes(far, job.settings.operational_vls))
    }

    /// Takes back to Init the links on which a duplicate of another device is already in use, as after two fabrics were
    /// joined. No policy covers it, so it must not keep the partitions that it has.
    pub async fn shut_out_duplicates(&mut self, plan: &Plan, ports: &[PortId]) -> Vec<PortId> {
        let is_due = |(_, node, port): Located| {
            let is_duplicate = matches!(port.obstacle.as_deref(), Some(Obstacle::Duplicate { .. }))
                || plan.lids.duplicates.iter().any(|pair| Some(pair.0) == port.peer);
            is_duplicate && node.is_switch() && port.info.state.takes_data()
        };
        let is_due = |&id: &PortId| self.site.fabric.locate(id).is_some_and(is_due) && self.is_port_usable(id);
        let due: Vec<PortId> = ports.iter().copied().filter(is_due).collect();
        self.take_down(&due).await;
        due
    }

    /// Takes Armed ports to Active, and corrects the settings of those that stay as they are. End ports that go Active,
    /// or that are in `reregister`, are told to register with the SA again.
    pub async fn activate(&mut self, plan: &Plan, ports: &[PortId], reregister: &mut BTreeSet<PortId>) {
        let jobs = self.usable(ports).filter_map(|port| self.activation(plan, port, reregister)).collect();
        self.set_ports("activating ports", jobs).await;
        for id in ports.iter().filter(|id| self.is_port_usable(**id) && !self.failures.forbidden) {
            reregister.remove(id);
        }
    }

    fn activation(&self, plan: &Plan, near @ (id, node, port): Located, reregister: &BTreeSet<PortId>) -> Option<Job> {
        let settings = port.info.state.takes_data().then(|| self.wanted(plan, near))??;
        let is_peer_ready = || match self.far_end(port) {
            Some((.., far)) => far.info.state.takes_data(),
            None => id.port == PortNum::MANAGEMENT,
        };
        let goes_active = !port.is_active() && is_peer_ready() && self.is_link_safe(plan, near);

        let is_end_port = node.is_end_port(id.port);
        let has_new_master = settings.master_sm_lid != port.info.master_sm_lid;
        let reregister = is_end_port
            && port.info.capabilities.contains(Capabilities::CLIENT_REREGISTER)
            && (goes_active || port.is_active() && (has_new_master || reregister.contains(&id)));
        // Enforcement must not be turned on over a table that is not there yet.
        let is_corrected = || (reregister || !settings.are_on(port)) && (is_end_port || self.is_safe(plan, near));
        let state = if goes_active { PortState::Active } else { PortState::NoChange };
        (goes_active || is_corrected()).then_some(Job { id, settings, state, reregister })
    }
}
