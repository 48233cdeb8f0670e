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

/// The edits that may give a host a key: how many have been sent, and how many of those have ended.
#[derive(Default)]
struct Grants {
    sent: usize,
    ended: usize,
}

/// What the edits have promised so far.
#[derive(Default)]
struct Promises {
    revocations: BTreeMap<Place, Revocation>,
    grants: BTreeMap<Place, Grants>,
    managers: BTreeMap<Guid, Weak<Daemon>>,
    faults: Vec<String>,
    acknowledged: usize,
}

/// Makes the edits of a run, and checks the ports against them after each Set.
#[derive(Clone)]
pub struct Tenants {
    /// The hosts' ports, and their GUIDs.
    ports: Vec<PortRef>,
    guids: Vec<Guid>,
    promises: Arc<Mutex<Promises>>,
}

/// The tenant that a manager's policy gives a port.
fn tenant_in(daemon: &Daemon, guid: Guid) -> Option<PKey> {
    let config = daemon.config();
    config.policy.partitions.iter().find(|partition| partition.named_ports().contains_key(&guid)).map(|it| it.pkey)
}

fn tenants_held(sim: &Sim, port: PortRef) -> Vec<PKey> {
    sim.pkeys(port).into_iter().map(PKey::base).filter(|pkey| TENANTS.contains(pkey)).collect()
}

impl Promises {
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
            promises: Arc::default(),
        }
    }

    pub fn after_set(&self, sim: &Sim, at: PortRef) {
        let mut promises = self.promises.lock();
        promises.check(sim, &self.ports);
        if self.ports.contains(&at) && tenants_held(sim, at).len() > 1 {
            promises.faults.push(format!("{at} is in two exclusive tenants"));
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
        self.promises.lock().managers.insert(daemon.client.local_port().guid, Arc::downgrade(daemon));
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
        let mut promises = self.promises.lock();
        if let Some(pkey) = granted {
            promises.revocations.remove(&(host, pkey));
            promises.grants.entry((host, pkey)).or_default().sent += 1;
        }
        let ended_before = from.map(|pkey| promises.grants.entry((host, pkey)).or_default().ended);
        let tenants = self.clone();
        let sim = sim.clone();
        async move {
            tracing::info!("the manager on {} gets `{edit}`", daemon.client.local_port().guid);
            let reply = daemon.answer(Request::PartitionsEdit(edit.clone())).await;
            tracing::info!("`{edit}` gets {reply:?}");
            let edited: Option<Edited> = reply.ok().map(|reply| serde_json::from_str(reply.get()).unwrap());
            let mut promises = tenants.promises.lock();
            if let Some(pkey) = granted {
                promises.grants.entry((host, pkey)).or_default().ended += 1;
            }
            let Some(edited) = edited.filter(|edited| edited.held && edited.number.is_some()) else { return };
            let took = |pkey: &PKey| edited.preview.partitions.iter().any(|partition| partition.pkey == *pkey);
            // An edit that gives the key back may have been under way beside this one.
            let Some(pkey) =
                from.filter(took).filter(|&pkey| Some(promises.grants[&(host, pkey)].sent) == ended_before)
            else {
                return;
            };
            let lacking = edited.standbys.iter().filter(|it| !it.has_policy).map(|it| it.port_guid).collect();
            let is_binding = !edited.unreached.contains(&guid);
            promises.revocations.insert((host, pkey), Revocation { is_binding, lacking, is_overruled: false });
            promises.acknowledged += 1;
            promises.check(&sim, &tenants.ports);
        }
    }

    pub fn fault(&self) -> Option<String> {
        self.promises.lock().faults.first().cloned()
    }

    /// How many edits that took a key away were acknowledged.
    pub fn acknowledged(&self) -> usize {
        self.promises.lock().acknowledged
    }

    /// The keys that the master's policy gives a host.
    pub fn keys_of(&self, master: &Daemon, host: usize) -> Vec<PKey> {
        let tenant = tenant_in(master, self.guids[host]);
        tenant.into_iter().chain([PKey::DEFAULT]).map(PKey::full).collect()
    }

    /// Once the fabric is whole and every manager runs, they have one policy, and no excuse counts.
    pub fn check_whole(&self, sim: &Sim) -> Result<(), String> {
        let mut promises = self.promises.lock();
        let policies: Vec<_> =
            promises.managers.values().filter_map(Weak::upgrade).map(|it| it.config().policy.clone()).collect();
        if policies.iter().any(|policy| policy.is_provisional || policy.fingerprint() != policies[0].fingerprint()) {
            return Err("the managers do not agree on one policy".into());
        }
        for revocation in promises.revocations.values_mut() {
            *revocation = Revocation { is_binding: true, lacking: Vec::new(), is_overruled: false };
        }
        promises.check(sim, &self.ports);
        promises.faults.first().cloned().map_or(Ok(()), Err)
    }
}
