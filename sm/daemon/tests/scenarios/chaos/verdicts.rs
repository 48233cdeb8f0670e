//! What has to hold once the faults are over.

use std::collections::BTreeMap;

use mad_wire::smp::SmState;
use mad_wire::{Lid, PKey};
use simfabric::{Offence, PortRef};

use super::run::{Run, host_ports};
use crate::lab::{Manager, wait};

impl Run {
    pub fn judge(&self) -> Result<(), String> {
        self.sim.check()?;
        // A Set that was under way when its link fell, or when another master began, is refused and does no harm.
        // Nor can a manager know that a peer has just rebooted, and lost its VLs.
        // Managers that discover at one moment cannot know of each other's SMPs.
        // Which key a port holds after a change can only be found by trying.
        let is_excused = |offence| match offence {
            Offence::IllegalState | Offence::UnequalLanes => true,
            Offence::Flood => self.seats.len() > 1,
            Offence::WrongMKey => self.has_changed_m_key,
            _ => false,
        };
        let misuse = self.sim.violations().into_iter().find(|violation| !is_excused(violation.offence));
        self.watch.lock().faults.first().cloned().or(misuse.map(|violation| violation.message)).map_or(Ok(()), Err)
    }

    pub fn judge_whole(&self) -> Result<(), String> {
        let managers = self.seats.iter().filter_map(|seat| seat.manager.as_ref());
        let masters: Vec<&Manager> =
            managers.clone().filter(|manager| manager.daemon.state() == SmState::Master).collect();
        let standbys = managers.filter(|manager| manager.daemon.state() == SmState::Standby).count();
        let ([master], true) = (&masters[..], standbys == self.seats.len() - 1) else {
            return Err(format!("{} masters and {standbys} standbys", masters.len()));
        };
        let (known, nodes) =
            (master.daemon.snapshot().fabric.nodes().len(), self.sim.hosts().len() + self.sim.switches().len());
        if !master.is_up() || known != nodes {
            return Err(format!("the master knows {known} of {nodes} nodes, and says {:?}", master.problems()));
        }
        for (index, port) in host_ports(&self.sim).into_iter().enumerate() {
            let mut keys: Vec<PKey> = self.sim.pkeys(port).into_iter().filter(|key| key.is_valid()).collect();
            keys.sort_unstable();
            if keys != self.keys_of(index) {
                return Err(format!("host {index} holds {keys:?}, not {:?}", self.keys_of(index)));
            }
            if self.sim.port_info(port).m_key != self.m_key {
                return Err(format!("host {index} does not hold the M_Key"));
            }
        }
        self.judge()
    }

    /// Every host joins the broadcast group, as IPoIB does when it is told to register again, and hears each packet once.
    pub async fn judge_multicast(&self) -> Result<(), String> {
        let mut mlid = Lid::default();
        for host in &self.hosts {
            mlid = host.join_broadcast(0xffff).await.map_err(|status| format!("a join got {status}"))?.mlid;
        }
        wait(2.0).await;
        for host in &self.hosts {
            let copies = self.sim.multicast(host.port, mlid)?;
            if self.hosts.iter().any(|other| other.port != host.port && copies.get(&other.port) != Some(&1)) {
                return Err(format!("a broadcast from {} is delivered as {copies:?}", host.port));
            }
        }
        Ok(())
    }

    pub fn lids(&self) -> BTreeMap<PortRef, Lid> {
        host_ports(&self.sim).into_iter().map(|port| (port, self.sim.lid(port))).collect()
    }
}
