//! What each event concerns, and its fields as the history and `rsmctl events --json` have them.

use mad_wire::Guid;
use serde_json::{Value, json};
use sm_core::fabric::PortId;
use sm_core::plan::RoutingNote;
use sm_core::sweep::{FabricEvent, Reason};

use super::{CableEvent, EditedPartition, Event, LinkEvent, LinkRate, ManagerEvent};
use crate::command::Done;
use crate::published::Blindness;

/// The ports that an event concerns, where port 0 stands for a whole node, and a JSON object with its other facts.
/// Scripts rely on the names of the fields. None may hold a key.
type Details = (Vec<PortId>, Value);

fn node(guid: Guid) -> Vec<PortId> {
    vec![PortId::whole(guid)]
}

fn of_no_port(fields: Value) -> Details {
    (Vec::new(), fields)
}

impl Event {
    pub fn details(&self) -> Details {
        match self {
            Event::ConfigurationReloaded | Event::PolicyTaken => of_no_port(json!({})),
            Event::PartitionsEdited { listed, total } => {
                of_no_port(json!({ "partitions": partitions(listed), "count": total }))
            }
            Event::PolicyChanged { number, way, manager, listed, total } => of_no_port(json!({
                "change": number, "way": way, "manager_guid": manager, "partitions": partitions(listed), "count": total,
            })),
            Event::Access(event) => of_no_port(event.fields()),
            Event::Tenancy(remark) => (remark.ports.clone(), json!({ "problem": remark.kind })),
            Event::JoinRefused { port, mgid, objection, .. } => {
                (vec![*port], json!({ "mgid": mgid, "cause": objection.cause.name() }))
            }
            Event::AliasRefused { port, refusal, .. } => (vec![*port], json!({ "cause": refusal.to_string() })),
            Event::NoMlid { groups, first } => of_no_port(json!({ "count": groups, "mgid": first })),
            Event::MftFailed { switch, cause, .. } => (node(*switch), json!({ "cause": cause.to_string() })),
            Event::CountersUnavailable { node: guid, .. } => (node(*guid), json!({ "state": "unavailable" })),
            Event::CountersStopped { node: guid, .. } => (node(*guid), json!({ "state": "stopped" })),
            Event::CountersResumed { node: guid, .. } => (node(*guid), json!({ "state": "resumed" })),
            Event::Dumps { trouble } | Event::History { trouble } => of_no_port(json!({ "cause": trouble })),
            Event::HistoryDamaged { cause, set_aside } => of_no_port(json!({ "cause": cause, "file": set_aside })),
            Event::Cable(CableEvent::Replaced { ports, old_serial, serial, .. }) => {
                (ports.clone(), json!({ "before": old_serial, "after": serial }))
            }
            Event::Cable(CableEvent::AutoDrain { step, ports, why, .. }) => {
                (ports.clone(), json!({ "action": step.name(), "cause": why }))
            }
            Event::Fabric(event) => (event.ports(), fabric_fields(event)),
            Event::Link(event) => link_details(event),
            Event::Manager(event) => manager_details(event),
        }
    }
}

fn partitions(listed: &[EditedPartition]) -> Vec<Value> {
    let describe = |it: &EditedPartition| json!({ "name": it.name, "pkey": it.pkey, "change": it.change });
    listed.iter().map(describe).collect()
}

fn prefix(prefix: u64) -> String {
    format!("{prefix:#018x}")
}

fn fabric_fields(event: &FabricEvent) -> Value {
    match event {
        FabricEvent::LinkDown { .. }
        | FabricEvent::LinkUp { .. }
        | FabricEvent::NodeFound { .. }
        | FabricEvent::NodeGone { .. }
        | FabricEvent::SwitchReset { .. }
        | FabricEvent::LinkReleased { .. } => json!({}),
        FabricEvent::More { count, .. } => json!({ "count": count }),
        FabricEvent::LinkHeld { reason, steady_for, .. } => {
            let cause = match reason {
                Reason::Flapping => "flapping",
                Reason::Errors => "errors",
            };
            json!({ "cause": cause, "seconds": steady_for.as_secs() })
        }
        FabricEvent::Alarm { alarm, .. } => {
            let source_lid = alarm.violation.map(|packet| packet.source_lid);
            json!({ "trap": alarm.number, "lid": alarm.subject, "source_lid": source_lid })
        }
        FabricEvent::Routing(RoutingNote::Adopted { switches }) => json!({ "engine": "adopted", "count": switches }),
        FabricEvent::Routing(RoutingNote::Routed { engine, .. }) => json!({ "engine": engine.name() }),
        FabricEvent::Routing(note) => json!({ "cause": note.to_string() }),
        FabricEvent::RoutesImproved { steps, is_finished } => json!({ "steps": steps, "finished": is_finished }),
        FabricEvent::AdaptiveRoutingEnds { switches, .. } => json!({ "count": switches }),
        FabricEvent::PrefixChanges { before, after } => json!({ "before": prefix(*before), "after": prefix(*after) }),
        FabricEvent::PrefixKept { prefix: kept, .. } => json!({ "before": prefix(*kept), "after": prefix(*kept) }),
    }
}

