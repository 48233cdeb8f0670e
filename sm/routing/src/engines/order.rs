//! An order of all channels, which adapts to the turns that are wanted. Routes that ascend it make no credit loop.

use fastrand::Rng;

use super::ranks::Heights;
use crate::graph::{Channel, Destination, Graph};
use crate::lft::NO_ROUTE;

/// The demand that a turn of the spanning tree is given. It exceeds all flows together.
const INDISPENSABLE: f32 = 1e13;

/// A total order of the channels. The mesh router reports the turns that its routes take with
/// [`ChannelOrder::add_demand`], and [`ChannelOrder::revise`] then moves the channels so that more of those turns
/// ascend.
pub(super) struct ChannelOrder<'a> {
    graph: &'a Graph,
    /// All channels, lowest first.
    channels: Vec<Channel>,
    /// Each channel's position in the order, scaled to lie between 0 and 1.
    pub place: Vec<f32>,
    /// For each channel and onward port, the recent flows that took that turn.
    demand: Vec<f32>,
    /// The turns that must always ascend.
    tree_turns: Vec<(Channel, u8)>,
    rng: Rng,
}

impl<'a> ChannelOrder<'a> {
    pub fn by_key<K: Ord>(graph: &'a Graph, seed: u64, key: impl Fn(Channel) -> K) -> ChannelOrder<'a> {
        let mut order = ChannelOrder {
            graph,
            channels: graph.switches().flat_map(|at| graph.arrivals(at)).collect(),
            place: vec![0.0; graph.channel_limit()],
            demand: vec![0.0; graph.channel_limit() * graph.stride()],
            tree_turns: Vec::new(),
            rng: Rng::with_seed(seed),
        };
        order.channels.sort_by_key(|&channel| key(channel));
        order.space_evenly();
        order
    }

    /// The order of Up*/Down* routing: all upward channels, and then all downward ones. However it is revised, the
    /// paths of one spanning tree ascend it, so that every pair of switches keeps a way.
    pub fn up_down(graph: &'a Graph, heights: &Heights) -> ChannelOrder<'a> {
        let mut order = ChannelOrder::by_key(graph, 1, |channel| {
            let from = graph.sender(channel).0;
            let to = graph.receiver(channel);
            if heights.climbs(from, to) { (false, heights.of(from)) } else { (true, !heights.of(to)) }
        });
        order.tree_turns = heights.spanning_tree(graph).turns(graph);
        order
    }

    /// Gives the channels evenly spaced places, in the order of `channels`.
    fn space_evenly(&mut self) {
        for (rank, &channel) in self.channels.iter().enumerate() {
            self.place[channel] = rank as f32 / self.channels.len() as f32;
        }
    }

    pub fn descends(&self, channel: Channel, port: u8) -> bool {
        let next = self.graph.departure(self.graph.receiver(channel), port);
        next.is_none_or(|next| self.place[channel] >= self.place[next])
    }

    pub fn add_demand(&mut self, channel: Channel, port: u8, flows: f32) {
        self.demand[channel * self.graph.stride() + usize::from(port)] += flows;
    }

    /// For each switch, the port of the highest channel from which an ascending path leads to `destination`. Each
    /// leaves the most room for others to come in, so together they serve every switch that can be served.
    pub fn highest_ports(&self, destination: Destination) -> Vec<u8> {
        let mut ports = vec![NO_ROUTE; self.graph.len()];
        ports[destination.home as usize] = destination.port;
        for &channel in self.channels.iter().rev() {
            let (sender, port) = self.graph.sender(channel);
            if ports[sender as usize] == NO_ROUTE && ports[self.graph.receiver(channel) as usize] != NO_ROUTE {
                ports[sender as usize] = port.0;
            }
        }
        ports
    }

    /// Moves each channel to its best place, in random order and twice over. Then it scales the demand by `share_kept`,
    /// so that recent routes count for most.
    pub fn revise(&mut self, share_kept: f32) {
        for &(channel, port) in &self.tree_turns {
            self.demand[channel * self.graph.stride() + usize::from(port)] = INDISPENSABLE;
        }
        let mut marks = Vec::new();
        for _ in 0..2 {
            self.channels.sort_by_cached_key(|_| self.rng.u32(..));
            for &channel in &self.channels {
                let (low, high) = self.best_gap(channel, &mut marks);
                self.place[channel] = low + (high - low) * (0.1 + 0.8 * self.rng.f32());
            }
            self.channels.sort_by(|&a, &b| self.place[a].total_cmp(&self.place[b]));
            self.space_evenly();
        }
        for demand in &mut self.demand {
            *demand *= share_kept;
        }
    }

    /// The stretch in which the channel comes after most of what feeds it, and before most of what it feeds.
    /// `marks` is scratch space.
    fn best_gap(&self, channel: Channel, marks: &mut Vec<(f32, f32)>) -> (f32, f32) {
        let graph = self.graph;
        let demand = |channel: Channel, port: u8| self.demand[channel * graph.stride() + usize::from(port)];
        let (sender, port) = graph.sender(channel);
        marks.clear();
        for feeder in graph.arrivals(sender) {
            if demand(feeder, port.0) != 0.0 {
                marks.push((self.place[feeder], demand(feeder, port.0)));
            }
        }
        for cable in graph.cables(graph.receiver(channel)) {
            if demand(channel, cable.port) != 0.0 {
                marks.push((self.place[graph.arrival(cable.peer, cable.peer_port)], -demand(channel, cable.port)));
            }
        }
        marks.sort_by(|a, b| a.0.total_cmp(&b.0));
        // Moving up past a feeder gains its flows, and moving up past a channel that this one feeds loses them.
        let mut sum = 0.0;
        let mut best = 0.0;
        let mut passed = 0;
        for (count, &(_, gain)) in (1..).zip(&*marks) {
            sum += f64::from(gain);
            if sum > best {
                best = sum;
                passed = count;
            }
        }
        let low = marks[..passed].last().map_or(-0.01, |mark| mark.0);
        let high = marks.get(passed).map_or(1.01, |mark| mark.0);
        (low, high)
    }
}
