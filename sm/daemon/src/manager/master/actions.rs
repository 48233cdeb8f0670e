//! What administrators have the master do.

use std::sync::Arc;

use mad_wire::smp::{PhysState, PortInfo, PortState, SmState};
use mad_wire::{Class, Mad, PortNum};
use rsm_text::count;
use sm_core::fabric::{Paths, PortId};

use super::routes::Basis;
use super::{End, Master};
use crate::command::Command;
use crate::command::{Answer, Order};
use crate::manager::Exit;
use crate::manager::discovery::{Depth, next_epoch};
use crate::manager::observe::Start;
use crate::manager::{peers, set_state};
use crate::sender::{FabricView, Target};
use sm_api::PortAction;

const MOST_NAMED: usize = 10;

impl Master {
    pub(super) async fn obey(&mut self, (command, answer): Order) -> Result<(), End> {
        let start = Start::now(&self.handles, "command");
        let result = match command {
            Command::Sweep { reroute } => {
                self.plan_full_sweep(reroute);
                self.sweep_and_tell(start).await?
            }
            Command::Apply => {
                self.adopt_config().await;
                self.sweep_and_tell(start).await?
            }
            Command::Port { port, action, force } => self.act_on_port(port, action, force, start).await?,
            Command::Handover => match self.find_heir().await {
                Some(heir) => self.hand_over(heir, true).await,
                None => Err("there is no standby to hand over to. Start a manager on another host first".into()),
            },
            Command::Stop => self.abdicate().await,
        };
        let _ = answer.send(result);
        match command {
            Command::Stop => Err(End::Exit(Exit::Stopped)),
            _ if self.handles.state() != SmState::Master => Err(End::Role),
            _ => Ok(()),
        }
    }

    async fn abdicate(&mut self) -> Answer {
        self.save_everything();
        let outcome = match self.find_heir().await {
            Some(heir) => self.hand_over(heir, true).await,
            None => Ok("stopped, with no standby to hand over to".into()),
        };
        set_state(&self.handles, SmState::NotActive, outcome.as_ref().unwrap_or_else(|why| why));
        outcome
    }

    /// Nothing that is known is taken on trust: every node, cable and table is read again.
    fn plan_full_sweep(&mut self, reroute: bool) {
        self.site.paths = Arc::new(Paths::new(&self.site.fabric));
        let ports: Vec<PortId> = self.site.fabric.ports().map(|(id, ..)| id).collect();
        for id in ports {
            // What cannot be read again now is still the best that is known.
            let is_readable = !self.troubles.wake(id.node);
            if let Some(port) = self.site.fabric.port_mut(id).filter(|_| is_readable) {
                (port.pkeys, port.qos) = (None, None);
            }
            if let Some(switch) =
                self.site.fabric.switch_mut(id.node).filter(|_| is_readable && id.port == PortNum::MANAGEMENT)
            {
                (switch.lft, switch.unsure_blocks) = Default::default();
                switch.epoch = next_epoch();
            }
            self.work.look_at(id.node, Depth::Thorough);
        }
        self.work.all_nodes = true;
        self.survey_within(std::time::Duration::ZERO);
        if reroute {
            self.basis = Basis::Nothing;
        }
    }

    async fn sweep_and_tell(&mut self, start: Start) -> Result<Answer, End> {
        let sweep = self.sweep(start).await?;
        Ok(sweep.shortfall().map_or_else(|| Ok(format!("SUBNET UP, after {}", sweep.cost())), Err))
    }

    async fn act_on_port(&mut self, id: PortId, action: PortAction, force: bool, start: Start) -> Result<Answer, End> {
        let fabric = &self.site.fabric;
        let (peer, label) = (fabric.peer(id), fabric.cable_label(id));
        if fabric.port(id).is_none() || id.port == PortNum::MANAGEMENT {
            return Ok(Err(format!("{label} is not a port that takes a cable")));
        }
        let without = self.without_cable(id);
        let lost =
            fabric.end_ports().filter(|(end, node, _)| node.is_host() && !without.paths.reaches(&without.fabric, *end));
        let lost: Vec<PortId> = lost.map(|(end, ..)| end).collect();
        if let (Some(&first), false, PortAction::Disable | PortAction::Reset | PortAction::Drain) =
            (lost.first(), force, action)
        {
            let (hosts, example) = (count(lost.len(), "host port"), fabric.label(first));
            return Ok(Err(format!("{label} is the only way to {hosts}, such as {example}. Add --force to go ahead")));
        }
        let ends: Vec<PortId> = [Some(id), peer].into_iter().flatten().collect();
        let done = match action {
            PortAction::Drain => {
                self.avoid.drained.extend(&ends);
                self.drained_cables.extend(peer.map(|peer| [id.min(peer), id.max(peer)]));
                Ok(format!("{label} is drained: it carries only what has no other way"))
            }
            PortAction::Release => {
                let is_loose = |end: &PortId| fabric.port(*end).is_some_and(|port| port.peer.is_none());
                let loose = self.avoid.drained.iter().copied().filter(is_loose);
                let is_listed = self.avoid.drained.contains(&id) || self.avoid.held.contains(&id);
                if let Some(hint) = self.other_end(id, "drained", loose).filter(|_| peer.is_none() && !is_listed) {
                    return Ok(Err(hint));
                }
                let cables = self.drained_cables.extract_if(.., |cable| cable.iter().any(|end| ends.contains(end)));
                let former: Vec<PortId> = cables.flatten().collect();
                self.avoid.drained.retain(|end| !ends.contains(end) && !former.contains(end));
                ends.iter().for_each(|&end| self.damper.release(end));
                Ok(format!("{label} is released"))
            }
            _ => self.set_link(&ends, action, force, without, start).await?,
        };
        self.save_routing();
        self.work.routes = true;
        let shortfall = self.sweep(start).await?.shortfall();
        if let Some(why) = shortfall.filter(|_| action == PortAction::Drain && self.may_carry_routes(&ends)) {
            return Ok(Err(format!("{label} is marked as drained, but may still carry routes, since {why}")));
        }
        if done.is_ok() && matches!(action, PortAction::Disable | PortAction::Reset) {
            // What an administrator does is no flap.
            ends.iter().for_each(|&end| self.damper.release(end));
        }
        done.iter().for_each(|message| self.handles.events.info("port", message.clone()));
        Ok(done)
    }

