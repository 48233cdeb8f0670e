//! Sets of PortInfo, and what their replies show.

use mad_wire::smp::{PortInfo, PortState};
use mad_wire::{Class, Mad, PortNum};
use sm_core::fabric::{Fabric, PortId};
use sm_core::plan::PortSettings;

use super::Applier;
use crate::manager::discovery::record_port_info;
use crate::sender::{Tally, Target};

#[derive(Clone, Copy)]
pub(super) struct Job {
    pub id: PortId,
    pub settings: PortSettings,
    pub state: PortState,
    pub reregister: bool,
}

/// The Set of whatever `change` makes of the port's PortInfo as it is known.
fn set(fabric: &Fabric, id: PortId, change: impl FnOnce(&PortInfo) -> PortInfo) -> Option<(Target, Mad)> {
    let (_, node, port) = fabric.locate(id)?;
    Some((Target::Port(id), Mad::set(Class::SubnDirected, node.port_info_modifier(id.port), &change(&port.info))))
}

/// Enters the reply to a job, or says what the port did not take.
fn accept(fabric: &mut Fabric, Job { id, settings, state, .. }: Job, info: PortInfo) -> Result<(), String> {
    let Some((_, node, before)) = fabric.locate(id) else { return Ok(()) };
    let expected = if state == PortState::NoChange { before.info.state } else { state };
    // A link that fell, or whose agent answers before it acts, is left as it was known, for discovery to find with all
    // that follows from it.
    if info.state.code() < expected.code() && !node.is_base_port0(id.port) {
        return Err(format!("it is {}, not {expected}", info.state));
    }
    let has_addresses = !node.is_end_port(id.port)
        || (info.lid, info.lmc, info.master_sm_lid) == (settings.lid, settings.lmc, settings.master_sm_lid);
    record_port_info(fabric, id, info);
    let port = fabric.port_mut(id).filter(|_| has_addresses).ok_or("it did not take its LID, LMC or SM LID")?;
    port.settings = Some(settings);
    Ok(())
}

impl Applier<'_> {
    pub(super) async fn set_ports(&mut self, step: &'static str, mut jobs: Vec<Job>) {
        // A switch that takes a new M_Key drops whatever is on its way with the old one, so that goes first and alone.
        let rekeys = |job: &Job| {
            job.id.port == PortNum::MANAGEMENT
                && self.handles.smps.keyring().read().key(Target::Port(job.id)) != job.settings.m_key
        };
        let first = jobs.extract_if(.., |job| rekeys(job)).collect();
        let mut refused = self.send(step, first).await;
        refused.extend(self.send(step, jobs).await);
        // Some devices want their settings first and the new state apart. A refusal may also mean that an earlier
        // try got through and only its reply was lost. Either way the reply to the settings alone gives the state.
        let apart = refused.iter().map(|job| Job { state: PortState::NoChange, ..*job }).collect();
        self.send(step, apart).await;
        let is_one_short =
            |job: &Job| self.site.fabric.port(job.id).is_some_and(|p| p.info.state.code() + 1 == job.state.code());
        let again = refused.into_iter().filter(|job| self.is_port_usable(job.id) && is_one_short(job)).collect();
        for Job { id, state, .. } in self.send(step, again).await {
            self.failures.blame_port(id, format_args!("it refuses to become {state}"));
        }
    }

    /// Gives back the jobs whose change of state was refused.
    async fn send(&mut self, step: &'static str, jobs: Vec<Job>) -> Vec<Job> {
        let (failures, mut tally, mut refused) =
            (&mut *self.failures, Tally::new(&self.handles.publisher, step, jobs.len()), Vec::new());
        if jobs.is_empty() {
            return refused;
        }
        let build = |fabric: &Fabric, job: &Job| {
            set(fabric, job.id, |held| PortInfo {
                state: job.state,
                client_reregister: job.reregister,
                ..job.settings.onto(held)
            })
        };
        self.handles
            .smps
            .sender()
            .run(self.site, jobs, build, |fabric, job, result| {
                tally.count();
                match result.map(|reply| accept(fabric, job, reply.attribute())) {
                    Ok(Ok(())) => {}
                    Ok(Err(why)) => failures.blame_port(job.id, why),
                    Err(failure) if failure.status().is_some() && job.state != PortState::NoChange => refused.push(job),
                    Err(failure) => failures.on_port(job.id, "Set of PortInfo", &failure),
                }
            })
            .await;
        refused
    }

    /// Has these links go Down, from where they come back to Init by themselves.
    pub(super) async fn take_down(&mut self, ports: &[PortId]) {
        let failures = &mut *self.failures;
        let build = |fabric: &Fabric, &id: &PortId| {
            set(fabric, id, |held| PortInfo { state: PortState::Down, ..held.unchanged() })
        };
        self.handles
            .smps
            .sender()
            .run(self.site, ports.to_vec(), build, |_, id, result| {
                if let Err(failure) = result {
                    failures.on_port(id, "Set of PortInfo", &failure);
                }
            })
            .await;
    }
}
