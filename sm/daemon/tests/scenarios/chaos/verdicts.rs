//! What has to hold once the faults are over.

use std::collections::{BTreeMap, BTreeSet};

use mad_wire::smp::SmState;
use mad_wire::{Guid, Key, Lid, Mtu, PKey};
use simfabric::{Offence, PortRef};

use super::run::{Run, SmHost, host_ports};
use super::tenants::Tenants;
use crate::lab::{Manager, wait};

impl Run {
    /// The nodes that links join to this one.
    fn part_of(&self, node: Guid) -> BTreeSet<Guid> {
        let ends = self
            .sim
            .cables()
            .into_iter()
            .map(|cable| cable.ends[0])
            .filter(|&end| self.sim.port_info(end).state.is_up());
        let links: Vec<[Guid; 2]> = ends.filter_map(|end| Some([end.node, self.sim.peer(end)?.node])).collect();
        let mut part = BTreeSet::from([node]);
        while let Some(link) = links.iter().find(|[near, far]| part.contains(near) != part.contains(far)) {
            part.extend(link);
        }
        part
    }

    /// The managers that a split has left with a port whose M_Key none of them was ever given. No product could get
    /// into that port, since the managers that have the key are out of reach.
    fn cut_off_from_a_key(&self) -> Vec<&SmHost> {
        let switches = self.sim.switches();
        let is_cut_off = |sm: &&SmHost| {
            let part = self.part_of(sm.host);
            let (near, far): (Vec<&SmHost>, Vec<&SmHost>) =
                self.sm_hosts.iter().partition(|other| part.contains(&other.host));
            let knows = |sm_hosts: &[&SmHost], key| sm_hosts.iter().any(|sm| sm.disk.lock().has_m_key(key));
            let ports = part.iter().map(|node| PortRef::new(*node, u8::from(!switches.contains(node))));
            let mut held = ports.map(|port| self.sim.port_info(port).m_key);
            held.any(|key| key != Key(0) && !knows(&near, key) && knows(&far, key))
        };
        if self.m_key_protection == 0 { Vec::new() } else { self.sm_hosts.iter().filter(is_cut_off).collect() }
    }

    /// Each part of the fabric that has a manager is sound, and no device was misused. The fabric may be split.
    pub fn check(&self) -> Result<(), String> {
        if let Some(fault) = self.tenants.as_ref().and_then(Tenants::fault) {
            return Err(fault);
        }
        let cut_off = self.cut_off_from_a_key();
        if let Err(fault) = self.sim.check() {
            // They must say that they cannot manage their part. Once the fabric is whole, they are cut off no more.
            let says_all_is_well =
                |sm: &&SmHost| sm.manager.as_ref().is_some_and(|it| it.daemon.state() == SmState::Master && it.is_up());
            if cut_off.is_empty() || cut_off.iter().any(says_all_is_well) {
                return Err(fault);
            }
        }
        let is_excused = |offence| match offence {
            // A Set that was under way when its link fell, or when another master began, is refused and does no harm.
            Offence::IllegalState => true,
            // A manager cannot know that the far end has just rebooted, and lost its VLs.
            Offence::UnequalVls => true,
            // Only a try shows which port refuses a new MTU. The two ends of its link have to agree in the end.
            Offence::UnequalMtus => !self.refuse_mtu.is_empty(),
            // Managers that discover at one moment cannot know of each other's SMPs.
            Offence::Flood => self.sm_hosts.len() > 1,
            // Only a try shows which key a port holds after a change.
            Offence::WrongMKey => self.has_changed_m_key,
            _ => false,
        };
        let misuse = self.sim.violations().into_iter().find(|violation| !is_excused(violation.offence));
        if let Some(fault) = self.watch.lock().faults.first() {
            return Err(fault.clone());
        }
        misuse.map_or(Ok(()), |violation| Err(violation.message))
    }

    /// With every cable connected, there is also one master, and each host has the keys of its policy.
    pub fn check_whole(&self) -> Result<(), String> {
        let managers = self.sm_hosts.iter().filter_map(|sm| sm.manager.as_ref());
        let masters: Vec<&Manager> =
            managers.clone().filter(|manager| manager.daemon.state() == SmState::Master).collect();
        let standbys = managers.clone().filter(|manager| manager.daemon.state() == SmState::Standby).count();
        if masters.len() != 1 || standbys != self.sm_hosts.len() - 1 {
            let states: Vec<_> = managers.map(|manager| (manager.daemon.state(), manager.problems())).collect();
            return Err(format!("there is not one master with standbys: {states:?}"));
        }
        let master = masters[0];
        let known = master.daemon.snapshot().fabric.nodes().len();
        let nodes = self.sim.hosts().len() + self.sim.switches().len();
        if !master.is_up() || known != nodes {
            return Err(format!("the master knows {known} of {nodes} nodes, and says {:?}", master.problems()));
        }
        if let Some(tenants) = &self.tenants {
            tenants.check_whole(&self.sim)?;
        }
        for (index, port) in host_ports(&self.sim).into_iter().enumerate() {
            let mut keys: Vec<PKey> = self.sim.pkeys(port).into_iter().filter(|key| key.is_valid()).collect();
            keys.sort_unstable();
            let due = self.tenants.as_ref().map_or_else(|| self.keys_of(index), |it| it.keys_of(&master.daemon, index));
            if keys != due {
                return Err(format!("host {index} holds {keys:?}, not {due:?}"));
            }
            if self.sim.port_info(port).m_key != self.m_key {
                return Err(format!("host {index} does not hold the M_Key"));
            }
        }
        for ends in self.sim.cables().into_iter().map(|cable| cable.ends) {
            let [near, far] = ends.map(|end| self.sim.port_info(end).neighbor_mtu);
            if near != far && !ends.iter().all(|end| self.refuse_mtu.contains(&end.node)) {
                return Err(format!("{} has MTU {near}, and its peer has {far}", ends[0]));
            }
        }
        self.check()
    }

    /// Whether a device that refuses a new MTU keeps this port's link below the broadcast group's.
    fn is_too_narrow_for_broadcast(&self, port: PortRef) -> bool {
        let mut ends = [Some(port), self.sim.peer(port)].into_iter().flatten();
        ends.any(|end| self.refuse_mtu.contains(&end.node) && self.sim.port_info(end).neighbor_mtu < Mtu::B2048)
    }

    /// Every host joins the broadcast group, as IPoIB does when it is told to register again, and hears each packet once.
    /// One whose link cannot carry the group's packets has to be refused.
    pub async fn check_multicast(&self) -> Result<(), String> {
        let mut mlid = Lid::default();
        let mut members = Vec::new();
        for host in &self.hosts {
            match (host.join_broadcast(0xffff).await, self.is_too_narrow_for_broadcast(host.port)) {
                (Ok(record), false) => {
                    mlid = record.mlid;
                    members.push(host);
                }
                (Err(_), true) => {}
                (Ok(_), true) => return Err(format!("{} has joined a group whose MTU its link lacks", host.port)),
                (Err(status), false) => return Err(format!("a join got {status}")),
            }
        }
        wait(2.0).await;
        for host in &members {
            let copies = self.sim.multicast(host.port, mlid)?;
            if members.iter().any(|other| other.port != host.port && copies.get(&other.port) != Some(&1)) {
                return Err(format!("a broadcast from {} is delivered as {copies:?}", host.port));
            }
        }
        Ok(())
    }

    pub fn lids(&self) -> BTreeMap<PortRef, Lid> {
        host_ports(&self.sim).into_iter().map(|port| (port, self.sim.lid(port))).collect()
    }
}
