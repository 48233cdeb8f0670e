//! Which pairs of tenants can talk. Two ports can if both hold one partition's key, and one of them as a full member.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use mad_wire::PKey;
use rsm_text::{Severity, count};
use sm_api::OpenPair;
use sm_core::fabric::PortId;

use super::Finding;
use super::reading::{Audit, AuditedPort};
use crate::control::views::port;

/// A thousand tenants make half a million pairs, and one open partition opens them all.
const MOST_LISTED: usize = 1000;

#[derive(Default)]
pub(super) struct Pairs {
    pub open_count: u64,
    pub open: Vec<OpenPair>,
    pub findings: Vec<Finding>,
}

/// The hosts' ports that can use one partition's key.
struct Users<'a> {
    pkey: PKey,
    full: Vec<&'a AuditedPort<'a>>,
    limited: Vec<&'a AuditedPort<'a>>,
    /// The tenants with a member among `full`, each with one such port, by their index.
    full_tenants: Vec<(usize, PortId)>,
    /// The tenants that have members among `limited` alone.
    limited_tenants: Vec<(usize, PortId)>,
}

fn tenants_of(ends: &[&AuditedPort]) -> BTreeMap<usize, PortId> {
    let mut tenants = BTreeMap::new();
    for end in ends {
        for &tenant in &end.tenants {
            tenants.entry(tenant).or_insert(end.id);
        }
    }
    tenants
}

fn indexes(tenants: &[(usize, PortId)]) -> Vec<usize> {
    tenants.iter().map(|&(tenant, _)| tenant).collect()
}

/// The users of each key that any host holds, whether or not the policy has that key.
fn users<'a>(audit: &'a Audit) -> Vec<Users<'a>> {
    let mut holders = BTreeMap::<PKey, (Vec<&AuditedPort>, Vec<&AuditedPort>)>::new();
    for end in audit.ends.iter().filter(|end| !end.is_switch) {
        let mut keys: Vec<PKey> = end.held.iter().copied().filter(|&key| key.is_valid() && end.passes(key)).collect();
        // Where a port holds both forms of a key, the full one counts.
        keys.sort_unstable_by_key(|key| (key.base(), !key.is_full()));
        keys.dedup_by_key(|key| key.base());
        for key in keys {
            let (full, limited) = holders.entry(key.base()).or_default();
            if key.is_full() { full.push(end) } else { limited.push(end) }
        }
    }
    let mut users = Vec::new();
    for (pkey, (full, limited)) in holders {
        let full_tenants = tenants_of(&full);
        let mut limited_tenants = tenants_of(&limited);
        limited_tenants.retain(|tenant, _| !full_tenants.contains_key(tenant));
        let [full_tenants, limited_tenants] = [full_tenants, limited_tenants].map(Vec::from_iter);
        users.push(Users { pkey, full, limited, full_tenants, limited_tenants });
    }
    users
}

pub(super) fn compare(audit: &Audit) -> Pairs {
    let users = users(audit);
    let mut pairs = Pairs::default();
    let mut shared_keys = Vec::new();
    for users in &users {
        if users.joins_tenants(audit) {
            pairs.findings.push(users.open_tenants(audit));
            shared_keys.push(users);
        } else {
            pairs.findings.extend(users.open_default(audit));
        }
        pairs.findings.extend(users.common_peers(audit));
    }
    count_open_pairs(audit, shared_keys, &mut pairs);
    pairs
}

/// Takes one tenant at a time, so that no table of all pairs is ever held.
fn count_open_pairs(audit: &Audit, mut shared_keys: Vec<&Users>, pairs: &mut Pairs) {
    // Once a tenant has met all others its remaining keys are skipped, so the keys with the most tenants come first.
    shared_keys.sort_by_key(|users| Reverse(users.full_tenants.len() + users.limited_tenants.len()));
    // For each tenant: the users of each of its keys, its own port there, and the limited tenants that it reaches.
    let mut keys_of = vec![Vec::new(); audit.tenants.len()];
    for users in shared_keys {
        for &(tenant, id) in &users.full_tenants {
            keys_of[tenant].push((users, id, &users.limited_tenants[..]));
        }
        for &(tenant, id) in &users.limited_tenants {
            keys_of[tenant].push((users, id, &[][..]));
        }
    }
    let is_asked: Vec<bool> = (0..audit.tenants.len()).map(|tenant| audit.asks_about(tenant)).collect();
    let mut last_met_by = vec![usize::MAX; audit.tenants.len()];
    for (tenant, keys) in keys_of.iter().enumerate().filter(|&(tenant, _)| is_asked[tenant]) {
        let mut met = 0;
        for &(users, own_port, limited_in_reach) in keys {
            if met == audit.tenants.len() {
                break;
            }
            for &(other, other_port) in users.full_tenants.iter().chain(limited_in_reach) {
                // Two tenants that share several keys are one pair.
                if last_met_by[other] == tenant {
                    continue;
                }
                last_met_by[other] = tenant;
                met += 1;
                // A pair of which both are asked about counts from its first tenant.
                if other <= tenant && is_asked[other] {
                    continue;
                }
                pairs.open_count += 1;
                if pairs.open.len() < MOST_LISTED {
                    pairs.open.push(OpenPair {
                        tenants: [tenant, other].map(|tenant| audit.tenants[tenant].pkey),
                        through: users.pkey,
                        ports: [own_port, other_port].map(|id| port(audit.fabric, id)),
                    });
                }
            }
        }
    }
}

