//! What an administrator has to decide about the tenants' servers and the managers' policies.

use std::collections::BTreeSet;
use std::time::Duration;

use mad_wire::smp::SmState;
use mad_wire::{Guid, PKey};
use rsm_text::{count, printable};
use sm_config::Policy;
use sm_core::Snapshot;
use sm_core::fabric::{PortId, server_name};
use sm_core::health::{Kind, Remark};
use sm_core::plan::pkey_table;

use super::inventory::{Adapter, Inventory};
use crate::settings::Settings;

/// A standby that still lacks a change after this long is not just about to copy it.
const TIME_TO_COPY: Duration = Duration::from_secs(10);

/// How a command names a partition. A name from a file may be shared, or mean something to a shell.
fn partition_argument(policy: &Policy, pkey: PKey) -> String {
    let Some(name) = policy.partitions.iter().find(|it| it.pkey == pkey).map(|it| &it.name) else {
        return pkey.to_string();
    };
    let is_plain =
        name.starts_with(char::is_alphabetic) && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
    let is_unique = policy.partitions.iter().filter(|other| other.name == *name).count() == 1;
    if is_plain && is_unique { name.clone() } else { pkey.to_string() }
}

fn names(policy: &Policy, pkeys: &[PKey]) -> String {
    pkeys.iter().map(|&pkey| partition_argument(policy, pkey)).collect::<Vec<_>>().join(" and ")
}

fn removals(policy: &Policy, pkeys: &[PKey], guid: Guid) -> String {
    let commands =
        pkeys.iter().map(|&pkey| format!("`rsmctl partitions remove {} {guid}`", partition_argument(policy, pkey)));
    commands.collect::<Vec<_>>().join(" and ")
}

/// The command that makes `guid` a member of a partition like the port `model`.
fn admission(policy: &Policy, pkey: PKey, guid: Guid, model: Guid) -> String {
    let partition = policy.partitions.iter().find(|partition| partition.pkey == pkey);
    let membership = partition.and_then(|partition| partition.named_ports().get(&model).copied());
    let flag =
        membership.filter(|it| *it != sm_config::Membership::Full).map(|it| format!(" --membership {}", it.name()));
    format!("`rsmctl partitions add {} {guid}{}`", partition_argument(policy, pkey), flag.unwrap_or_default())
}

/// New adapters, and GUIDs that were left behind.
pub(super) fn of_servers(inventory: &Inventory, snapshot: &Snapshot, policy: &Policy) -> Vec<Remark> {
    let mut remarks = Vec::new();
    for (&guid, adapter) in &inventory.0 {
        if adapter.is_new && !adapter.is_rejected {
            remarks.extend(new_adapter(inventory, snapshot, policy, guid, adapter));
        } else if !adapter.tenants.is_empty() {
            remarks.extend(left_behind(snapshot, policy, guid, adapter));
        }
    }
    remarks
}

fn new_adapter(
    inventory: &Inventory,
    snapshot: &Snapshot,
    policy: &Policy,
    guid: Guid,
    adapter: &Adapter,
) -> Option<Remark> {
    let id = snapshot.by_guid(guid)?;
    let server = adapter.server()?;
    // A keyword or a switch's ports may have let it in.
    let held = snapshot.fabric.port(id)?.pkeys.as_deref().unwrap_or_default();
    let mut siblings = inventory.of_server(server);
    siblings.retain(|(_, other)| !other.is_new);
    // The adapter that it replaces shows best what it is for.
    if siblings.iter().any(|(_, other)| other.is_replaced && other.name == adapter.name) {
        siblings.retain(|(_, other)| other.is_replaced && other.name == adapter.name);
    }
    let mut pkeys = Vec::new();
    let mut commands = Vec::new();
    for (model, sibling) in siblings {
        for &pkey in &sibling.tenants {
            if !pkeys.contains(&pkey) && held.iter().all(|key| key.base() != pkey) {
                pkeys.push(pkey);
                commands.push(admission(policy, pkey, guid, model));
            }
        }
    }
    // An adapter that already has all of its server's tenants needs no decision.
    let first = *pkeys.first()?;
    let label = adapter.label();
    let server = printable(server);
    let tenants = names(policy, &pkeys);
    Some(Remark {
        kind: Kind::NewAdapter,
        message: format!("{label} ({guid}) is a new adapter in {server}, and is not in {tenants} as that server is"),
        action: format!(
            "If it really is in that server, admit it with {}. To leave it out, run {}.",
            commands.join(" and "),
            removals(policy, &[first], guid)
        ),
        ports: vec![id],
    })
}

