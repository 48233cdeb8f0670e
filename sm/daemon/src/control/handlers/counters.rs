//! Counters as `rsmctl counters` and `rsmctl top` show them.

use std::collections::BTreeSet;
use std::time::Duration;

use mad_wire::{Guid, PortNum};
use rustc_hash::FxHashSet;
use sm_api::{CounterPage, Polled, PortCounters, Refusal, Top};
use sm_core::Snapshot;
use sm_core::counters::{Counter, CounterTable, Record, Restart};
use sm_core::fabric::{Fabric, PortId};
use sm_core::health::{self, Job, Scope};

use super::doctor::trace;
use crate::control::Handles;
use crate::control::queues::Caller;
use crate::control::views::names::{self, Selection};
use crate::control::views::port;
use crate::control::{Answer, Control, discovered};

/// About this many ports go in one reply, which bounds the daemon's memory.
const PAGE: usize = 2000;
/// A reading of all ports that takes longer than this is worth avoiding.
const SLOW_PASS: Duration = Duration::from_millis(250);

impl Control {
    /// The ports that `name` stands for. `None`, for no name, means all.
    pub(super) async fn select(&self, caller: Caller, name: Option<String>) -> Result<Option<Selection>, Refusal> {
        let select = move |fabric: &Fabric| name.map(|name| names::select(fabric, name)).transpose();
        let (_, selection) = self.find(caller, select).await?;
        Ok(selection)
    }

    pub async fn poll(&self, caller: Caller, name: Option<String>, since: Duration) -> Answer {
        let named = self.select(caller, name).await?.map(|selection| Vec::from_iter(selection.ports));
        self.read(caller, named, since, None).await
    }

    pub async fn poll_sparingly(&self, caller: Caller, hosts: Option<String>, since: Duration) -> Answer {
        let handles = self.handles.clone();
        let snapshot = discovered(&handles)?;
        let is_slow = handles.counters.round().is_some_and(|round| round.busy > SLOW_PASS);
        // Only a master knows a job's routes without reading every switch's table.
        if !is_slow || (hosts.is_some() && snapshot.plan.is_none()) {
            return self.read(caller, None, since, None).await;
        }
        let choose = move || {
            let job = hosts.map(|hosts| trace(&handles, &snapshot, &hosts)).transpose()?;
            let ports = job.map(|job| ports_around(&snapshot, &job)).unwrap_or_default();
            Ok::<_, Refusal>((ports, handles.counters.age_of_polls(&snapshot.fabric)))
        };
        match self.queues.costly.run(caller, choose).await? {
            (ports, Some(age)) => self.read(caller, Some(ports), since, Some(age)).await,
            (_, None) => self.read(caller, None, since, None).await,
        }
    }

    /// Reads the `named` ports, or else all.
    async fn read(
        &self,
        caller: Caller,
        named: Option<Vec<PortId>>,
        since: Duration,
        age_of_others: Option<Duration>,
    ) -> Answer {
        let handles = self.handles.clone();
        let began = handles.counters.now();
        match &named {
            Some(ports) => {
                handles.counters.read_since(ports, since).await;
            }
            None => handles.counters.read_all(since).await,
        }
        self.list(caller, move |snapshot| {
            let counter_table = handles.counters.table();
            let fabric = &snapshot.fabric;
            let ports = named.unwrap_or_else(|| fabric.ports().map(|(id, ..)| id).collect());
            let records = ports.iter().filter_map(|&id| Some((id, counter_table.get(id)?)));
            let fresh: Vec<(PortId, &Record)> = records.filter(|(_, record)| record.read_at() >= Some(began)).collect();
            let mbps = |id: PortId| fabric.node(id.node)?.mbps(id.port);
            Ok(Polled {
                ports: fresh.len(),
                watched: fresh.iter().map(|(_, record)| record.watched()).min().unwrap_or_default(),
                doubts: handles.counters.has_doubts(),
                few_new_errors: fresh.iter().any(|&(id, record)| sm_core::health::has_few_new_errors(record, mbps(id))),
                age_of_others,
            })
        })
        .await
    }

    pub async fn counters(&self, caller: Caller, name: Option<String>, errors_only: bool, from: Guid) -> Answer {
        let handles = self.handles.clone();
        let selection = self.select(caller, name).await?;
        self.list(caller, move |snapshot| Ok(page(&handles, &snapshot.fabric, selection, errors_only, from))).await
    }

    pub async fn top(&self, caller: Caller, rows: usize, among: Option<Vec<(Guid, PortNum)>>) -> Answer {
        let handles = self.handles.clone();
        let job = move |snapshot: &Snapshot| {
            let among = among.map(|ports| ports.into_iter().map(|(node, port)| PortId::new(node, port)).collect());
            Ok(top(&handles, &snapshot.fabric, rows, among))
        };
        self.list(caller, job).await
    }
}

