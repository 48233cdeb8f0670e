//! Proves tables sound: every packet arrives, and host traffic makes no credit loop.

mod flows;
mod spanning;
mod tally;
mod turns;

use mad_wire::{Lid, PortNum};
use rayon::prelude::*;

pub(crate) use self::flows::{Flows, Hop};
pub(crate) use self::spanning::SpanningTree;
use self::tally::{STRIP, StripVerifier, Tally, VisitOrder};
pub(crate) use self::turns::{Turn, TurnSet, Turns};
use crate::graph::{Destination, Graph};
use crate::{Lft, Topology};

/// Each thread holds a whole tally, so their number is kept small on any machine.
const MOST_THREADS: usize = 8;
/// Fewer entries than this are not worth another thread.
const ENTRIES_PER_THREAD: usize = 1 << 15;

/// The verdict on a set of tables. Switches are indexes into [`Topology::switches`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// Pairs of a switch and a LID that are connected, yet not delivered.
    pub unreachable: usize,
    /// Those of them whose packets go round for ever.
    pub loops: usize,
    /// One such pair.
    pub example: Option<(u32, Lid)>,
    /// Output ports that each wait for the next, and the last for the first.
    pub credit_loop: Option<Vec<(u32, PortNum)>>,
}

impl Report {
    pub fn is_sound(&self) -> bool {
        self.unreachable == 0 && self.loops == 0 && self.credit_loop.is_none()
    }
}

/// Checks every entry for a LID in use. A table may have any length.
pub fn verify(topology: &Topology, tables: &[Lft]) -> Report {
    Verification::of(&Graph::new(topology), tables).report
}

/// How many routes between hosts each channel carries, and which channels they go on to.
#[derive(Clone, Debug)]
pub(crate) struct ChannelLoad {
    /// The host-to-host routes on each channel.
    pub routes: Vec<u32>,
    /// Every turn that those routes take, and maybe others: some that they took before a repair, those of the
    /// spanning tree, and some that are kept free for hosts that are yet to boot.
    pub turns: Turns,
}

/// A full verification, with what it learnt on the way about the routes that arrive.
pub(crate) struct Verification {
    pub report: Report,
    /// It has no turns if there is a credit loop.
    pub channel_load: ChannelLoad,
    /// The destinations that some switch does not reach.
    pub faulty: Vec<Destination>,
}

impl Verification {
    /// Follows every packet. The strips of LIDs are shared out among threads, whose tallies are merged, and then the
    /// turns are checked for a cycle.
    pub fn of(graph: &Graph, tables: &[Lft]) -> Verification {
        let strips = graph.by_lid.len().div_ceil(STRIP);
        let visit_order = VisitOrder::new(graph);
        let worthwhile = strips.min(graph.by_lid.len() * graph.len() / ENTRIES_PER_THREAD);
        let parts = rayon::current_num_threads().min(MOST_THREADS).min(worthwhile).max(1);
        let tally_part = |part: usize| {
            let mut verifier = StripVerifier::new(graph, &visit_order);
            for strip in (part..strips).step_by(parts) {
                verifier.follow(tables, strip * STRIP);
            }
            verifier.finish()
        };
        let tally = (0..parts).into_par_iter().map(tally_part).reduce_with(Tally::merge);
        let Tally { mut report, load, turns, mut faulty } = tally.unwrap_or_else(|| Tally::new(graph));
        faulty.sort_unstable_by_key(|destination| destination.lid);
        report.example = faulty.first().and_then(|&destination| {
            graph
                .switches()
                .find(|&at| !graph.serves(tables, at, destination))
                .map(|switch| (switch, Lid(destination.lid)))
        });
        let turns = Turns::order(graph, turns).unwrap_or_else(|cycle| {
            report.credit_loop = Some(cycle);
            Turns::none(graph)
        });
        Verification { report, channel_load: ChannelLoad { routes: load, turns }, faulty }
    }

    /// The channel load, if every packet arrives and there is no credit loop.
    pub fn if_sound(self) -> Option<ChannelLoad> {
        self.report.is_sound().then_some(self.channel_load)
    }
}
