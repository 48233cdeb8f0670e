//! Draining, releasing, disabling, enabling and resetting a cable.

use std::sync::Arc;

use mad_wire::smp::{PhysState, PortInfo, PortState};
use mad_wire::{Class, Mad, PortNum};
use sm_api::PortAction;
use sm_core::fabric::{Fabric, FabricView, PortId};
use sm_core::smp::{Failure, Target};
use sm_core::sweep::Command;

use super::driver::ReconcilerHandle;
use super::{Handles, peers};
use crate::command::{Answer, CommandError, Done};
use crate::events::{Event, ManagerEvent};
use crate::published::Sweep;

const MOST_NAMED: usize = 10;

/// One command on one cable.
struct PortCommand<'a> {
    handles: &'a Handles,
    reconciler: &'a ReconcilerHandle,
    fabric: Fabric,
    port: PortId,
    /// The port, and its peer if it has one.
    ends: Vec<PortId>,
    action: PortAction,
    force: bool,
}

pub(super) async fn run(
    handles: &Handles,
    reconciler: &ReconcilerHandle,
    port: PortId,
    action: PortAction,
    force: bool,
) -> Answer {
    let fabric = reconciler.view().await.fabric;
    let label = fabric.cable_label(port);
    if fabric.port(port).is_none() || port.port == PortNum::MANAGEMENT {
        return Err(CommandError::NoCablePort { label });
    }
    let ends = [Some(port), fabric.peer(port)].into_iter().flatten().collect();
    let command = PortCommand { handles, reconciler, fabric, port, ends, action, force };
    let done = match action {
        PortAction::Drain => command.drain(label).await?,
        PortAction::Release => command.release(label).await?,
        PortAction::Disable | PortAction::Enable | PortAction::Reset => command.set_link().await?,
    };
    handles.events.record(Event::Manager(ManagerEvent::PortCommand(done.clone())));
    Ok(done)
}

