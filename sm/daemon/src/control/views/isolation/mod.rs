//! Whether tenants are apart, judged from a reading of the devices.
//!
//! The policy says only who is a member of which tenant. Who can talk follows from the P_Key tables and the PortInfo
//! that were read, so the manager's plan and its model of the devices play no part.

mod guards;
mod pairs;
mod reading;
mod strays;

use std::collections::BTreeSet;

use mad_wire::PKey;
use rsm_text::{Severity, count, printable};
use sm_api::{DefaultPartition, Isolation, Problem, Refusal, Tenant, host_list, partition_label};
use sm_config::{Config, Policy};
use sm_core::fabric::{Fabric, PortId};

use self::reading::{Audit, AuditedPort};
pub use self::reading::{Reading, tables_to_read};
use super::port;

/// The most ports in the findings of one reply, which bounds its size however many partitions each port is in.
const MOST_PORTS: usize = 250_000;

/// The tenants that a request names, by their P_Keys.
pub struct Scope(BTreeSet<PKey>);

impl Scope {
    pub fn new(policy: &Policy, names: &[String]) -> Result<Scope, Refusal> {
        let mut named = BTreeSet::new();
        for name in names {
            let mut found: Vec<_> = policy.partitions.iter().filter(|partition| partition.name == *name).collect();
            if found.is_empty()
                && let Ok(pkey) = name.parse::<PKey>()
            {
                found.extend(super::partitions::find(policy, pkey));
            }
            let name = printable(name);
            let mistake = match found[..] {
                [only] if only.pkey != PKey::DEFAULT => {
                    named.insert(only.pkey);
                    continue;
                }
                [_] => format!("`{name}` is the default partition, which is always checked. Name only tenants"),
                [] => format!("no partition is called `{name}`. `rsmctl partitions` lists them"),
                _ => format!("several partitions are called `{name}`. Give the P_Key"),
            };
            return Err(Refusal::usage(mistake));
        }
        Ok(Scope(named))
    }

    /// Whether the request is about this tenant. With no name, it is about all.
    fn asks_about(&self, tenant: PKey) -> bool {
        self.0.is_empty() || self.0.contains(&tenant)
    }

    /// Whether the tenant is in any pair. A single name is compared with every other tenant.
    fn compares(&self, tenant: PKey) -> bool {
        self.0.len() <= 1 || self.0.contains(&tenant)
    }

    fn pair_count(&self, tenants: u64) -> u64 {
        let others = tenants.saturating_sub(1);
        if self.0.len() == 1 { others } else { tenants * others / 2 }
    }

    /// Whether some pair had a member's table to compare on each side.
    fn has_compared_any(&self, tenants: &[Tenant]) -> bool {
        let read: Vec<&Tenant> = tenants.iter().filter(|tenant| tenant.ports_read > 0).collect();
        read.len() >= 2 && read.iter().any(|tenant| self.asks_about(tenant.pkey))
    }
}

/// Audits a reading of the devices. `file` is the partition file's name, for the reply.
pub fn judge(reading: &Reading, config: &Config, scope: &Scope, file: Option<String>) -> Isolation {
    let audit = Audit::new(reading, &config.policy, scope);
    let pairs = pairs::compare(&audit);
    let (enforcement, unenforced) = guards::enforcement(&audit);
    let (m_key, unprotected) = guards::m_keys(&audit, config.keys.m_key);

    let tenants = tenants(&audit);
    let has_compared_any = scope.has_compared_any(&tenants);

    let mut findings = pairs.findings;
    if tenants.is_empty() {
        findings.push(Finding {
            kind: "no_tenants",
            severity: Severity::Error,
            message: "the policy has no partition but the default one, so there are no tenants to keep apart".into(),
            action: "Put each tenant's hosts in a partition with `rsmctl partitions add`.",
            ports: Vec::new(),
        });
    } else if !has_compared_any {
        findings.push(Finding {
            kind: "no_pairs",
            severity: Severity::Note,
            message: "there was nothing to compare, since that takes two tenants, each with a member that was read"
                .into(),
            action: "Run this again when two tenants have members on the fabric.",
            ports: Vec::new(),
        });
    }
    if config.policy.is_provisional {
        findings.push(Finding {
            kind: "policy_in_doubt",
            severity: Severity::Warning,
            message: "the policy is provisional, so another manager may know of other members".into(),
            action: "`rsmctl status` says how to settle it.",
            ports: Vec::new(),
        });
    }
    let unreached = unreached_tenants(&audit);
    let has_unreached_pair = unreached.is_some();
    findings.extend(unreached);
    findings.extend(strays::find(&audit));
    findings.extend(unenforced);
    findings.extend(unprotected);
    findings.extend(guards::shared_servers(&audit));
    findings.sort_by_key(|finding| finding.severity);

    let unread = reading.unread();
    let has_error = findings.iter().any(|finding| finding.severity == Severity::Error);
    Isolation {
        isolated: has_compared_any && unread.is_empty() && !has_unreached_pair && !has_error,
        read_at: format!("{:.0}", reading.ended),
        file,
        tenants,
        pair_count: scope.pair_count(audit.tenants.len() as u64),
        open_pair_count: pairs.open_count,
        open_pairs: pairs.open,
        default_partition: default_partition(&audit),
        enforcement,
        m_key,
        findings: problems(audit.fabric, findings),
        unread,
    }
}

