//! What stops root on a host from undoing its partitions: the switch port's check, and the M_Key.

use std::collections::{BTreeMap, BTreeSet};

use mad_wire::Key;
use rsm_text::{Severity, count};
use sm_api::{EnforcementCounts, MKeyCounts};
use sm_config::Enforcement;
use sm_core::fabric::{PortId, server_name};

use super::Finding;
use super::reading::Audit;

fn warning(kind: &'static str, message: String, action: &'static str, ports: Vec<PortId>) -> Finding {
    Finding { kind, severity: Severity::Warning, message, action, ports }
}

/// Every host counts, whichever tenants are named, since any of them could send another's key.
pub(super) fn enforcement(audit: &Audit) -> (EnforcementCounts, Option<Finding>) {
    let mut counts = EnforcementCounts::default();
    let mut ports = Vec::new();
    for end in audit.ends.iter().filter(|end| !end.is_switch) {
        let info = end.switch_port.map(|(_, switch_port)| *switch_port.info).unwrap_or_default();
        match (info.partition_enforcement_inbound, info.partition_enforcement_outbound) {
            (true, true) => {
                counts.both_ways += 1;
                continue;
            }
            (false, false) => counts.off += 1,
            _ => counts.one_way += 1,
        }
        ports.push(end.id);
    }
    if ports.is_empty() {
        return (counts, None);
    }
    let message = format!(
        "no switch port checks P_Keys both ways for {}, so isolation rests on the hosts' own tables",
        audit.port_names(&ports)
    );
    let action = if audit.policy.enforcement == Enforcement::Both {
        "The configuration asks for it. Run `rsmctl sweep`; if this stays, these switches cannot enforce partitions."
    } else {
        "Set `enforcement = \"both\"` under [policy], or `part_enforce both` in opensm.conf."
    };
    (counts, Some(warning("not_enforced", message, action, ports)))
}

pub(super) fn m_keys(audit: &Audit, configured: Key) -> (MKeyCounts, Vec<Finding>) {
    let mut none = Vec::new();
    let mut readable = Vec::new();
    let mut other = Vec::new();
    let mut leased = Vec::new();
    let mut protected = 0;
    for end in &audit.ends {
        let Some(info) = audit.fabric.port(end.id).filter(|port| port.is_read()).map(|port| *port.info) else {
            continue;
        };
        // From protection level 1, a port shows its key as zero to whoever asks without it.
        let may_hide_key = info.m_key_protect_bits > 0;
        if info.m_key == Key(0) && (!may_hide_key || configured == Key(0)) {
            none.push(end.id);
        } else if info.m_key != configured {
            other.push(end.id);
        } else if !may_hide_key {
            readable.push(end.id);
        } else {
            protected += 1;
            if info.m_key_lease_period != 0 {
                leased.push(end.id);
            }
        }
    }
    let counts = MKeyCounts { protected, readable: readable.len(), other: other.len(), none: none.len() };
    let to_set_a_key = if configured == Key(0) {
        "Set `m_key` and `m_key_protection = 2` under [keys]."
    } else {
        "An M_Key is configured. Run `rsmctl sweep`; if this stays, these devices do not keep one."
    };
    let cases = [
        ("no_m_key", none, "no M_Key", "so root on any host can rewrite P_Key tables", to_set_a_key),
        (
            "readable_m_key",
            readable,
            "an M_Key that anyone can read",
            "so root on any host can learn it and rewrite P_Key tables",
            "Set `m_key_protection = 2` under [keys], and then change the key.",
        ),
        (
            "other_m_key",
            other,
            "an M_Key that is not shown to be the configured one",
            "so someone else may control P_Key tables",
            "Give every manager the same `m_key`. `rsmctl status` names the ports that the master cannot write.",
        ),
        (
            "m_key_lease",
            leased,
            "an M_Key with a lease",
            "so the protection can lapse while no manager runs",
            "Set `m_key_lease = \"off\"` under [keys].",
        ),
    ];
    let mut findings = Vec::new();
    for (kind, ports, what, consequence, action) in cases {
        if !ports.is_empty() {
            let message = format!("there is {what} on {}, {consequence}", count(ports.len(), "port"));
            findings.push(warning(kind, message, action, ports));
        }
    }
    (counts, findings)
}

/// Servers that have one adapter in one tenant and another in a second. A host chooses its own name, so this only
/// warns.
pub(super) fn shared_servers(audit: &Audit) -> Option<Finding> {
    let mut servers = BTreeMap::<String, (Vec<PortId>, BTreeSet<&[usize]>)>::new();
    for end in audit.ends.iter().filter(|end| !end.tenants.is_empty()) {
        let name = audit.fabric.node(end.id.node).and_then(|node| server_name(&node.name));
        let server = name.map_or_else(|| end.id.node.to_string(), String::from);
        let (ports, memberships) = servers.entry(server).or_default();
        ports.push(end.id);
        memberships.insert(&end.tenants);
    }
    let mut ports = Vec::new();
    for (own_ports, memberships) in servers.into_values() {
        // A port that is in all of its server's tenants joins them by itself, which is another finding.
        let tenants: BTreeSet<usize> = memberships.iter().copied().flatten().copied().collect();
        let is_split = memberships.iter().all(|of_port| of_port.len() < tenants.len());
        if is_split && tenants.into_iter().any(|tenant| audit.asks_about(tenant)) {
            ports.extend(own_ports);
        }
    }
    if ports.is_empty() {
        return None;
    }
    let message = format!("ports of one server are in different tenants: {}", audit.port_names(&ports));
    let action = "Such a server can pass traffic between them. Put all of its ports in the same tenants.";
    Some(warning("shared_server", message, action, ports))
}