impl PortCommand<'_> {
    /// The fabric without this cable, unless hosts would be cut off by that and the command is not forced.
    fn without_cable(&self) -> Result<FabricView, CommandError> {
        let mut fabric = self.fabric.clone();
        fabric.unlink(self.port);
        let without = FabricView::new(fabric);
        let hosts = self.fabric.end_ports().filter(|(_, node, _)| node.is_host()).map(|(id, ..)| id);
        let lost: Vec<PortId> = hosts.filter(|&id| !without.reaches(id)).collect();
        match lost.first() {
            Some(&first) if !self.force && self.action != PortAction::Enable => Err(CommandError::OnlyWay {
                label: self.fabric.cable_label(self.port),
                hosts: lost.len(),
                example: self.fabric.label(first),
            }),
            _ => Ok(without),
        }
    }

    async fn drain(&self, label: String) -> Answer {
        self.without_cable()?;
        self.reconciler.command(Command::Drain(self.port)).await?;
        match self.why_still_routed().await? {
            Some(sweep) => Err(CommandError::DrainIncomplete { label, sweep }),
            None => Ok(Done::Port { port: self.port, label, action: self.action }),
        }
    }

    async fn release(&self, label: String) -> Answer {
        let avoid = &self.handles.snapshot().avoid;
        let is_listed = avoid.drained.contains(&self.port) || avoid.held.contains(&self.port);
        if self.ends.len() == 1 && !is_listed {
            let is_loose = |end: &PortId| self.fabric.port(*end).is_some_and(|port| port.peer.is_none());
            self.check_other_ends(self.port, PortAction::Drain, avoid.drained.iter().copied().filter(is_loose))?;
        }
        self.reconciler.command(Command::Release(self.port)).await?;
        Ok(Done::Port { port: self.port, label, action: self.action })
    }

    /// A link that is down does not show its far end, which may be among `ports`.
    fn check_other_ends(
        &self,
        id: PortId,
        undone: PortAction,
        ports: impl Iterator<Item = PortId>,
    ) -> Result<(), CommandError> {
        let candidates: Vec<String> = ports.take(MOST_NAMED).map(|port| self.fabric.label(port)).collect();
        if candidates.is_empty() {
            Ok(())
        } else {
            Err(CommandError::OtherEnd { label: self.fabric.label(id), undone, candidates })
        }
    }

    /// The sweep that says why, if routes that were to leave the cable may still cross it. On a subnet that is up, those
    /// that do have no other way.
    async fn why_still_routed(&self) -> Result<Option<Arc<Sweep>>, CommandError> {
        let snapshot = self.handles.snapshot();
        let may_route = |end: &PortId| {
            let switch = snapshot.fabric.switch(end.node);
            switch.is_some_and(|switch| switch.lft.contains(&end.port.0) || !switch.unsure_blocks.is_empty())
        };
        if !self.ends.iter().any(may_route) {
            return Ok(None);
        }
        self.reconciler.command(Command::Settle).await?;
        Ok(self.handles.published.last_sweep().filter(|sweep| !sweep.subnet_up))
    }

    /// The Set goes to an end that is on a switch and can be reached without the cable, or it could not be undone.
    async fn set_link(&self) -> Answer {
        let without = self.without_cable()?;
        let can_take = |end: &&PortId| without.fabric.switch(end.node).is_some() && without.reaches(**end);
        let &end = self.ends.iter().find(can_take).ok_or(CommandError::OwnCable)?;
        if self.action == PortAction::Enable {
            return self.send_set(without, end).await;
        }
        let result = self.vacate_and_set(without, end).await;
        // What an administrator does is no flap.
        self.reconciler.command(Command::EndVacate(self.ends.clone())).await?;
        result
    }

    /// Traffic leaves the cable before the cable goes.
    async fn vacate_and_set(&self, without: FabricView, end: PortId) -> Answer {
        if self.fabric.is_trunk(self.port) {
            self.reconciler.command(Command::Vacate(self.port)).await?;
            if !self.force
                && let Some(sweep) = self.why_still_routed().await?
            {
                return Err(CommandError::StillRouted(sweep));
            }
        }
        self.send_set(without, end).await
    }

    async fn send_set(&self, mut view: FabricView, end: PortId) -> Answer {
        let label = view.fabric.label(end);
        // A Set writes every field, so it starts from what the port holds now.
        let info = peers::port_info(self.handles, &mut view, end).await;
        let Some((info, node)) = info.zip(view.fabric.node(end.node)) else {
            return Err(CommandError::PortSilent { label });
        };
        let info = match self.action {
            PortAction::Enable if info.phys_state != PhysState::Disabled && info.state.is_up() => {
                return Ok(Done::EnabledAlready { label, has_link: true });
            }
            PortAction::Enable if info.phys_state == PhysState::Polling => {
                let disabled = self
                    .fabric
                    .ports()
                    .filter(|(id, _, port)| port.info.phys_state == PhysState::Disabled && *id != end);
                self.check_other_ends(end, PortAction::Disable, disabled.map(|(id, ..)| id))?;
                return Ok(Done::EnabledAlready { label, has_link: false });
            }
            PortAction::Disable => PortInfo { phys_state: PhysState::Disabled, ..info.unchanged() },
            PortAction::Enable => PortInfo { phys_state: PhysState::Polling, ..info.unchanged() },
            _ => PortInfo { state: PortState::Down, phys_state: PhysState::Polling, ..info.unchanged() },
        };
        let mut sender = self.handles.smps.sender();
        sender.send(
            &view,
            (),
            Target::Port(end),
            Mad::set(Class::SubnDirected, node.port_info_modifier(end.port), &info),
        );
        let outcome = sender.next(&mut view).await.map_or(Err(Failure::Silent), |((), outcome)| outcome);
        self.reconciler.command(Command::Look(end.node)).await?;
        match outcome {
            Ok(_) => Ok(Done::Port { port: end, label, action: self.action }),
            Err(failure) => Err(CommandError::PortSetFailed { label, action: self.action, failure }),
        }
    }
}
