//! Follows the traffic of many hosts to one destination at once.

use crate::Lft;
use crate::graph::{Channel, Destination, Graph};

/// Follows flows hop by hop. Flows that meet at a switch travel on together, so a tree costs little more than its
/// leaves. It holds only scratch space, and is reused to spare allocation.
pub(crate) struct Flows {
    /// The switches that flows are about to leave, each with the number of flows.
    wave: Vec<(u32, u32)>,
    /// The switches that this hop has brought flows to.
    reached: Vec<u32>,
    /// For each switch, how many.
    arrived: Vec<u32>,
}

/// Some flows on one channel.
#[derive(Clone, Copy)]
pub(crate) struct Hop {
    pub channel: Channel,
    pub flows: u32,
    /// The port by which they go on, unless the channel ends at the destination's switch.
    pub onward: Option<u8>,
}

impl Flows {
    pub fn new(graph: &Graph) -> Flows {
        Flows { wave: Vec::new(), reached: Vec::new(), arrived: vec![0; graph.len()] }
    }

    /// As [`Flows::follow`], by the entries of `tables`.
    pub fn follow_tables(
        &mut self,
        graph: &Graph,
        tables: &[Lft],
        destination: Destination,
        sources: &[u32],
        visit: impl FnMut(Hop),
    ) {
        self.follow(graph, destination, sources.iter().copied(), |at| destination.entry(tables, at), visit);
    }

    /// Sends a flow from each host of `sources` until it arrives or is dropped. `entry` gives each switch's port.
    pub fn follow(
        &mut self,
        graph: &Graph,
        destination: Destination,
        sources: impl IntoIterator<Item = u32>,
        entry: impl Fn(u32) -> u8,
        mut visit: impl FnMut(Hop),
    ) {
        let sources = sources.into_iter().filter(|&at| at != destination.home && graph.connects(at, destination));
        self.wave.clear();
        self.wave.extend(sources.map(|at| (at, graph.host_counts[at as usize])).filter(|&(_, flows)| flows > 0));
        for _ in 0..graph.len() {
            for (at, flows) in self.wave.drain(..) {
                let Some(channel) = graph.departure(at, entry(at)) else { continue };
                let peer = graph.receiver(channel);
                let onward = if peer == destination.home { None } else { Some(entry(peer)) };
                visit(Hop { channel, flows, onward });
                if onward.is_some() {
                    if self.arrived[peer as usize] == 0 {
                        self.reached.push(peer);
                    }
                    self.arrived[peer as usize] += flows;
                }
            }
            if self.reached.is_empty() {
                break;
            }
            self.wave.extend(self.reached.drain(..).map(|at| (at, std::mem::take(&mut self.arrived[at as usize]))));
        }
    }
}
