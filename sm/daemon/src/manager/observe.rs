//! Reading a fabric that this process does not manage, and telling the other tasks what was found.

use std::collections::BTreeMap;
use std::sync::Arc;

use mad_wire::smp::NodeInfo;
use mad_wire::{Class, Guid, Mad, PortNum};
use sm_core::Snapshot;
use sm_core::discovery::{Discovery, Observation};
use sm_core::fabric::{Fabric, FabricView, PortId};
use sm_core::program::{Job, ReadPKeys};
use sm_core::smp::{Failure, Fault, NodeFault, Priority, Target};
use sm_core::sweep::{Cause, Progress, Step};
use tokio::time::{Instant, timeout_at};

use super::report::{self, Start};
use super::{Handles, peers};
use crate::published::Blindness;
use crate::sender::Smps;

/// Whether a reading includes the forwarding and P_Key tables.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tables {
    Read,
    Skip,
}

/// Discovers the fabric without a Set, and publishes it.
pub(crate) async fn observe(handles: &Handles, tables: Tables) -> Result<(), Blindness> {
    let start = Start::now(handles);
    let snapshot = Arc::new(read_fabric(handles, tables).await?);
    handles.publisher.set_snapshot(snapshot.clone());
    report::conclude_now(handles, &snapshot, Cause::Read, start);
    Ok(())
}

/// [`observe`] without the publishing. The caller ends the progress that it reports.
pub(super) async fn read_fabric(handles: &Handles, tables: Tables) -> Result<Snapshot, Blindness> {
    let show_progress = |done| handles.publisher.set_progress(Progress { step: Step::Discovering, done, total: 0 });
    let (mut view, mut failures) = discover(handles, tables, show_progress).await?;
    if tables == Tables::Read {
        let jobs = pkey_reads(&view.fabric, &failures);
        for fault in run_jobs(&handles.smps, &mut view, jobs).await {
            failures.entry(fault.node).or_insert(fault);
        }
    }
    let peers = peers::ask_all(handles, view.clone(), None).await;
    let mut snapshot = Snapshot::new(view.fabric, view.directed_routes, handles.config());
    snapshot.peers = peers;
    snapshot.failures = failures;
    Ok(snapshot)
}

/// The jobs that read the P_Key tables of the end ports, and of the switch ports that face them or may do so.
fn pkey_reads(fabric: &Fabric, failures: &BTreeMap<Guid, NodeFault>) -> Vec<(PortId, Box<dyn Job>)> {
    let is_end = |id: PortId| fabric.node(id.node).is_some_and(|node| node.is_end_port(id.port));
    let with_keys = fabric
        .ports()
        .filter(|(id, _, port)| is_end(*id) || port.peer.is_some_and(is_end) || port.faces_unidentified_node());
    let mut ports: Vec<PortId> = with_keys.map(|(id, ..)| id).filter(|id| !failures.contains_key(&id.node)).collect();
    // Neighbours in this order are on different nodes, which answer side by side.
    ports.sort_unstable_by_key(|id| (id.port, id.node));
    ports.into_iter().map(|id| (id, Box::new(ReadPKeys) as Box<dyn Job>)).collect()
}

/// The first SMP of any discovery.
pub(super) async fn own_node_info(handles: &Handles) -> Result<NodeInfo, Blindness> {
    // Another manager may have changed every port's key.
    handles.smps.keyring().write().forget_ports();
    let mut view = FabricView::default();
    let mut sender = handles.smps.sender();
    sender.send(&view, (), Target::Port(view.fabric.local), Mad::get::<NodeInfo>(Class::SubnDirected, 0));
    match sender.next(&mut view).await {
        Some((_, Ok(reply))) => Ok(reply.attribute()),
        _ => Err(Blindness::OwnPortSilent { device: handles.client.local_port().to_string() }),
    }
}

/// A manager that sees nothing beyond its own port has nothing to say of the fabric, and must not claim it.
pub(super) fn check_own_link(handles: &Handles, fabric: &Fabric) -> Result<(), Blindness> {
    let device = handles.client.local_port().to_string();
    match fabric.port(fabric.local) {
        Some(_) if fabric.local.port == PortNum::MANAGEMENT => Ok(()),
        Some(port) if !port.is_read() => Err(Blindness::OwnPortSilent { device }),
        Some(port) if port.info.state.is_up() && port.peer.is_some() => Ok(()),
        Some(port) if port.info.state.is_up() => Err(Blindness::SwitchSilent { device }),
        _ => Err(Blindness::LinkDown { device }),
    }
}

