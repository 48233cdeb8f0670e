//! Counting the SMPs in flight: those whose sender has had no response, and whose timeout has not passed.

use std::collections::BTreeSet;
use std::time::Duration;

use mad_wire::smp::NodeInfo;
use mad_wire::{Attribute, Class, Mad, Method};
use rustc_hash::FxHashMap;
use tokio::time::Instant;

use crate::Stats;
use crate::client::ClientId;
use crate::device::{Fabric, NodeId};
use crate::packet::Arrival;

/// What a request and its response have in common. The top half of the TID names the transport.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct RequestId {
    tid: u64,
    is_directed: bool,
}

impl RequestId {
    fn of(mad: &Mad) -> RequestId {
        RequestId { tid: mad.tid(), is_directed: mad.class() == Class::SubnDirected }
    }
}

struct Request {
    deadline: Instant,
    /// The node that it counts for, once its route has been followed.
    node: Option<NodeId>,
}

#[derive(Default)]
pub(crate) struct InFlight {
    requests: FxHashMap<RequestId, Request>,
    deadlines: BTreeSet<(Instant, RequestId)>,
    by_node: FxHashMap<NodeId, usize>,
}

impl InFlight {
    fn remove(&mut self, id: RequestId) {
        let Some(request) = self.requests.remove(&id) else { return };
        self.deadlines.remove(&(request.deadline, id));
        if let Some(count) = request.node.and_then(|node| self.by_node.get_mut(&node)) {
            *count -= 1;
        }
    }

    fn expire(&mut self, now: Instant) {
        while let Some(&(deadline, id)) = self.deadlines.first()
            && deadline <= now
        {
            self.remove(id);
        }
    }

    pub fn note_response(&mut self, response: &Mad) {
        if response.class().is_smp() {
            self.remove(RequestId::of(response));
        }
    }

    /// A transport that is closed waits for nothing.
    pub fn forget(&mut self, client: ClientId) {
        let ids: Vec<RequestId> =
            self.requests.keys().filter(|id| id.tid >> 32 == u64::from(client.0)).copied().collect();
        for id in ids {
            self.remove(id);
        }
    }

    /// A transport has sent `mad`, and waits `timeout` for the response.
    pub fn count_sent(&mut self, mad: &Mad, timeout: Duration, now: Instant, stats: &mut Stats) {
        if !is_smp_request(mad) {
            return;
        }
        let Some(deadline) = now.checked_add(timeout) else { return };
        let id = RequestId::of(mad);
        self.expire(now);
        self.remove(id);
        self.requests.insert(id, Request { deadline, node: None });
        self.deadlines.insert((deadline, id));
        stats.most_in_flight = stats.most_in_flight.max(self.requests.len());
    }

    /// Counts a request for the node that its route leads to, whether or not it is lost on the way.
    pub fn count_routed(&mut self, arrival: &Arrival, fabric: &Fabric, now: Instant, stats: &mut Stats) {
        let mad = &arrival.packet.mad;
        // A manager cannot know whose NodeInfo it asks for.
        if !is_smp_request(mad) || mad.attribute_id() == NodeInfo::ID {
            return;
        }
        self.expire(now);
        let Some(request) = self.requests.get_mut(&RequestId::of(mad)) else { return };
        if request.node.is_some() {
            return;
        }
        let node = fabric[arrival.port].node;
        request.node = Some(node);
        let count = self.by_node.entry(node).or_default();
        *count += 1;
        let most = stats.most_in_flight_by_node.entry(fabric[node].spec.guid).or_default();
        *most = (*most).max(*count);
    }
}

fn is_smp_request(mad: &Mad) -> bool {
    mad.class().is_smp() && matches!(mad.method(), Method::Get | Method::Set)
}
