//! The faults of a run. Each kind has a table to draw from, in which a fault that is listed twice is twice as likely.

use std::time::Duration;

use fastrand::Rng;
use mad_wire::Key;
use mad_wire::sa::JoinState;
use simfabric::{PortField, Quirk, Refusal};
use sm_daemon::{Command, PortAction};

use super::run::Run;
use crate::host::ipv4_group;
use crate::lab::id;

#[derive(Clone, Copy, Debug)]
enum DeviceFault {
    SomeHostsGoSilent,
    RebootsAndStaysSilent,
    GoesSilent,
    AllAnswerAgain,
    RefusesPortField,
    RefusesOptionalTable,
    OddSetOfPortInfo,
    RefusesSets,
}

const DEVICE_FAULTS: [DeviceFault; 8] = {
    use DeviceFault::*;
    [
        SomeHostsGoSilent,
        RebootsAndStaysSilent,
        GoesSilent,
        AllAnswerAgain,
        RefusesPortField,
        RefusesOptionalTable,
        OddSetOfPortInfo,
        RefusesSets,
    ]
};

#[derive(Clone, Copy, Debug)]
enum ManagerFault {
    FullDisk,
    KillWhileSaving,
    NewMKey,
    PortCommand,
}

const MANAGER_FAULTS: [ManagerFault; 6] = {
    use ManagerFault::*;
    [FullDisk, KillWhileSaving, KillWhileSaving, NewMKey, NewMKey, PortCommand]
};

/// What happens in a subnet's life. Some of these end other faults, and some are ordinary commands.
#[derive(Clone, Copy, Debug)]
enum Incident {
    Cut,
    ReconnectSome,
    Flap,
    Reboot,
    PowerOff,
    PowerOnSwitches,
    Loss,
    Delay,
    DuplicateReplies,
    LostTraps,
    Kill,
    Restart,
    KillAfterSomeSets,
    FreezeOrThaw,
    Handover,
    HeavySweep,
    JoinOrLeave,
    NewPartitions,
}

const INCIDENTS: [Incident; 19] = {
    use Incident::*;
    [
        Cut,
        Cut,
        ReconnectSome,
        Flap,
        Reboot,
        PowerOff,
        PowerOnSwitches,
        Loss,
        Delay,
        DuplicateReplies,
        LostTraps,
        Kill,
        Restart,
        KillAfterSomeSets,
        FreezeOrThaw,
        Handover,
        HeavySweep,
        JoinOrLeave,
        NewPartitions,
    ]
};

/// Draws one of `chances` numbers. Those past the end of the table stand for no fault.
fn draw<T: Copy>(random: &mut Rng, table: &[T], chances: u8) -> Option<T> {
    table.get(usize::from(random.u8(..chances))).copied()
}

impl Run {
    /// Causes one incident, and perhaps a fault of a device and one of a manager with it.
    pub fn inject_faults(&mut self) {
        self.edit_tenants();
        self.inject_device_fault();
        self.inject_manager_fault();
        self.inject_incident();
    }

    fn inject_device_fault(&mut self) {
        let sim = &self.sim;
        let random = &mut self.device_random;
        let mut hosts = sim.hosts();
        hosts.retain(|&host| self.sm_hosts.iter().all(|sm| sm.host != host));
        let nodes = [hosts.clone(), sim.switches()].concat();
        let node = *random.choice(&nodes).unwrap();
        let Some(fault) = draw(random, &DEVICE_FAULTS, 16) else { return };
        tracing::info!("{fault:?}: {}", sim.description(node));
        match fault {
            DeviceFault::SomeHostsGoSilent => {
                for host in hosts {
                    if random.bool() {
                        sim.set_sma_dead(host, true);
                    }
                }
            }
            DeviceFault::RebootsAndStaysSilent => {
                sim.set_sma_dead(node, true);
                sim.reboot(node);
            }
            DeviceFault::GoesSilent => sim.set_sma_dead(node, true),
            DeviceFault::AllAnswerAgain => {
                for node in nodes {
                    sim.set_sma_dead(node, false);
                }
            }
            DeviceFault::RefusesPortField => {
                let field = random.choice(PortField::ALL).unwrap();
                sim.add_quirk(node, Quirk::RefusesField(field));
                if field == PortField::NeighborMtu {
                    self.refuse_mtu.push(node);
                }
            }
            DeviceFault::RefusesOptionalTable => {
                let quirks = [Quirk::RefusesSlToVl, Quirk::RefusesVlArbitration, Quirk::RefusesMulticastFdbTop];
                sim.add_quirk(node, random.choice(quirks).unwrap());
            }
            DeviceFault::OddSetOfPortInfo => {
                sim.add_quirk(node, random.choice([Quirk::SettingsApart, Quirk::LateState]).unwrap());
            }
            DeviceFault::RefusesSets => sim.refuse_sets(node, random.choice([Refusal::All, Refusal::Tables]).unwrap()),
        }
    }