/// The cables on a job's routes, and the other ports of those switches. What holds a job up is often beside its routes.
fn ports_around(snapshot: &Snapshot, job: &Job) -> Vec<PortId> {
    let fabric = &snapshot.fabric;
    let Some(Scope { sending, .. }) = &job.scope else { return Vec::new() };
    let nodes: BTreeSet<Guid> = sending.iter().map(|id| id.node).collect();
    let mut ports = BTreeSet::new();
    for node in nodes.into_iter().filter_map(|guid| fabric.node(guid)) {
        for (id, port) in node.ports().filter(|(_, port)| port.peer.is_some()) {
            ports.insert(id);
            if sending.contains(&id) {
                ports.extend(port.peer);
            }
        }
    }
    ports.into_iter().collect()
}

fn row(fabric: &Fabric, counter_table: &CounterTable, now: Duration, (id, record): (PortId, &Record)) -> PortCounters {
    let totals = record.totals();
    let word = Counter::WORD;
    let rate = |counter, unit: u8| record.rate(counter).map(|rate| (rate * f64::from(unit)).round());
    PortCounters {
        port: port(fabric, id),
        peer: fabric.peer(id).map(|peer| port(fabric, peer)),
        age_seconds: now.saturating_sub(record.read_at().unwrap_or_default()).as_secs(),
        xmit_bytes: totals[Counter::XmitData].saturating_mul(word.into()),
        rcv_bytes: totals[Counter::RcvData].saturating_mul(word.into()),
        xmit_packets: totals[Counter::XmitPackets],
        rcv_packets: totals[Counter::RcvPackets],
        xmit_wait: record.present().contains(Counter::XmitWait).then_some(totals[Counter::XmitWait]),
        xmit_bytes_per_second: rate(Counter::XmitData, word),
        rcv_bytes_per_second: rate(Counter::RcvData, word),
        xmit_wait_per_second: rate(Counter::XmitWait, 1),
        load: health::load(fabric, id, record).map(|load| (load * 1e3).round() / 1e3),
        errors: totals.named_errors(),
        recent_errors: record.recent_errors().named_errors(),
        saturated: record.saturated().iter().map(|counter| counter.name().into()).collect(),
        restart: counter_table.restart(fabric, id).map(|restart| {
            if restart == Restart::Rebooted { sm_api::Restart::Rebooted } else { sm_api::Restart::Cleared }
        }),
    }
}

fn page(handles: &Handles, fabric: &Fabric, selected: Option<Selection>, errors_only: bool, from: Guid) -> CounterPage {
    let counter_table = handles.counters.table();
    let now = handles.counters.now();
    let mut page = CounterPage::default();
    let is_selected = |id: PortId| selected.as_ref().is_none_or(|selected| selected.ports.contains(&id));
    let by_number = |node| selected.iter().flat_map(|selected| &selected.by_number).any(|id| id.node == node);
    let failed_agents = handles.counters.failed_agents();
    for node in fabric.nodes().filter(|node| node.guid() >= from) {
        if page.ports.len() >= PAGE {
            page.next = Some(node.guid());
            break;
        }
        let records: Vec<_> = if by_number(node.guid()) {
            counter_table.records(node.guid()).collect()
        } else {
            counter_table.in_use(fabric, node.guid()).collect()
        };
        for (id, record) in records {
            if is_selected(id) && (!errors_only || record.totals().errors() > 0) {
                page.ports.push(row(fabric, &counter_table, now, (id, record)));
            }
        }
        for (id, _) in node.end_ports() {
            if failed_agents.contains_key(&id) && node.ports().any(|(id, _)| is_selected(id)) {
                page.silent.push(port(fabric, id));
            }
        }
    }
    page
}

/// With `among`, traffic counts on those ports alone, and errors at both ends of their cables.
fn top(handles: &Handles, fabric: &Fabric, rows: usize, among: Option<FxHashSet<PortId>>) -> Top {
    let counter_table = handles.counters.table();
    let now = handles.counters.now();
    let failed_agents = handles.counters.failed_agents();
    let answering = fabric.nodes().filter(|node| !node.end_ports().any(|(id, _)| failed_agents.contains_key(&id)));
    let sends = |id: PortId| among.as_ref().is_none_or(|among| among.contains(&id));
    let mut records: Vec<_> = answering.flat_map(|node| counter_table.in_use(fabric, node.guid())).collect();
    records.retain(|&(id, _)| sends(id) || fabric.peer(id).is_some_and(sends));
    let worst = |measure: &dyn Fn(PortId, &Record) -> Option<f64>| {
        let measured = records.iter().filter_map(|&(id, record)| Some((measure(id, record)?, (id, record))));
        let mut measured: Vec<_> = measured.filter(|(value, _)| *value > 0.0).collect();
        measured.sort_by(|a, b| b.0.total_cmp(&a.0));
        measured
            .into_iter()
            .take(rows.min(PAGE / 3))
            .map(|(_, found)| row(fabric, &counter_table, now, found))
            .collect()
    };
    Top {
        ports: records.len(),
        busiest: worst(&|id, record| if sends(id) { health::load(fabric, id, record) } else { None }),
        congested: worst(&|id, record| {
            if !sends(id) {
                None
            } else if record.saturated().contains(Counter::XmitWait) {
                Some(f64::MAX)
            } else {
                record.rate(Counter::XmitWait)
            }
        }),
        sickest: worst(&|_, record| Some(record.recent_errors().errors() as f64)),
    }
}
