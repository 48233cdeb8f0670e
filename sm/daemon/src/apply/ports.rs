//! Port settings, QoS, and the way from Init to Active.

use std::collections::BTreeSet;

use mad_wire::smp::{Capabilities, PortInfo, PortState};
use mad_wire::{Class, Mad, PortNum};
use sm_core::fabric::{Fabric, Node, Obstacle, Port, PortId};
use sm_core::plan::{Plan, PortSettings, QosPlans, pkey_table};

use super::Applier;
use crate::courier::{Courier, Target};
use crate::discovery::record_port_info;

struct Job {
    id: PortId,
    settings: PortSettings,
    state: PortState,
    reregister: bool,
}

fn lookup(fabric: &Fabric, id: PortId) -> Option<(PortId, &Node, &Port)> {
    fabric.node(id.node).and_then(|node| Some((id, node, node.port(id.port)?)))
}

impl Applier<'_> {
    fn wanted(&self, plan: &Plan, id: PortId) -> Option<PortSettings> {
        PortSettings::wanted(&self.site.fabric, &plan.lids, self.config, lookup(&self.site.fabric, id)?)
    }

    /// Whether the port is known to hold no P_Key but those of the policy, and has a LID if it needs one.
    fn is_safe(&self, plan: &Plan, id: PortId) -> bool {
        lookup(&self.site.fabric, id).is_some_and(|(id, node, port)| {
            let table = pkey_table(&self.site.fabric, &plan.members, &self.config.policy, (id, node, port));
            let has_lid = !node.is_end_port(id.port) || plan.lids.of(id).is_some();
            has_lid && table.is_none_or(|table| port.pkeys.as_deref() == Some(&*table))
        })
    }

    fn is_link_safe(&self, plan: &Plan, id: PortId) -> bool {
        self.is_safe(plan, id) && self.site.fabric.peer(id).is_none_or(|peer| self.is_safe(plan, peer))
    }

    /// Gives the ports in Init their settings and arms them. A packet from an Active peer makes an Armed port Active,
    /// so neither end of a cable is armed until both hold the right P_Keys.
    pub async fn arm(&mut self, plan: &Plan, ports: &[PortId]) {
        let jobs = self.usable(ports).into_iter().filter_map(|id| {
            let (_, node, port) = lookup(&self.site.fabric, id)?;
            // Port 0 needs its LID in any state, for the switch to send traps.
            let is_stateless =
                node.is_base_port0(id.port) || id.port == PortNum::MANAGEMENT && !port.info.state.is_up();
            let is_unaddressed = is_stateless && !(port.info.lid.is_unicast() && port.is_active());
            let settings = (port.info.state == PortState::Init || is_unaddressed).then(|| self.wanted(plan, id))??;
            let state = if is_unaddressed { PortState::NoChange } else { PortState::Armed };
            self.is_link_safe(plan, id).then_some(Job { id, settings, state, reregister: false })
        });
        let jobs: Vec<Job> = jobs.collect();
        self.set_ports("arming ports", jobs).await;
    }

    /// Takes back to Init the links on which a duplicate of another device is already in use, as after two fabrics were
    /// joined. No policy covers it, so it must not keep the partitions that it has.
    pub async fn shut_out_duplicates(&mut self, plan: &Plan, ports: &[PortId]) -> Vec<PortId> {
        let is_due = |&id: &PortId| {
            lookup(&self.site.fabric, id).is_some_and(|(_, node, port)| {
                let is_duplicate = matches!(port.obstacle.as_deref(), Some(Obstacle::Duplicate { .. }))
                    || plan.lids.duplicates.iter().any(|pair| Some(pair.0) == port.peer);
                is_duplicate && node.is_switch() && port.info.state.code() > PortState::Init.code()
            })
        };
        let due: Vec<PortId> = ports.iter().copied().filter(|id| is_due(id) && self.is_port_usable(*id)).collect();
        let build = |fabric: &Fabric, &id: &PortId| {
            let (_, node, port) = lookup(fabric, id)?;
            let down = PortInfo { state: PortState::Down, ..port.info.unchanged() };
            Some((Target::Port(id), Mad::set(Class::SubnDirected, node.port_info_modifier(id.port), &down)))
        };
        let failures = &mut *self.failures;
        let note = |_: &mut Fabric, id, result: Result<Mad, _>| {
            result.err().inspect(|failure| failures.on_port(id, "Set of PortInfo", failure));
        };
        Courier::new(self.hub).run(self.site, due.clone(), build, note).await;
        due
    }

    /// Takes Armed ports to Active, and corrects the settings of Active ones. End ports that go Active, or that are
    /// in `reregister`, are told to register with the SA again.
    pub async fn activate(&mut self, plan: &Plan, ports: &[PortId], reregister: &mut BTreeSet<PortId>) {
        let fabric = &self.site.fabric;
        let is_ready = |id| fabric.port(id).is_some_and(|port| port.info.state.code() >= PortState::Armed.code());
        let jobs = self.usable(ports).into_iter().filter(|&id| is_ready(id)).filter_map(|id| {
            let ((_, node, port), settings) = (lookup(fabric, id)?, self.wanted(plan, id)?);
            let is_armed = !port.is_active();
            let can_reregister =
                node.is_end_port(id.port) && port.info.capabilities.contains(Capabilities::CLIENT_REREGISTER);
            let has_new_master = settings.master_sm_lid != port.info.master_sm_lid;
            let reregister = can_reregister && (is_armed || has_new_master || reregister.contains(&id));
            let is_due = match is_armed {
                true => port.peer.is_none_or(is_ready) && self.is_link_safe(plan, id),
                // Enforcement must not be turned on over a table that is not there yet.
                false => {
                    (reregister || !settings.are_on(port)) && (node.is_end_port(id.port) || self.is_safe(plan, id))
                }
            };
            let state = if is_armed { PortState::Active } else { PortState::NoChange };
            is_due.then_some(Job { id, settings, state, reregister })
        });
        let jobs: Vec<Job> = jobs.collect();
        self.set_ports("activating ports", jobs).await;
        for id in ports.iter().filter(|id| self.is_port_usable(**id) && !self.failures.forbidden) {
            reregister.remove(id);
        }
    }

    async fn set_ports(&mut self, step: &'static str, mut jobs: Vec<Job>) {
        // A switch that takes a new M_Key drops whatever is on its way with the old one, so that goes first and alone.
        let rekeys = |job: &Job| {
            job.id.port == PortNum::MANAGEMENT
                && self.hub.keyring.read().key(Target::Port(job.id)) != job.settings.m_key
        };
        let first = jobs.extract_if(.., |job| rekeys(job)).collect();
        let mut refused = self.send_port_infos(step, first).await;
        refused.extend(self.send_port_infos(step, jobs).await);
        // Some devices want their settings first and the new state apart. A refusal may also mean that an earlier
        // try got through and only its reply was lost. Either way the reply to the settings alone gives the state.
        let apart = refused.iter().map(|job| Job { state: PortState::NoChange, ..*job }).collect();
        self.send_port_infos(step, apart).await;
        let is_one_short =
            |job: &Job| self.site.fabric.port(job.id).is_some_and(|p| p.info.state.code() + 1 == job.state.code());
        let again = refused.into_iter().filter(|job| self.is_port_usable(job.id) && is_one_short(job)).collect();
        for Job { id, state, .. } in self.send_port_infos(step, again).await {
            self.failures.blame_port(id, format_args!("it refuses to become {state}"));
        }
    }

    /// Gives back the jobs whose change of state was refused.
    async fn send_port_infos(&mut self, step: &'static str, jobs: Vec<Job>) -> Vec<Job> {
        let (hub, failures, total) = (self.hub, &mut *self.failures, jobs.len());
        let (mut refused, mut done) = (Vec::new(), 0usize);
        let build = |fabric: &Fabric, job: &Job| {
            let (id, node, port) = lookup(fabric, job.id)?;
            let info =
                PortInfo { state: job.state, client_reregister: job.reregister, ..job.settings.onto(&port.info) };
            Some((Target::Port(id), Mad::set(Class::SubnDirected, node.port_info_modifier(id.port), &info)))
        };
        Courier::new(hub)
            .run(self.site, jobs, build, |fabric, job, result| {
                let Job { id, settings, state, .. } = job;
                done += 1;
                if done.is_multiple_of(1024) {
                    hub.report(step, done, total);
                }
                let info: PortInfo = match result {
                    Ok(reply) => reply.attribute(),
                    Err(failure) if failure.status().is_some() && state != PortState::NoChange => {
                        return refused.push(job);
                    }
                    Err(failure) => return failures.on_port(id, "Set of PortInfo", &failure),
                };
                let Some((_, node, before)) = lookup(fabric, id) else { return };
                let expected = if state == PortState::NoChange { before.info.state } else { state };
                let has_fallen = info.state.code() < expected.code() && !node.is_base_port0(id.port);
                let addresses = |of: &PortSettings| (of.lid, of.lmc, of.master_sm_lid);
                let has_lid = !node.is_end_port(id.port) || addresses(&PortSettings::of(&info)) == addresses(&settings);
                // A link that fell is left as it was known, for discovery to find with all that follows from it.
                if has_fallen {
                    return failures.blame_port(id, format_args!("it is {}, not {expected}", info.state));
                }
                record_port_info(fabric, id, info);
                match fabric.port_mut(id) {
                    Some(port) if has_lid => port.settings = Some(settings),
                    _ => failures.blame_port(id, "it did not take its LID, LMC or SM LID"),
                }
            })
            .await;
        refused
    }

    /// Writes the SL-to-VL and VL arbitration tables of these ports, if QoS is on.
    pub async fn program_qos(&mut self, plan: &Plan, ports: &[PortId]) {
        let (fabric, mut plans) = (&self.site.fabric, QosPlans::default());
        let due = self.usable(ports).into_iter().filter(|_| self.config.qos.is_some()).filter_map(|id| {
            let (_, node, port) = lookup(fabric, id)?;
            let qos = plans.for_port(self.config, node, id.port, self.wanted(plan, id)?.operational_vls)?;
            (port.qos.as_ref() != Some(&qos)).then_some((id, qos))
        });
        let due: Vec<_> = due.collect();
        if due.is_empty() {
            return;
        }
        let (fabric, failures) = (fabric.clone(), &mut *self.failures);
        let sets = due.iter().flat_map(|(id, qos)| {
            fabric.node(id.node).map(|node| qos.sets(node, id.port)).into_iter().flatten().map(|mad| (*id, mad))
        });
        let build = |_: &Fabric, (id, mad): &(PortId, Mad)| Some((Target::Port(*id), mad.clone()));
        Courier::new(self.hub)
            .run(self.site, sets, build, |_, (id, _), result| {
                result.err().inspect(|failure| failures.on_port(id, "Set of its QoS tables", failure));
            })
            .await;
        drop(fabric);
        for (id, qos) in due {
            let taken = Some(qos).filter(|_| self.is_port_usable(id) && !self.failures.forbidden);
            self.site.fabric.port_mut(id).into_iter().for_each(|port| port.qos = taken.clone());
        }
    }
}
