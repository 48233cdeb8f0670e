//! The result of routing: verified tables, and what later repairs and improvements need to know of them.

use std::fmt;
use std::sync::Arc;

use crate::fault_memory::FaultMemory;
use crate::graph::Graph;
use crate::verify::{ChannelLoad, SpanningTree};
use crate::{Engine, Lft, Report, Topology};

/// Forwarding tables for one topology, which have passed verification. A clone shares their memory.
#[derive(Clone)]
pub struct Routing {
    pub(crate) topology: Arc<Topology>,
    pub(crate) graph: Arc<Graph>,
    pub(crate) tables: Vec<Lft>,
    /// What host traffic does under the tables. A repair starts from it.
    pub(crate) channel_load: Arc<ChannelLoad>,
    /// The spanning tree for multicast. Its turns are among those of `channel_load`.
    pub(crate) tree: Option<Arc<SpanningTree>>,
    pub(crate) improvement: Improvement,
    pub(crate) origin: Arc<Origin>,
    pub(crate) memory: Arc<FaultMemory>,
}

/// Which manager computed a set of tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Author {
    /// This rsm, or one before it.
    Rsm,
    /// Another manager. Its tables are repaired, but not improved until someone asks for that.
    Other,
}

/// How the tables were first made. Repairs keep it.
#[derive(Clone, Debug)]
pub(crate) struct Origin {
    pub author: Author,
    pub engine: Engine,
    pub reason: String,
    /// They were found on the switches, so no engine ran.
    pub is_adopted: bool,
    /// The cabling has changed since, or a repair has moved routes.
    pub is_repaired: bool,
    pub rejected: Vec<(Engine, Report)>,
    /// The fingerprint of the options.
    pub options: u64,
}

/// Tables that have passed verification, with what was learnt of them.
pub(crate) struct Solution {
    pub tables: Vec<Lft>,
    pub channel_load: ChannelLoad,
    /// The spanning tree for multicast, if one fits the routes.
    pub tree: Option<SpanningTree>,
    /// How the tables were made, in words for the operator.
    pub method: String,
}

/// How far the improvement of a routing has come.
#[derive(Clone, Default)]
pub(crate) enum Improvement {
    #[default]
    Unknown,
    /// Steps are being taken towards this goal.
    InProgress(Arc<Goal>),
    /// The tables are those from scratch.
    Best,
}

/// The tables that a series of steps leads to.
pub(crate) struct Goal {
    pub tables: Vec<Lft>,
    pub tree: Option<Arc<SpanningTree>>,
    /// The routing's `improvement` once it is reached.
    pub then: Improvement,
    /// The routing's origin once it is reached.
    pub origin: Arc<Origin>,
}

impl Routing {
    /// A routing that remembers no faults.
    pub(crate) fn new(
        topology: Topology,
        graph: Graph,
        solution: Solution,
        origin: Origin,
        improvement: Improvement,
    ) -> Routing {
        Routing {
            topology: Arc::new(topology),
            graph: Arc::new(graph),
            tables: solution.tables,
            channel_load: Arc::new(solution.channel_load),
            tree: solution.tree.map(Arc::new),
            improvement,
            origin: Arc::new(origin),
            memory: Arc::default(),
        }
    }

    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    /// One for each of [`Topology::switches`]. All have one length: whole blocks that cover the LIDs in use. A repair
    /// never shortens them, so that a host that reboots finds its entries in place.
    pub fn tables(&self) -> &[Lft] {
        &self.tables
    }

    /// The engine that ran. For adopted tables, the one that is asked for.
    pub fn engine(&self) -> Engine {
        self.origin.engine
    }

    /// [`Author::Other`] for adopted tables and their repairs, unless [`Routing::with_author`] has said otherwise.
    pub fn author(&self) -> Author {
        self.origin.author
    }

    /// The same tables, known to be those of `author`. Nothing in adopted tables tells who wrote them.
    pub fn with_author(mut self, author: Author) -> Routing {
        Arc::make_mut(&mut self.origin).author = author;
        self
    }

    /// Whether the tables are known to be those that routing this topology from scratch gives.
    pub fn is_from_scratch(&self) -> bool {
        matches!(self.improvement, Improvement::Best)
    }

    /// One line on the method, and on why the engines before it gave up.
    pub fn reason(&self) -> &str {
        &self.origin.reason
    }

    /// The name of the engine that made the tables, or `adopted` if none did.
    pub fn source(&self) -> &'static str {
        if self.origin.is_adopted { "adopted" } else { self.engine().name() }
    }

    /// What the tables are by now. [`Routing::reason`] tells of the fabric as it was when they were made.
    pub fn history(&self) -> String {
        const ADOPTED: &str = "adopted the tables that the switches held at the takeover";
        match (self.origin.is_adopted, self.origin.is_repaired) {
            (true, false) => ADOPTED.into(),
            (true, true) => format!("{ADOPTED}, with repairs since"),
            (false, false) => self.reason().into(),
            (false, true) => format!("routes that were repaired after they were made ({})", self.reason()),
        }
    }

    /// The engines whose tables failed verification, each with its verdict. Its switches are those of this topology.
    pub fn rejected(&self) -> &[(Engine, Report)] {
        &self.origin.rejected
    }
}

impl fmt::Debug for Routing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Routing")
            .field("switches", &self.tables.len())
            .field("origin", &self.origin)
            .finish_non_exhaustive()
    }
}
