//! Getting SMPs to their nodes. Silence is never taken at its word: the sender tries another route, and any other
//! M_Key that the port may hold, before it gives up on a node.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::pin::Pin;
use std::sync::Arc;

use mad_io::{Batch, Failure};
use mad_wire::{Address, Guid, Mad, Packet, PortNum};
use rustc_hash::FxHashMap;
use sm_core::Snapshot;
use sm_core::fabric::{Fabric, Paths, PortId};

use super::Smps;

/// The routes to try before a node counts as silent.
const ROUTES: usize = 3;
/// The most requests to have built and not yet seen answered.
pub(crate) const BACKLOG: usize = 1024;

/// A fabric with the routes into it.
#[derive(Clone, Default)]
pub(crate) struct FabricView {
    pub fabric: Fabric,
    pub paths: Arc<Paths>,
}

impl FabricView {
    pub fn of(snapshot: &Snapshot) -> FabricView {
        FabricView { fabric: snapshot.fabric.clone(), paths: snapshot.paths.clone() }
    }

    /// Finds another route to a port, if there is one.
    pub fn detour(&mut self, id: PortId) {
        let switch = if self.fabric.switch(id.node).is_some() { id } else { self.fabric.peer(id).unwrap_or(id) };
        let paths = Arc::make_mut(&mut self.paths);
        paths.shun_route_to(switch.node);
        paths.rebuild(&self.fabric);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Target {
    /// The agent that answers for this port.
    Port(PortId),
    /// Whatever is cabled to this port.
    Beyond(PortId),
}

impl Target {
    pub fn switch(guid: Guid) -> Target {
        Target::Port(PortId::new(guid, PortNum::MANAGEMENT))
    }

    fn port(self) -> PortId {
        let (Target::Port(id) | Target::Beyond(id)) = self;
        id
    }
}

/// All ports of a switch share the agent and the M_Key of port 0.
fn agent_of(view: &FabricView, id: PortId) -> Target {
    let is_external = id.port != PortNum::MANAGEMENT && view.fabric.switch(id.node).is_some();
    if is_external { Target::switch(id.node) } else { Target::Port(id) }
}

/// The port whose M_Key guards an SMP's target: for a cable that is known, the one at its far end.
fn key_holder(view: &FabricView, target: Target) -> Target {
    match target {
        Target::Port(_) => target,
        Target::Beyond(id) => view.fabric.peer(id).map_or(target, |peer| agent_of(view, peer)),
    }
}

struct PendingSmp<Tag> {
    tag: Tag,
    target: Target,
    mad: Mad,
    /// The target's [`Record::attempt`] when this was sent.
    attempt: usize,
    silences: usize,
}

/// Kept only for targets that have been silent.
#[derive(Clone, Copy, Default)]
struct Record {
    /// Counts the changes of route and key.
    attempt: usize,
    /// The attempts since the last reply.
    in_vain: usize,
}

/// Sends the directed-route SMPs of one job. Call `send` for each and `next` for the results, or `run` for both.
pub(crate) struct Sender<'a, Tag> {
    smps: &'a Smps,
    batch: Batch<PendingSmp<Tag>>,
    records: FxHashMap<Target, Record>,
    failed: VecDeque<Tag>,
    patience: usize,
}

impl<'a, Tag> Sender<'a, Tag> {
    pub(super) fn new(smps: &'a Smps, window: usize) -> Self {
        let patience = ROUTES.max(smps.keyring().read().keys.len() + 2);
        Sender {
            smps,
            batch: smps.client.batch(window),
            records: FxHashMap::default(),
            failed: VecDeque::new(),
            patience,
        }
    }

    /// Gives up after one route.
    pub fn impatient(self) -> Self {
        Sender { patience: 1, ..self }
    }

    pub fn send(&mut self, view: &FabricView, tag: Tag, target: Target, mad: Mad) {
        let target = match target {
            Target::Port(id) => agent_of(view, id),
            beyond => beyond,
        };
        self.dispatch(view, PendingSmp { tag, target, mad, attempt: 0, silences: 0 });
    }

    fn dispatch(&mut self, view: &FabricView, mut smp: PendingSmp<Tag>) {
        let record = self.records.get(&smp.target).copied().unwrap_or_default();
        let target = smp.target;
        let path = match target {
            Target::Port(id) => view.paths.to(&view.fabric, id),
            Target::Beyond(id) => view.paths.beyond(&view.fabric, id),
        };
        let Some(path) = path.filter(|_| record.in_vain.max(smp.silences) < self.patience) else {
            return self.failed.push_back(smp.tag);
        };
        smp.attempt = record.attempt;
        smp.mad = smp.mad.along(&path).with_m_key(self.smps.keyring().read().key(key_holder(view, target)));
        let packet = Packet { address: Address::DIRECTED, mad: smp.mad.clone() };
        self.batch.push(smp, target.port().node.0, packet);
    }

    pub fn outstanding(&self) -> usize {
        self.batch.outstanding() + self.failed.len()
    }

    /// The next result, or `None` when nothing is outstanding.
    pub async fn next(&mut self, view: &mut FabricView) -> Option<(Tag, Result<Mad, Failure>)> {
        loop {
            if let Some(tag) = self.failed.pop_front() {
                return Some((tag, Err(Failure::Silent)));
            }
            let (mut smp, result) = self.batch.next().await?;
            // The local port is asked inside `write`, so a wrong M_Key comes back from there as an error.
            if !matches!(result, Err(Failure::Silent | Failure::NotSent(ErrorKind::InvalidInput))) {
                self.records.entry(smp.target).and_modify(|record| record.in_vain = 0);
                if let Ok(reply) = &result {
                    self.smps.keyring().write().learn(key_holder(view, smp.target), &smp.mad, reply);
                }
                return Some((smp.tag, result));
            }
            smp.silences += 1;
            let (target, record) = (smp.target, self.records.entry(smp.target).or_default());
            let mut again = vec![smp];
            if again[0].attempt == record.attempt {
                *record = Record { attempt: record.attempt + 1, in_vain: record.in_vain + 1 };
                if record.in_vain < self.patience {
                    self.smps.keyring().write().try_after(key_holder(view, target), again[0].mad.m_key());
                    view.detour(target.port());
                }
                again.extend(self.batch.recall(target.port().node.0));
            }
            again.into_iter().for_each(|smp| self.dispatch(view, smp));
        }
    }

    /// Sends what `build` makes of each job, and hands each result to `done`. The jobs are taken only as they are needed.
    // Boxed, because the compiler cannot show that a future is Send when it holds an iterator with closures.
    pub fn run<'b>(
        mut self,
        view: &'b mut FabricView,
        jobs: impl IntoIterator<Item = Tag, IntoIter: Send + 'b>,
        build: impl Fn(&Fabric, &Tag) -> Option<(Target, Mad)> + Send + 'b,
        mut done: impl FnMut(&mut Fabric, Tag, Result<Mad, Failure>) + Send + 'b,
    ) -> Pin<Box<dyn Future<Output = ()> + Send + 'b>>
    where
        'a: 'b,
        Tag: Send + 'b,
    {
        let mut jobs = jobs.into_iter().fuse();
        Box::pin(async move {
            loop {
                while self.outstanding() < BACKLOG
                    && let Some(job) = jobs.next()
                {
                    if let Some((target, mad)) = build(&view.fabric, &job) {
                        self.send(view, job, target, mad);
                    }
                }
                let Some((job, result)) = self.next(view).await else { return };
                done(&mut view.fabric, job, result);
            }
        })
    }
}
