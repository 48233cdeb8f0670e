//! The result of routing, and the list of engines that leads to it.

use std::fmt;
use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;

use crate::engines::{self, Refusal};
use crate::graph::Graph;
use crate::verify::Ledger;
use crate::{Engine, Options, Report, Table, Topology};

/// Forwarding tables for one topology, which have passed verification. A clone shares their memory.
#[derive(Clone)]
pub struct Routing {
    pub(crate) topology: Arc<Topology>,
    pub(crate) graph: Arc<Graph>,
    pub(crate) tables: Vec<Table>,
    pub(crate) ledger: Arc<Ledger>,
    pub(crate) report: Report,
    pub(crate) origin: Arc<Origin>,
}

/// How the tables were first made. Repairs keep it.
#[derive(Clone, Debug)]
pub(crate) struct Origin {
    pub engine: Engine,
    pub reason: String,
    pub rejected: Vec<(Engine, Report)>,
    /// The [`fingerprint`] of the options.
    pub options: u64,
}

/// Every engine gave up, and `no_fallback` forbids another.
#[derive(Clone, Debug, thiserror::Error)]
#[error("no routing engine is left: {reason}. Name another engine, or remove no_fallback")]
pub struct Error {
    reason: String,
    rejected: Vec<(Engine, Report)>,
}

impl Error {
    /// The engines whose tables failed verification, each with its verdict.
    pub fn rejected(&self) -> &[(Engine, Report)] {
        &self.rejected
    }
}

impl Routing {
    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    /// One for each of [`Topology::switches`]. All have one length: whole blocks that cover the LIDs in use. A repair
    /// never shortens them, so that a host that reboots finds its entries in place.
    pub fn tables(&self) -> &[Table] {
        &self.tables
    }

    /// The engine that ran. For adopted tables, the one that is asked for.
    pub fn engine(&self) -> Engine {
        self.origin.engine
    }

    /// One line on the method, and on why the engines before it gave up.
    pub fn reason(&self) -> &str {
        &self.origin.reason
    }

    /// The verdict on these tables.
    pub fn report(&self) -> &Report {
        &self.report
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

/// Routes afresh with the first engine whose tables pass verification.
pub fn route(topology: Topology, options: &Options) -> Result<Routing, Error> {
    let graph = Graph::new(&topology);
    let fallback = (!options.no_fallback || options.engines.is_empty()).then_some(Engine::Auto);
    let (mut refusals, mut rejected) = (Vec::new(), Vec::new());
    for engine in options.engines.iter().copied().chain(fallback) {
        match engines::run(engine, &topology, &graph, options) {
            Ok(plan) => {
                let reason = [vec![plan.method], refusals].concat().join("; ");
                return Ok(Routing {
                    topology: Arc::new(topology),
                    graph: Arc::new(graph),
                    tables: plan.tables,
                    ledger: Arc::new(plan.survey.ledger),
                    report: plan.survey.report,
                    origin: Arc::new(Origin { engine, reason, rejected, options: fingerprint(options) }),
                });
            }
            Err(refusal) => {
                refusals.push(format!("{} gave up, as {refusal}", engine.name()));
                if let Refusal::Unsound(report) = refusal {
                    rejected.push((engine, report));
                }
            }
        }
    }
    Err(Error { reason: refusals.join("; "), rejected })
}

/// Tells whether the options have changed, without a copy of the file's tables.
pub(crate) fn fingerprint(options: &Options) -> u64 {
    FxBuildHasher.hash_one(options)
}