/// The finding for a port that is still in a tenant, although its server no longer has it or has left that tenant.
fn left_behind(snapshot: &Snapshot, policy: &Policy, guid: Guid, adapter: &Adapter) -> Option<Remark> {
    let id = snapshot.by_guid(guid);
    let claim = if adapter.is_rejected { None } else { adapter.alias.as_deref().and_then(server_name) };
    let (pkeys, why) = match claim {
        Some(other) if adapter.server().is_none() => {
            (&adapter.tenants, format!("it now says that it is in {}, which has other tenants", printable(other)))
        }
        Some(other) => (&adapter.tenants, format!("it now says that it is in {}", printable(other))),
        None if adapter.is_replaced => (&adapter.tenants, "another adapter has replaced it".into()),
        None if !adapter.left_in.is_empty() => (&adapter.left_in, "the rest of its server has left".into()),
        None => return None,
    };
    let mut action = format!("Take it out with {}.", removals(policy, pkeys, guid));
    if !adapter.is_replaced {
        action += &format!(" If it is to stay, confirm that with {}.", admission(policy, *pkeys.first()?, guid, guid));
    }
    let of = if adapter.server().is_some() { format!(" of {}", adapter.label()) } else { String::new() };
    let message = format!("{guid}{of} is still in {}, although {why}", names(policy, pkeys));
    Some(Remark { kind: Kind::LeftBehind, message, action, ports: id.into_iter().collect() })
}

/// The hosts' ports that keep other keys than the policy gives them, because that is provisional.
pub(crate) fn ports_left_alone(snapshot: &Snapshot) -> Vec<PortId> {
    let Some(plan) = snapshot.plan.as_ref().filter(|plan| plan.config.policy.is_provisional) else { return Vec::new() };
    let fabric = &snapshot.fabric;
    let settled = Policy { partitions: Vec::new(), is_provisional: false, ..plan.config.policy };
    let keys = |table: &[PKey]| table.iter().copied().filter(|key| key.is_valid()).collect::<BTreeSet<_>>();
    let mut ports = BTreeSet::new();
    for located @ (id, node, port) in fabric.ports().filter(|(_, _, port)| port.pkeys.is_some()) {
        let [kept, due] =
            [&plan.config.policy, &settled].map(|policy| pkey_table(fabric, &plan.members, policy, located));
        if kept.as_deref().map(keys) != due.as_deref().map(keys) {
            ports.extend(if node.is_switch() { port.peer } else { Some(id) });
        }
    }
    ports.into_iter().collect()
}

/// Conflicts, doubts, and copies of the policy that are behind.
pub(super) fn of_policy(settings: &Settings, snapshot: &Snapshot, state: SmState) -> Vec<Remark> {
    let shared = settings.shared();
    let mut remarks = Vec::new();
    let mut add =
        |kind, ports, message, action: &str| remarks.push(Remark { kind, message, action: action.into(), ports });
    let local_policy = shared.local_policy();
    if let Some(last) = local_policy.history.changes().next_back()
        && let Some(first) = last.conflicts.first()
    {
        let conflicts = count(last.conflicts.len(), "conflict");
        let first = printable(first);
        let message = format!("the partitions were changed on two managers apart, with {conflicts}: {first}");
        let action = format!(
            "`rsmctl partitions history` lists both sides' changes. Make again those that should stand, or accept the \
             result with `rsmctl partitions restore {}`.",
            last.number
        );
        add(Kind::PolicyConflict, Vec::new(), message, &action);
    }
    let left_alone = ports_left_alone(snapshot);
    if let (Some(awaited), Some(&first)) = (shared.awaited(), left_alone.first()) {
        let name = shared.managers().name_of(awaited.manager);
        let ports = count(left_alone.len(), "port");
        let message = format!(
            "the manager on {name} may have later partitions than this one, so the P_Keys of {ports} are left as they \
             are, such as {}",
            snapshot.fabric.label(first)
        );
        let action = "Start this release of rsm there, or put the right file in force with `rsmctl partitions apply`.";
        add(Kind::PolicyInDoubt, left_alone, message, action);
    }
    if let (Some(error), Some(path)) = (settings.file_error(), settings.policy_path()) {
        let path = printable(&path.to_string_lossy()).into_owned();
        let message = format!("{path} lacks changes to the partitions in force: {}", printable(&error.message));
        let action = "Those changes stay in force. Reload the file if it was changed, or else let rsm write it.";
        add(Kind::PolicyBehind, Vec::new(), message, action);
    }
    if state == SmState::Master && shared.is_shared() && shared.age() > TIME_TO_COPY {
        for peer in snapshot.peers.iter().filter(|peer| peer.is(SmState::Standby)) {
            let hello = peer.claim.and_then(|claim| claim.hello);
            if hello.is_some_and(|hello| hello.shares_policy() && hello.policy_stamp != shared.stamp()) {
                let message = format!(
                    "the manager on {} has not saved the partitions in force",
                    snapshot.fabric.label(peer.port)
                );
                add(Kind::PolicyBehind, vec![peer.port], message, "See its log, and check its state folder.");
            }
        }
    }
    remarks
}
