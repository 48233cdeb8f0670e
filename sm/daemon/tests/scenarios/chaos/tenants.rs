//! Edits of tenants amid the faults, and the check that none that was acknowledged is ever undone.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use fastrand::Rng;
use mad_wire::smp::SmState;
use mad_wire::{Guid, PKey};
use parking_lot::Mutex;
use simfabric::{PortRef, Sim};
use sm_api::{Edit, Edited, Membership, Request};
use sm_daemon::Daemon;

use super::run::host_ports;

const TENANTS: [PKey; 3] = [PKey(0x11), PKey(0x12), PKey(0x13)];

/// A host by its index, and a tenant.
type Place = (usize, PKey);

/// An acknowledged edit has taken a key from a port.
struct Revocation {
    /// The port is known to have lost the key. It is false for as long as rsm has not reached a port that it named.
    is_binding: bool,
    /// The managers that the edit's reply named as lacking it.
    lacking: Vec<Guid>,
    /// One of those has been master without it, as the reply warned that it might.
    is_overruled: bool,
}

#[derive(Default)]
struct Ledger {
    revocations: BTreeMap<Place, Revocation>,
    /// For each place, the edits that may give it and have been sent, and those of them that have ended.
    grants: BTreeMap<Place, (usize, usize)>,
    managers: BTreeMap<Guid, Weak<Daemon>>,
    faults: Vec<String>,
    acknowledged: usize,
}

#[derive(Clone)]
pub struct Tenants {
    /// The hosts' ports, and their GUIDs.
    ports: Vec<PortRef>,
    guids: Vec<Guid>,
    ledger: Arc<Mutex<Ledger>>,
}

/// The tenant that a manager's policy gives a port.
fn tenant_in(daemon: &Daemon, guid: Guid) -> Option<PKey> {
    let config = daemon.config();
    config.policy.partitions.iter().find(|partition| partition.named_ports().contains_key(&guid)).map(|it| it.pkey)
}

fn tenants_held(sim: &Sim, port: PortRef) -> Vec<PKey> {
    sim.pkeys(port).into_iter().map(PKey::base).filter(|pkey| TENANTS.contains(pkey)).collect()
}

impl Ledger {
    fn check(&mut self, sim: &Sim, ports: &[PortRef]) {
        for (&(host, pkey), revocation) in &mut self.revocations {
            let guid = sim.port_guid(ports[host]);
            let mut lacking = revocation.lacking.iter().filter_map(|manager| self.managers.get(manager)?.upgrade());
            revocation.is_overruled |=
                lacking.any(|it| it.state() == SmState::Master && tenant_in(&it, guid) == Some(pkey));
            if !tenants_held(sim, ports[host]).contains(&pkey) {
                revocation.is_binding = true;
            } else if revocation.is_binding && !revocation.is_overruled && self.faults.is_empty() {
                self.faults.push(format!("host {host} holds {pkey}, which an acknowledged edit took from it"));
            }
        }
    }
}

impl Tenants {
    pub fn new(sim: &Sim) -> Tenants {
        Tenants {
            ports: host_ports(sim),
            guids: host_ports(sim).into_iter().map(|port| sim.port_guid(port)).collect(),
            ledger: Arc::default(),
        }
    }

    pub fn after_set(&self, sim: &Sim, at: PortRef) {
        let mut ledger = self.ledger.lock();
        ledger.check(sim, &self.ports);
        if self.ports.contains(&at) && tenants_held(sim, at).len() > 1 {
            ledger.faults.push(format!("{at} is in two exclusive tenants"));
        }
    }

    /// What every manager's file says at first.
    pub fn first_policy(&self) -> String {
        let mut text = String::from("Default=0x7fff, ipoib : ALL=full ;\n");
        for (first, pkey) in TENANTS.into_iter().enumerate() {
            let members = self.guids.iter().skip(first).step_by(TENANTS.len());
            let members: Vec<String> = members.map(|guid| format!("{guid}=full")).collect();
            text += &format!("t{first}={pkey}, exclusive : {} ;\n", members.join(", "));
        }
        text
    }

    pub fn note_start(&self, daemon: &Arc<Daemon>) {
        self.ledger.lock().managers.insert(daemon.client.local_port().guid, Arc::downgrade(daemon));
    }