    /// A link that is down does not show its far end, which may be among `ports`.
    fn other_end(&self, id: PortId, state: &str, ports: impl Iterator<Item = PortId>) -> Option<String> {
        let fabric = &self.site.fabric;
        let names: Vec<String> = ports.take(MOST_NAMED).map(|port| fabric.label(port)).collect();
        let (label, list) = (fabric.label(id), names.join(", "));
        (!names.is_empty()).then(|| format!("{label} is not {state}, and has no link. Name the end that is: {list}"))
    }

    fn may_carry_routes(&self, ends: &[PortId]) -> bool {
        ends.iter().any(|end| {
            let switch = self.site.fabric.switch(end.node);
            switch.is_some_and(|switch| switch.lft.contains(&end.port.0) || !switch.unsure_blocks.is_empty())
        })
    }

    fn without_cable(&self, id: PortId) -> FabricView {
        let mut fabric = self.site.fabric.clone();
        fabric.unlink(id);
        FabricView { paths: Arc::new(Paths::new(&fabric)), fabric }
    }

    /// The Set goes to an end that is on a switch and can be reached without the cable, or it could not be undone.
    async fn set_link(
        &mut self,
        ends: &[PortId],
        action: PortAction,
        force: bool,
        mut without: FabricView,
        start: Start,
    ) -> Result<Answer, End> {
        let can_take =
            |end: &&PortId| without.fabric.switch(end.node).is_some() && without.paths.reaches(&without.fabric, **end);
        let Some(&end) = ends.iter().find(can_take) else {
            return Ok(Err("that is the manager's own cable, and it could not be enabled again from here".into()));
        };
        if action != PortAction::Enable && ends.iter().all(|end| self.site.fabric.switch(end.node).is_some()) {
            // Traffic leaves the cable before the cable goes.
            let drained = self.avoid.drained.clone();
            self.avoid.drained.extend(ends);
            self.work.routes = true;
            let shortfall = self.sweep(start).await?.shortfall();
            self.avoid.drained = drained;
            if let Some(why) = shortfall.filter(|_| !force && self.may_carry_routes(ends)) {
                return Ok(Err(format!("the link may still carry routes, since {why}. Add --force to go ahead")));
            }
        }
        let label = without.fabric.label(end);
        // A Set writes every field, so it starts from what the port holds now.
        let info = peers::port_info(&self.handles, &mut without, end).await;
        let Some((info, modifier)) =
            info.zip(without.fabric.node(end.node).map(|node| node.port_info_modifier(end.port)))
        else {
            return Ok(Err(format!("{label} does not answer, so nothing was changed")));
        };
        let (info, verb) = match action {
            PortAction::Enable if info.phys_state != PhysState::Disabled && info.state.is_up() => {
                return Ok(Ok(format!("{label} is enabled already")));
            }
            PortAction::Enable if info.phys_state == PhysState::Polling => {
                let ports = self.site.fabric.ports().filter(|(_, _, port)| port.info.phys_state == PhysState::Disabled);
                let hint = self.other_end(end, "disabled", ports.map(|(id, ..)| id).filter(|&id| id != end));
                return Ok(hint.map_or(Ok(format!("{label} is enabled already, and has no link")), Err));
            }
            PortAction::Disable => (PortInfo { phys_state: PhysState::Disabled, ..info.unchanged() }, "disabled"),
            PortAction::Enable => (PortInfo { phys_state: PhysState::Polling, ..info.unchanged() }, "enabled"),
            _ => (PortInfo { state: PortState::Down, phys_state: PhysState::Polling, ..info.unchanged() }, "reset"),
        };
        let mut sender = self.handles.smps.sender();
        sender.send(&without, (), Target::Port(end), Mad::set(Class::SubnDirected, modifier, &info));
        let result = sender.next(&mut without).await.map_or(Err(mad_io::Failure::Silent), |((), result)| result);
        self.work.look_at(end.node, Depth::Ports);
        Ok(result.map(|_| format!("{label} is {verb}")).map_err(|failure| format!("{label} was not {verb}: {failure}")))
    }
}