impl Users<'_> {
    fn tenants(&self) -> impl Iterator<Item = usize> {
        self.full_tenants.iter().chain(&self.limited_tenants).map(|&(tenant, _)| tenant)
    }

    /// Whether the key opens any pair that was asked about.
    fn joins_tenants(&self, audit: &Audit) -> bool {
        let has_pair = !self.full_tenants.is_empty() && self.tenants().count() > 1;
        has_pair && self.tenants().any(|tenant| audit.asks_about(tenant))
    }

    fn open_tenants(&self, audit: &Audit) -> Finding {
        let [full, limited] = [&self.full_tenants, &self.limited_tenants].map(|it| audit.tenant_names(&indexes(it)));
        let with_whom = match (self.full_tenants.len(), self.limited_tenants.len()) {
            (1, _) => format!("members of {limited}"),
            (_, 0) => "each other".into(),
            _ => format!("each other and members of {limited}"),
        };
        // In a tenant's own partition the cause is the members of others. In any other, it is the full members.
        let is_foreign = |end: &AuditedPort| end.tenants.iter().any(|&tenant| audit.tenants[tenant].pkey != self.pkey);
        let is_a_tenants = self.tenants().any(|tenant| audit.tenants[tenant].pkey == self.pkey);
        let limited_causes = if is_a_tenants { &self.limited[..] } else { &[] };
        let causes: Vec<&AuditedPort> =
            self.full.iter().chain(limited_causes).copied().filter(|end| is_foreign(end)).collect();
        let ports: Vec<PortId> = causes.iter().map(|end| end.id).collect();
        let how = if is_a_tenants { "held" } else { "held as full" };
        let action = if !causes.iter().all(|end| end.given.iter().any(|key| key.base() == self.pkey)) {
            "The policy does not give that key to all of these ports. Run `rsmctl sweep`, which writes their tables again."
        } else if self.pkey != PKey::DEFAULT {
            "Leave each port in one tenant. If this partition is meant to be shared, name only the tenants that must stay apart."
        } else if causes.iter().all(|end| end.is_master) {
            "The manager is a full member of the default partition. Run it on a host that is in no tenant."
        } else {
            "Close the default partition with `Default=0x7fff : ALL=limited, SELF=full ;`, and sweep."
        };
        let label = audit.label(self.pkey);
        let who = audit.port_names(&ports);
        let message = format!("members of {full} can talk with {with_whom} in {label}, which is {how} by {who}");
        Finding { kind: "tenants_can_talk", severity: Severity::Error, message, action, ports }
    }

    /// Hosts in no tenant are in no pair, but a tenant's full member of the default partition reaches them all.
    fn open_default(&self, audit: &Audit) -> Option<Finding> {
        if self.pkey != PKey::DEFAULT {
            return None;
        }
        let is_asked = |end: &&&AuditedPort| end.tenants.iter().any(|&tenant| audit.asks_about(tenant));
        let ports: Vec<PortId> = self.full.iter().filter(is_asked).map(|end| end.id).collect();
        let outsiders = self.full.iter().chain(&self.limited).filter(|end| end.tenants.is_empty() && !end.is_master);
        let outsiders: Vec<PortId> = outsiders.map(|end| end.id).collect();
        if ports.is_empty() || outsiders.is_empty() {
            return None;
        }
        let message = format!(
            "{} can talk with {} in {}, which is held as full by {}",
            audit.tenant_names(&indexes(&self.full_tenants)),
            count(outsiders.len(), "outside port"),
            audit.label(self.pkey),
            audit.port_names(&ports)
        );
        let action = "Make the tenant's hosts limited members of the default partition, and run the manager elsewhere.";
        Some(Finding { kind: "open_default", severity: Severity::Error, message, action, ports })
    }

    /// Hosts outside the tenants that are compared, such as the manager or a file server, with which they can talk.
    fn common_peers(&self, audit: &Audit) -> Option<Finding> {
        if !self.tenants().any(|tenant| audit.asks_about(tenant)) {
            return None;
        }
        let outsiders = self.full.iter().filter(|end| end.tenants.is_empty() && end.may_hold(self.pkey.full()));
        let ports: Vec<PortId> = outsiders.map(|end| end.id).collect();
        if ports.is_empty() {
            return None;
        }
        let mut tenants: Vec<usize> = self.tenants().collect();
        tenants.sort_unstable();
        let who = audit.port_names(&ports);
        let tenants = audit.tenant_names(&tenants);
        let label = audit.label(self.pkey);
        let message = format!("{who}, in none of these tenants, can talk with members of {tenants} in {label}");
        let action = "The policy allows this. Such a host could pass traffic on, so it has to be trusted.";
        Some(Finding { kind: "common_peer", severity: Severity::Note, message, action, ports })
    }
}