    /// Moves, removes or adds one host, as this manager's policy allows.
    pub fn edit(&self, sim: &Sim, daemon: Arc<Daemon>, random: &mut Rng) -> impl Future<Output = ()> + use<> {
        // Few hosts are edited, so that the two sides of a split often pick the same.
        let host = random.usize(..self.ports.len().min(5));
        let guid = self.guids[host];
        let name = sim.description(self.ports[host].node).split(' ').next().unwrap().to_owned();
        let members = vec![if random.bool() { name } else { guid.to_string() }];
        let from = tenant_in(&daemon, guid);
        let to = random.choice(TENANTS).unwrap();
        let (edit, granted) = match from {
            Some(from) if from == to => (Edit::Remove { name: from.to_string(), members }, None),
            Some(from) => {
                (Edit::Move { from: from.to_string(), to: to.to_string(), members, membership: None }, Some(to))
            }
            None => {
                let name = to.to_string();
                let membership = Membership::Full;
                (
                    Edit::Add { name, members, membership, pkey: None, mtu: None, ipoib: false, exclusive: false },
                    Some(to),
                )
            }
        };
        let mut ledger = self.ledger.lock();
        if let Some(pkey) = granted {
            ledger.revocations.remove(&(host, pkey));
            ledger.grants.entry((host, pkey)).or_default().0 += 1;
        }
        let ended_before = from.map(|pkey| ledger.grants.entry((host, pkey)).or_default().1);
        let tenants = self.clone();
        let sim = sim.clone();
        async move {
            tracing::info!("the manager on {} gets `{edit}`", daemon.client.local_port().guid);
            let reply = daemon.answer(Request::PartitionsEdit(edit.clone())).await;
            tracing::info!("`{edit}` gets {reply:?}");
            let edited: Option<Edited> = reply.ok().map(|reply| serde_json::from_str(reply.get()).unwrap());
            let mut ledger = tenants.ledger.lock();
            if let Some(pkey) = granted {
                ledger.grants.entry((host, pkey)).or_default().1 += 1;
            }
            let Some(edited) = edited.filter(|edited| edited.held && edited.number.is_some()) else { return };
            let took = |pkey: &PKey| edited.preview.partitions.iter().any(|partition| partition.pkey == *pkey);
            // An edit that gives the key back may have been under way beside this one.
            let Some(pkey) = from.filter(took).filter(|&pkey| Some(ledger.grants[&(host, pkey)].0) == ended_before)
            else {
                return;
            };
            let lacking = edited.standbys.iter().filter(|it| !it.has_policy).map(|it| it.port_guid).collect();
            let is_binding = !edited.unreached.contains(&guid);
            ledger.revocations.insert((host, pkey), Revocation { is_binding, lacking, is_overruled: false });
            ledger.acknowledged += 1;
            ledger.check(&sim, &tenants.ports);
        }
    }

    pub fn fault(&self) -> Option<String> {
        self.ledger.lock().faults.first().cloned()
    }

    /// How many edits that took a key away were acknowledged.
    pub fn acknowledged(&self) -> usize {
        self.ledger.lock().acknowledged
    }

    /// The keys that the master's policy gives a host.
    pub fn keys_of(&self, master: &Daemon, host: usize) -> Vec<PKey> {
        let tenant = tenant_in(master, self.guids[host]);
        tenant.into_iter().chain([PKey::DEFAULT]).map(PKey::full).collect()
    }

    /// Once the fabric is whole and every manager runs, they have one policy, and no excuse counts.
    pub fn judge_whole(&self, sim: &Sim) -> Result<(), String> {
        let mut ledger = self.ledger.lock();
        let policies: Vec<_> =
            ledger.managers.values().filter_map(Weak::upgrade).map(|it| it.config().policy.clone()).collect();
        if policies.iter().any(|policy| policy.is_provisional || policy.fingerprint() != policies[0].fingerprint()) {
            return Err("the managers do not agree on one policy".into());
        }
        for revocation in ledger.revocations.values_mut() {
            *revocation = Revocation { is_binding: true, lacking: Vec::new(), is_overruled: false };
        }
        ledger.check(sim, &self.ports);
        ledger.faults.first().cloned().map_or(Ok(()), Err)
    }
}
