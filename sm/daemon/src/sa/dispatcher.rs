//! Taking requests and answering them. Each kind of work has a queue of its own, so that no table and no slow device
//! holds up a path or a join.

use std::sync::Arc;
use std::time::Duration;

use mad_wire::{Class, MAD_SIZE, Mad, Packet, Status};
use parking_lot::{Mutex, RwLockReadGuard, RwLockWriteGuard};
use sm_core::Snapshot;
use sm_core::sa::{self, Answer, Changes, DeviceQuery, Requester, RouteIndex, Work};
use sm_core::smp::{Failure, Target};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::Sa;
use super::queue::{Job, Queue};
use super::rate_limit::RateLimit;
use super::term::catch_up;
use crate::blocking::blocking;

/// The receiving thread also takes the replies to SMPs, so it sends at most this many replies in each slice of time.
/// The rest waits its turn in the queues.
const SLICE: Duration = Duration::from_millis(10);
const REPLIES_PER_SLICE: u32 = 1000;
/// It is small, so that no host's queries compete with a sweep.
const DEVICE_QUERY_WINDOW: usize = 8;
/// The headers, a MultiPathRecord, and the GIDs of 255 sources and 255 targets.
const LONGEST_REQUEST: usize = 56 + 24 + 2 * 255 * 16;

/// Sorts each request on the thread that receives it. A cheap one is answered there, and any other waits in a queue.
pub(super) struct Dispatcher {
    /// The index of the snapshot that the last request was answered from.
    routes: Mutex<Arc<RouteIndex>>,
    answers: RateLimit,
    quick: Queue,
    scans: Queue,
    device_queries: Queue,
}

impl Default for Dispatcher {
    fn default() -> Dispatcher {
        Dispatcher {
            routes: Mutex::new(Arc::new(RouteIndex::new(Arc::default()))),
            answers: RateLimit::new(REPLIES_PER_SLICE, SLICE),
            quick: Queue::new(16_384, 65_536),
            scans: Queue::new(64, 4096),
            device_queries: Queue::new(16, 256),
        }
    }
}

impl Dispatcher {
    /// The index of this snapshot's routes. It lets go of any other snapshot.
    pub fn routes_of(&self, snapshot: Arc<Snapshot>) -> Arc<RouteIndex> {
        let mut routes = self.routes.lock();
        if !Arc::ptr_eq(routes.snapshot(), &snapshot) {
            *routes = Arc::new(RouteIndex::new(snapshot));
        }
        routes.clone()
    }

    pub fn queued(&self) -> usize {
        self.quick.len() + self.scans.len() + self.device_queries.len()
    }
}

/// Registers the handler of SA requests, and starts one task for each queue.
pub(super) fn open(sa: &Arc<Sa>, tasks: &mut JoinSet<()>) {
    let weak = Arc::downgrade(sa);
    sa.client.on_request(Class::SubnAdm, move |_, packet| {
        if let Some(sa) = weak.upgrade() {
            receive(&sa, &packet);
        }
    });
    tasks.spawn(serve_quick(sa.clone()));
    tasks.spawn(serve_scans(sa.clone()));
    tasks.spawn(serve_device_queries(sa.clone()));
}

fn receive(sa: &Sa, packet: &Packet) {
    let dispatcher = &sa.dispatcher;
    let arrived = Instant::now();
    let routes = dispatcher.routes_of(sa.published.snapshot());
    let Some(requester) = requester(sa, routes.snapshot(), packet) else { return };
    let (queue, most_bytes) = match Work::of(&packet.mad, &requester) {
        work @ (Ok(Work::Immediate) | Err(_)) if dispatcher.answers.take(arrived) => {
            let answer = work.and_then(|_| sa::answer_immediately(&packet.mad, &requester, &routes));
            return reply(sa, packet, arrived, answer);
        }
        Ok(Work::Immediate | Work::Change | Work::Lookup) | Err(_) => (&dispatcher.quick, MAD_SIZE),
        Ok(Work::Scan) => (&dispatcher.scans, LONGEST_REQUEST),
        Ok(Work::DeviceQuery) => (&dispatcher.device_queries, MAD_SIZE),
    };
    let Some(job) = Job::new(packet, arrived, most_bytes) else { return };
    if queue.push(requester.guid(), job).is_some() {
        reply(sa, packet, arrived, Err(Status::BUSY));
    }
}