/// A part of the fabric that is cut off from the manager goes on working, with the keys that it had.
fn unreached_tenants(audit: &Audit) -> Option<Finding> {
    let tenants: Vec<usize> = audit.out_of_reach.iter().copied().collect();
    if tenants.len() < 2 || !tenants.iter().any(|&tenant| audit.asks_about(tenant)) {
        return None;
    }
    let names = audit.tenant_names(&tenants);
    Some(Finding {
        kind: "out_of_reach",
        severity: Severity::Warning,
        message: format!(
            "members of {names} were last cabled to switches that rsm cannot reach. If those are still on, these members \
             may talk to each other with the keys that they had"
        ),
        action: "Run this again when the switches are back. Remove members that are gone for good.",
        ports: Vec::new(),
    })
}

fn tenants(audit: &Audit) -> Vec<Tenant> {
    let mut tenants = Vec::new();
    for (partition, absent) in audit.tenants.iter().zip(&audit.absent) {
        tenants.push(Tenant {
            name: partition.name.clone(),
            pkey: partition.pkey,
            ports_read: 0,
            absent: absent.clone(),
        });
    }
    for end in &audit.ends {
        for &tenant in &end.tenants {
            tenants[tenant].ports_read += 1;
        }
    }
    tenants
}

fn default_partition(audit: &Audit) -> DefaultPartition {
    let mut default = DefaultPartition::default();
    for AuditedPort { id, held, .. } in audit.ends.iter().filter(|end| !end.is_switch) {
        if held.contains(&PKey::DEFAULT.full()) {
            default.full.push(port(audit.fabric, *id));
        } else if held.contains(&PKey::DEFAULT) {
            default.limited_count += 1;
        }
    }
    default.full.sort();
    default
}

struct Finding {
    kind: &'static str,
    severity: Severity,
    message: String,
    action: &'static str,
    ports: Vec<PortId>,
}

fn problems(fabric: &Fabric, findings: Vec<Finding>) -> Vec<Problem> {
    let mut room = MOST_PORTS;
    let mut problems = Vec::new();
    for Finding { kind, severity, message, action, ports } in findings {
        let ports: Vec<_> = ports.into_iter().take(room).map(|id| port(fabric, id)).collect();
        room -= ports.len();
        problems.push(Problem { kind: kind.into(), severity, message, action: action.into(), ports });
    }
    problems
}

impl Audit<'_> {
    /// `storage (0x0002)`, safe to print.
    fn label(&self, pkey: PKey) -> String {
        partition_label(self.partitions.get(&pkey.base()).map(|partition| partition.name.as_str()), pkey)
    }

    /// Some tenants in few words, safe to print.
    fn tenant_names(&self, tenants: &[usize]) -> String {
        let names: Vec<_> = tenants.iter().take(4).map(|&tenant| printable(&self.tenants[tenant].name)).collect();
        match (&names[..], tenants.len()) {
            ([first @ .., last], 2..=4) => format!("{} and {last}", first.join(", ")),
            (_, 5..) => format!("{} and {}", names[..3].join(", "), count(tenants.len() - 3, "other")),
            _ => names.concat(),
        }
    }

    /// Some ports in few words, safe to print.
    fn port_names(&self, ports: &[PortId]) -> String {
        const LONGEST: usize = 120;
        if ports.len() <= 3 {
            return ports.iter().map(|&id| self.fabric.label(id)).collect::<Vec<_>>().join(", ");
        }
        let hosts = host_list(&ports.iter().map(|&id| port(self.fabric, id)).collect::<Vec<_>>());
        if hosts.len() <= LONGEST {
            format!("{} of {hosts}", count(ports.len(), "port"))
        } else {
            format!("{} and {}", self.fabric.label(ports[0]), count(ports.len() - 1, "other port"))
        }
    }
}