    fn inject_manager_fault(&mut self) {
        let random = &mut self.manager_random;
        let sm = random.choice(&self.sm_hosts).unwrap();
        let port = id(*random.choice(&self.cables).unwrap());
        let fault = draw(random, &MANAGER_FAULTS, 14);
        tracing::info!("{fault:?}: {port:?}, the manager on {}", sm.host);
        match fault {
            Some(ManagerFault::FullDisk) => sm.disk.lock().is_full = true,
            Some(ManagerFault::KillWhileSaving) if self.trial.kills => {
                sm.disk.lock().kill_after = sm.manager.as_ref().map(|it| (random.u32(..4), it.daemon.client.clone()));
            }
            Some(ManagerFault::NewMKey) if self.m_key != Key(0) => {
                self.m_key = Key(random.u64(1..5));
                self.has_changed_m_key = true;
                self.reload();
            }
            Some(ManagerFault::PortCommand) => {
                let action = random.choice([PortAction::Drain, PortAction::Release, PortAction::Reset]).unwrap();
                sm.send_command(Command::Port { port, action, force: false });
            }
            // Only now do pending writes reach some of the disks, so the disks lag behind the managers.
            _ => {
                for sm in &self.sm_hosts {
                    if random.bool() {
                        sm.save();
                    }
                }
            }
        }
    }

    fn inject_incident(&mut self) {
        let sim = self.sim.clone();
        let random = &mut self.random;
        let cable = *random.choice(&self.cables).unwrap();
        let mut nodes = [sim.hosts(), sim.switches()].concat();
        nodes.retain(|&node| self.sm_hosts.iter().all(|sm| sm.host != node));
        let node = random.choice(nodes).unwrap();
        let at = random.usize(..self.sm_hosts.len());
        let sm = &mut self.sm_hosts[at];

        let incident = draw(random, &INCIDENTS, INCIDENTS.len() as u8).unwrap();
        tracing::info!("{incident:?}: cable {cable}, node {}, manager {at}", sim.description(node));
        match incident {
            Incident::Cut => sim.cut(cable),
            Incident::ReconnectSome => {
                for &cable in &self.cables {
                    if random.bool() {
                        sim.mend(cable);
                    }
                }
            }
            Incident::Flap => sim.flap(cable),
            Incident::Reboot => sim.reboot(node),
            Incident::PowerOff => sim.power_off(node),
            Incident::PowerOnSwitches => {
                for switch in sim.switches() {
                    sim.power_on(switch);
                }
            }
            Incident::Loss => sim.set_loss(random.bool().then_some(node), [0.0, 0.05, 0.3][random.usize(..3)]),
            Incident::Delay => sim.set_delay(None, Duration::ZERO..=Duration::from_millis(random.u64(..40))),
            Incident::DuplicateReplies => sim.duplicate_replies(random.f64() / 4.0),
            Incident::LostTraps => sim.drop_traps(random.bool()),
            Incident::Kill | Incident::Restart | Incident::KillAfterSomeSets if !self.trial.kills => {}
            Incident::Kill => {
                sm.frozen = None;
                sm.manager = None;
            }
            Incident::Restart => self.start(at),
            Incident::KillAfterSomeSets => {
                self.watch.lock().kill_after =
                    sm.manager.as_ref().map(|it| (random.u32(..40), it.daemon.client.clone()));
            }
            Incident::FreezeOrThaw if sm.frozen.is_some() => sm.frozen = None,
            Incident::FreezeOrThaw => sm.frozen = sm.manager.as_ref().map(|manager| manager.freeze(&sim)),
            Incident::Handover => sm.send_command(Command::Handover),
            Incident::HeavySweep => sm.send_command(Command::Sweep { reroute: random.bool() }),
            Incident::JoinOrLeave => {
                let host = random.choice(&self.hosts).unwrap().clone();
                let group = ipv4_group(random.u32(..3));
                let joins = random.bool();
                let state = JoinState::FULL;
                tokio::spawn(async move {
                    if joins { host.join(group, state).await } else { host.leave(group, state).await }
                });
            }
            Incident::NewPartitions => {
                self.members.fill_with(|| random.bool());
                self.reload();
            }
        }
    }
}
