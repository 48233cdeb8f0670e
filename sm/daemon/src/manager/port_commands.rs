//! Disabling, enabling and resetting a cable.

use mad_wire::smp::{PhysState, PortInfo, PortState};
use mad_wire::{Class, Mad, PortNum};
use sm_api::PortAction;
use sm_core::drains::{Drain, Drainer, Release};
use sm_core::fabric::{Fabric, FabricView, PortId};
use sm_core::smp::{Failure, Target};
use sm_core::sweep::Command;

use super::drains::{self, check_other_ends, why_still_routed};
use super::driver::ReconcilerHandle;
use super::{Handles, peers};
use crate::command::{Answer, CommandError, Done};
use crate::events::{Event, ManagerEvent};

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
    let done = match action {
        PortAction::Drain => {
            let drain = Drain::of_cable(&fabric, port, Drainer::Unknown, None, 0);
            return drains::drain(handles, reconciler, drain, force).await;
        }
        PortAction::Release => {
            return drains::release(handles, reconciler, Release::of_cable(&fabric, port, Drainer::Unknown, None))
                .await;
        }
        PortAction::Disable | PortAction::Enable | PortAction::Reset => {
            let ends = [Some(port), fabric.peer(port)].into_iter().flatten().collect();
            PortCommand { handles, reconciler, fabric, port, ends, action, force }.set_link().await?
        }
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
                && let Some(sweep) = why_still_routed(self.handles, self.reconciler, &self.ends).await?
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
                check_other_ends(&self.fabric, end, PortAction::Disable, disabled.map(|(id, ..)| id))?;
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