fn link_details(event: &LinkEvent) -> Details {
    let rate = |rate: &LinkRate| {
        let rate_gbps = f64::from(rate.mbps) / 1000.0;
        json!({ "lanes": rate.width.lanes(), "speed": rate.speed.to_string(), "rate_gbps": rate_gbps })
    };
    match event {
        LinkEvent::Retrained { ends, before, after, .. } => {
            (ends.to_vec(), json!({ "before": rate(before), "after": rate(after) }))
        }
        LinkEvent::Errors { ends, errors, during, until, .. } => {
            let from = format!("{:.3}", *until - *during);
            let to = format!("{until:.3}");
            (ends.clone(), json!({ "errors": errors.counts().named_errors(), "from": from, "to": to }))
        }
        LinkEvent::MoreRetrained { count, ports, .. } | LinkEvent::MoreErrors { count, ports, .. } => {
            (ports.clone(), json!({ "count": count }))
        }
    }
}

fn manager_details(event: &ManagerEvent) -> Details {
    match event {
        ManagerEvent::StateChanged { state, reason } => {
            let state = state.to_string().to_uppercase().replace([' ', '-'], "_");
            of_no_port(json!({ "state": state, "cause": reason.to_string() }))
        }
        ManagerEvent::ManagedByAnother { name }
        | ManagerEvent::SecondMaster { name }
        | ManagerEvent::SuccessorLacksState { name } => of_no_port(json!({ "manager": name })),
        ManagerEvent::HandoverRefused { name, failure } => {
            of_no_port(json!({ "manager": name, "cause": failure.to_string() }))
        }
        ManagerEvent::CannotCopyPolicy { name, cause } => of_no_port(json!({ "manager": name, "cause": cause })),
        ManagerEvent::SuccessorLacksPolicy { name, why } => of_no_port(json!({ "manager": name, "cause": why })),
        ManagerEvent::CannotCopyState { cause }
        | ManagerEvent::MKeyNotChanged { cause }
        | ManagerEvent::MKeyNotSaved { cause } => of_no_port(json!({ "cause": cause })),
        ManagerEvent::Blind(blindness) => {
            let cause = match blindness {
                Blindness::OwnPortSilent { .. } => "own_port_silent",
                Blindness::LinkDown { .. } => "link_down",
                Blindness::SwitchSilent { .. } => "switch_silent",
                Blindness::LockedOut { .. } => "locked_out",
            };
            of_no_port(json!({ "cause": cause }))
        }
        ManagerEvent::SubnetUp { hosts, switches, took, smps } => {
            of_no_port(json!({ "hosts": hosts, "switches": switches, "seconds": took.as_secs_f64(), "smps": smps }))
        }
        ManagerEvent::SubnetIncomplete(problem) | ManagerEvent::Problem(problem) => {
            (problem.ports.clone(), json!({ "problem": problem.kind }))
        }
        ManagerEvent::TooFewLids { needed, limit } => of_no_port(json!({ "needed": needed, "limit": limit })),
        ManagerEvent::MoreProblems { count, ports } => (ports.clone(), json!({ "count": count })),
        ManagerEvent::PortCommand(Done::Port { port, action, .. }) => (vec![*port], json!({ "action": action })),
        ManagerEvent::PortCommand(Done::Service(change)) => {
            let ports = change.switch.map(PortId::whole).into_iter().chain(change.ports.iter().copied()).collect();
            (ports, json!({ "action": change.action, "by": change.by.to_string(), "reason": change.reason }))
        }
        ManagerEvent::PortCommand(_) => of_no_port(json!({})),
    }
}
