//! Whether a manager serves its hosts: the master of this subnet, and those of this host's other subnets.
//!
//! Ports stay Active and routes stay in place when a manager has gone or hangs, so only a question shows that.

use std::time::Duration;

use mad_io::{Client, Failure, HostPort, Timing};
use mad_wire::sa::NodeRecord;
use mad_wire::smp::{PortInfo, PortState, SmInfo, SmState};
use mad_wire::{Address, Class, DirectedPath, Lid, Mad, Method, Packet, PortNum, Status};
use sm_core::Snapshot;
use sm_core::health::{OtherSubnet, SaFailure, SubnetFault};
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::blocking::blocking;

/// An SA answers more slowly than a device does.
const SA_TIMING: Timing = Timing { timeout: Duration::from_secs(1), retries: 2 };
/// `status` waits for this.
const OTHER_SUBNET_TIMING: Timing = Timing { timeout: Duration::from_millis(500), retries: 1 };
/// Scripts poll `status`, and each look opens the other ports.
const FRESH_FOR: Duration = Duration::from_secs(5);

/// Asks the SA at `address` for the record of its own node, as any host may.
async fn probe_sa(client: &Client, address: Address, timing: Timing) -> Result<Mad, Failure> {
    let record = NodeRecord { lid: address.lid, ..NodeRecord::default() };
    let mut batch = client.batch_with(1, timing);
    batch.push((), 0, Packet { address, mad: Mad::sa_request(Method::Get, NodeRecord::LID, &record) });
    match batch.next().await {
        Some(((), reply)) => reply,
        None => Err(Failure::Silent),
    }
}

/// What became of a question to the SA of a master that is not this process. `None` if it was answered, or if there is
/// no such master to ask.
pub async fn sa_failure(client: &Client, snapshot: &Snapshot) -> Option<SaFailure> {
    if !snapshot.fabric.port(snapshot.fabric.local)?.is_active() {
        return None;
    }
    let master = snapshot.peers.iter().find(|peer| peer.is(SmState::Master))?;
    let address = snapshot.fabric.gsi_address(master.lid);
    let cause = if master.lid.is_unicast() {
        match probe_sa(client, address, SA_TIMING).await.err()? {
            Failure::Refused(reply) => format!("refuses a query for its own node with {}", reply.status()),
            Failure::Silent => "does not answer".into(),
            unsent => format!("could not be asked ({unsent})"),
        }
    } else {
        "has no LID to be asked at".into()
    };
    Some(SaFailure { master: master.port, cause })
}

/// Whether a master answers at `sm_lid`. The SA is asked first, since an SMP without that subnet's M_Key would raise a
/// trap there.
async fn has_master(client: &Client, sm_lid: Lid) -> bool {
    match probe_sa(client, Address::gsi(sm_lid), OTHER_SUBNET_TIMING).await {
        Ok(_) => return true,
        // The kernel refuses a Get for which no program listens.
        Err(Failure::Refused(reply)) => return reply.status() != Status::UNSUPPORTED_ATTRIBUTE,
        Err(_) => {}
    }
    // The port's first P_Key may be a tenant's, which does not reach the SA.
    let reply = client.request(Packet { address: Address::smp(sm_lid), mad: Mad::get::<SmInfo>(Class::SubnLid, 0) });
    reply.await.is_ok_and(|reply| reply.attribute::<SmInfo>().state == SmState::Master)
}

/// Looks for the master of the subnet behind one of this host's ports. Returns `None` if it answers.
async fn check_subnet(client: Client, HostPort { port, state, sm_lid }: HostPort) -> Option<OtherSubnet> {
    let fault = if state != PortState::Active || !sm_lid.is_unicast() {
        SubnetFault::NotBroughtUp
    } else {
        match client.open_beside(&port, OTHER_SUBNET_TIMING) {
            Err(error) => SubnetFault::NotChecked(error.to_string()),
            Ok(beside) => {
                let is_served = has_master(&beside, sm_lid).await;
                // Closing waits for the thread that reads the port.
                drop(blocking(move || beside.close()));
                if is_served {
                    return None;
                }
                SubnetFault::ManagerGone(sm_lid)
            }
        }
    };
    Some(OtherSubnet { port: port.to_string(), fault })
}

/// This host's ports that lead to other subnets, and whose manager was not found.
pub async fn other_subnets(client: &Client, snapshot: &Snapshot) -> Vec<OtherSubnet> {
    let own = client.clone();
    let mut looks = JoinSet::new();
    for port in blocking(move || own.host_ports()).await {
        if snapshot.by_guid(port.port.guid).is_none() && port.port.guid != client.local_port().guid {
            looks.spawn(check_subnet(client.clone(), port));
        }
    }
    // The looks go on if the caller hangs up, so that each closes its port.
    let mut found: Vec<OtherSubnet> = tokio::spawn(looks.join_all()).await.into_iter().flatten().flatten().collect();
    found.extend(waiting_on_own_adapter(client, snapshot).await);
    found.sort_by(|a, b| a.port.cmp(&b.port));
    found.dedup_by(|a, b| a.port == b.port);
    found
}

/// The other ports of this manager's own adapter that wait in Init. ibsim shows a program one port only, so the adapter
/// itself is asked.
async fn waiting_on_own_adapter(client: &Client, snapshot: &Snapshot) -> Vec<OtherSubnet> {
    let fabric = &snapshot.fabric;
    let mut found = Vec::new();
    let is_managed = fabric.port(fabric.local).is_some_and(|port| port.is_active());
    let Some(node) = fabric.node(fabric.local.node) else { return found };
    if node.is_switch() || !is_managed {
        return found;
    }
    for number in (1..=node.info.num_ports.min(4)).filter(|&number| node.port(PortNum(number)).is_none()) {
        let mad = Mad::get::<PortInfo>(Class::SubnLid, number.into()).with_m_key(snapshot.config.keys.m_key);
        let reply = client.request(Packet { address: Address::DIRECTED, mad: mad.along(&DirectedPath::LOCAL) }).await;
        if reply.is_ok_and(|reply| reply.attribute::<PortInfo>().state == PortState::Init) {
            let port = format!("{}:{number}", client.local_port().device);
            found.push(OtherSubnet { port, fault: SubnetFault::NotBroughtUp });
        }
    }
    found
}

/// The last result of [`other_subnets`], for `status`.
#[derive(Default)]
pub struct OtherSubnets(Mutex<Option<(Instant, Vec<OtherSubnet>)>>);

impl OtherSubnets {
    pub async fn get(&self, client: &Client, snapshot: &Snapshot) -> Vec<OtherSubnet> {
        let mut last = self.0.lock().await;
        match &*last {
            Some((time, found)) if time.elapsed() < FRESH_FOR => found.clone(),
            _ => {
                let found = other_subnets(client, snapshot).await;
                *last = Some((Instant::now(), found.clone()));
                found
            }
        }
    }
}