/// Reads every node and cable, and waits for each to answer or to fail. `on_progress` is told how many nodes have
/// been found.
pub(super) async fn discover(
    handles: &Handles,
    tables: Tables,
    on_progress: impl Fn(usize),
) -> Result<(FabricView, BTreeMap<Guid, NodeFault>), Blindness> {
    let config = handles.config();
    let mut sender = handles.smps.sender();
    sender.reconfigure(&config);
    let (mut discovery, mut view) = Discovery::start(config, own_node_info(handles).await?, Instant::now().into_std());
    if tables == Tables::Read {
        discovery.start_reading_tables(&view);
    }
    let mut failures = BTreeMap::new();
    loop {
        discovery.set_time(Instant::now().into_std());
        discovery.advance(&mut view);
        for priority in Priority::ALL {
            while sender.has_room(priority)
                && let Some(request) = discovery.poll(&mut view, priority)
            {
                sender.submit(&view, request);
            }
        }
        for observation in discovery.take_observations() {
            if let Observation::Failed(fault) = observation {
                failures.entry(fault.node).or_insert(fault);
            }
        }
        if discovery.is_idle() {
            break;
        }
        on_progress(view.fabric.nodes().len());
        // With nothing outstanding, the next pass has sightings to settle or late probes to send.
        let timeout = handles.smps.timeout();
        let wait = if sender.outstanding() == 0 { timeout / 200 } else { timeout };
        let soon = Instant::now() + wait;
        let deadline = discovery.next_timeout(&view).map_or(soon, |at| soon.min(at.into()));
        let first = async {
            match sender.next(&mut view).await {
                Some(first) => first,
                None => std::future::pending().await,
            }
        };
        let mut next = timeout_at(deadline, first).await.ok();
        discovery.set_time(Instant::now().into_std());
        while let Some((query, outcome)) = next {
            discovery.on_outcome(&mut view, query, outcome);
            next = sender.try_next(&mut view);
        }
    }
    discovery.drop_unreachable(&mut view);
    view.fabric.sort();
    failures.retain(|&guid, _| view.fabric.node(guid).is_some());
    check_own_link(handles, &view.fabric)?;
    Ok((view, failures))
}

/// Runs jobs that only read, enters what they find in `view`, and gives the faults.
pub(crate) async fn run_jobs(smps: &Smps, view: &mut FabricView, jobs: Vec<(PortId, Box<dyn Job>)>) -> Vec<NodeFault> {
    struct Running {
        port: PortId,
        job: Box<dyn Job>,
        is_routed_by_lid: bool,
        replies: Vec<Option<Mad>>,
        outstanding: usize,
        failure: Option<Failure>,
    }
    let mut sender = smps.sender();
    let mut jobs = jobs.into_iter().enumerate();
    let mut running = BTreeMap::new();
    let mut faults = Vec::new();
    loop {
        while sender.has_room(Priority::Normal)
            && let Some((number, (port, mut job))) = jobs.next()
        {
            let mads = job.start(&mut view.fabric, port);
            let outstanding = mads.len();
            let is_routed_by_lid = mads.iter().any(|mad| !mad.class().is_smp());
            for (position, mad) in mads.into_iter().enumerate() {
                sender.send(view, (number, position), Target::Port(port), mad);
            }
            if outstanding > 0 {
                running.insert(
                    number,
                    Running {
                        port,
                        job,
                        is_routed_by_lid,
                        replies: vec![None; outstanding],
                        outstanding,
                        failure: None,
                    },
                );
            }
        }
        let Some(((number, position), outcome)) = sender.next(view).await else { return faults };
        let Some(state) = running.get_mut(&number) else { continue };
        match outcome {
            Ok(reply) | Err(Failure::Refused(reply)) => state.replies[position] = Some(reply),
            Err(failure) => state.failure = Some(failure),
        }
        state.outstanding -= 1;
        if state.outstanding == 0
            && let Some(Running { port, job, is_routed_by_lid, replies, failure, .. }) = running.remove(&number)
        {
            let finished = match failure {
                Some(_) if is_routed_by_lid => {
                    job.on_silence(&mut view.fabric, port);
                    Ok(())
                }
                Some(failure) => Err(Fault::Failed { request: job.name(), failure }),
                None => job.finish(&mut view.fabric, port, &replies.into_iter().flatten().collect::<Vec<_>>()),
            };
            if let Err(fault) = finished {
                faults.push(NodeFault::of_port(port, fault));
            }
        }
    }
}