/// `None` unless this manager is master and the request deserves a reply.
fn requester<'a>(sa: &'a Sa, snapshot: &'a Snapshot, packet: &Packet) -> Option<Requester<'a>> {
    if snapshot.plan.is_some() { Requester::of(snapshot, &sa.aliases, packet) } else { None }
}

/// Counts the request and sends its answer, unless that is "busy". Linux hands any status to the caller as an error
/// (`drivers/infiniband/core/sa_query.c`), but asks again after a timeout, so such a request is dropped.
fn reply(sa: &Sa, request: &Packet, arrived: Instant, answer: Answer) {
    let mad = answer.unwrap_or_else(|status| request.mad.sa_response(status));
    sa.stats.lock().count(request.mad.attribute_id(), mad.status(), arrived);
    if mad.status() != Status::BUSY {
        sa.client.respond(&Packet { address: request.address, mad });
    }
}

/// Answers a request that has waited in a queue. It is judged again, since the snapshot may have changed meanwhile.
fn serve(sa: &Sa, Job { packet, arrived }: &Job) {
    let routes = sa.dispatcher.routes_of(sa.published.snapshot());
    let Some(requester) = requester(sa, routes.snapshot(), packet) else { return };
    let answer = match Work::of(&packet.mad, &requester) {
        Err(status) => Err(status),
        Ok(Work::Immediate) => sa::answer_immediately(&packet.mad, &requester, &routes),
        Ok(Work::Change) => match change(sa, packet) {
            Some(answer) => answer,
            None => return,
        },
        Ok(_) => sa::query(&packet.mad, &requester, &routes, || registry(sa), || sa.published.claim().info, sa.now()),
    };
    reply(sa, packet, *arrived, answer);
}

/// The registry, brought up to the latest snapshot and locked for reading. `None` unless this manager is master.
fn registry(sa: &Sa) -> Option<impl std::ops::Deref<Target = sa::Registry>> {
    let mut term = sa.term.write();
    catch_up(sa, &mut term);
    RwLockReadGuard::try_map(RwLockWriteGuard::downgrade(term), |term| Some(&term.as_ref()?.registry)).ok()
}

fn change(sa: &Sa, packet: &Packet) -> Option<Answer> {
    let mut term = sa.term.write();
    let mut changes = Changes::default();
    let term = catch_up(sa, &mut term)?;
    let requester = Requester::of(&term.snapshot, &sa.aliases, packet)?;
    let answer = term.registry.change(&packet.mad, &requester, sa.now(), &mut changes);
    term.act_on(sa, changes);
    Some(answer)
}

async fn serve_quick(sa: Arc<Sa>) {
    loop {
        serve(&sa, &sa.dispatcher.quick.next().await);
    }
}

async fn serve_scans(sa: Arc<Sa>) {
    loop {
        let job = sa.dispatcher.scans.next().await;
        let sa = sa.clone();
        blocking(move || serve(&sa, &job)).await;
    }
}

async fn serve_device_queries(sa: Arc<Sa>) {
    loop {
        let Job { packet, arrived } = sa.dispatcher.device_queries.next().await;
        let snapshot = sa.published.snapshot();
        if let Some(requester) = requester(&sa, &snapshot, &packet) {
            reply(&sa, &packet, arrived, query_devices(&sa, &snapshot, &packet.mad, &requester).await);
        }
    }
}

async fn query_devices(sa: &Sa, snapshot: &Snapshot, request: &Mad, requester: &Requester<'_>) -> Answer {
    let query = DeviceQuery::new(request, requester, &*registry(sa).ok_or(Status::BUSY)?)?;
    let mut view = snapshot.view();
    let mut sender = sa.smps.sender_with_window(DEVICE_QUERY_WINDOW).single_route();
    let mut smps = query.smps().enumerate();
    let mut replies = vec![None; query.smps().len()];
    loop {
        let room = (2 * DEVICE_QUERY_WINDOW).saturating_sub(sender.outstanding());
        for (number, (port, mad)) in smps.by_ref().take(room) {
            sender.send(&view, number, Target::Port(port), mad);
        }
        match sender.next(&mut view).await {
            Some((number, Ok(reply))) => replies[number] = Some(reply),
            Some((_, Err(Failure::Refused(_)))) => {}
            // A table with holes would pass for a whole one.
            Some((_, Err(_))) => return Err(Status::NO_RESOURCES),
            None => break,
        }
    }
    drop(smps);
    query.finish(&replies)
}
