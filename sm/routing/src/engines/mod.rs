//! Routing afresh. Each engine is a choice of law and of method, over the same three methods: arithmetic (`dmodk`), by
//! load (`greedy`) and by an order of channels (`mesh`).

mod dmodk;
mod dump;
mod greedy;
mod mesh;
mod order;
mod ranks;
mod reach;
mod shape;

use rsm_text::count;

pub use self::dump::parse_dump;
pub(crate) use self::mesh::ways_to_make_room;
use self::ranks::Heights;
use self::shape::{Law, Shape};
use crate::graph::Graph;
use crate::planner::{Stuck, complete};
use crate::routing::Origin;
use crate::verify::{Ledger, Survey};
use crate::{Author, Engine, Options, Report, Routing, Table, Topology};

/// The channels that a method may look at for a gain that is not sure, which takes about a second. Work is counted and
/// not timed, so that equal inputs give equal tables.
const EFFORT: usize = 150_000_000;
/// Beyond this for a single pass, a tree gets arithmetic alone, and any other fabric plain up-then-down routes.
const LARGEST_TREE: usize = 600_000_000;
const LARGEST_MESH: usize = 200_000_000;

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

/// Routes afresh with the first engine whose tables pass verification.
pub fn route(topology: Topology, options: &Options) -> Result<Routing, Error> {
    let graph = Graph::new(&topology);
    let fallback = (!options.no_fallback || options.engines.is_empty()).then_some(Engine::Auto);
    let (mut refusals, mut rejected) = (Vec::new(), Vec::new());
    for engine in options.engines.iter().copied().chain(fallback) {
        match run(engine, &topology, &graph, options) {
            Ok(plan) => {
                let reason = [vec![plan.method], refusals].concat().join("; ");
                let origin = Origin { author: Author::Rsm, engine, reason, rejected, options: options.fingerprint() };
                return Ok(Routing::new(topology, graph, plan.tables, plan.ledger, origin));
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

/// Sound tables.
pub(crate) struct Plan {
    pub tables: Vec<Table>,
    pub ledger: Ledger,
    method: String,
}

#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("the fabric is not a tree")]
    NotATree,
    #[error("none of the root GUIDs is in the fabric")]
    NoRoots,
    #[error("some hosts have no path between them that goes up and then down")]
    NoLawfulPath,
    #[error("the file has no table for a switch of this fabric")]
    NoTables,
    #[error("its tables {}", defect(.0))]
    Unsound(Report),
}

fn defect(report: &Report) -> String {
    match &report.credit_loop {
        Some(cycle) => format!("have a credit loop through {}", count(cycle.len(), "port")),
        None if report.loops > 0 => format!("have {} that loop", count(report.loops, "route")),
        None => format!("lack {}", count(report.unreachable, "route")),
    }
}

impl From<Stuck> for Refusal {
    fn from(_: Stuck) -> Refusal {
        Refusal::NoLawfulPath
    }
}

impl Plan {
    fn check(graph: &Graph, tables: Vec<Table>, method: &str) -> Result<Plan, Refusal> {
        let survey = Survey::of(graph, &tables);
        if survey.report.is_sound() {
            Ok(Plan { tables, ledger: survey.ledger, method: method.into() })
        } else {
            Err(Refusal::Unsound(survey.report))
        }
    }
}

fn run(engine: Engine, topology: &Topology, graph: &Graph, options: &Options) -> Result<Plan, Refusal> {
    if engine == Engine::File {
        return from_file(topology, graph, options);
    }
    let shape = Shape::new(engine, topology, graph, options)?;
    let (grown, levels) = (|| Heights::grown(graph, &shape.level), || Heights::of_levels(&shape.level));
    match engine {
        Engine::MinHop => shape.balance(Law::None),
        Engine::FatTree if !shape.is_tree => Err(Refusal::NotATree),
        Engine::UpDown if !shape.rooted => shape.balance(Law::Strict(&grown())),
        Engine::UpDown | Engine::DownUp => shape.balance(Law::Strict(&levels())),
        Engine::Auto | Engine::FatTree | Engine::File => shape.balance(Law::Lenient(&grown())),
    }
}

/// What `engine` gives afresh, if the fabric is a whole tree. Those tables are quick to make, and none are better.
pub(crate) fn ideal(engine: Engine, topology: &Topology, graph: &Graph, options: &Options) -> Option<Plan> {
    if engine == Engine::File {
        return from_file(topology, graph, options).ok();
    }
    Shape::new(engine, topology, graph, options).ok()?.of_whole_tree()
}

fn from_file(topology: &Topology, graph: &Graph, options: &Options) -> Result<Plan, Refusal> {
    let tables = dump::tables(topology, graph, &options.file).ok_or(Refusal::NoTables)?;
    let survey = Survey::of(graph, &tables);
    let method = match survey.report.unreachable {
        0 => "the tables of the file".into(),
        lacking => format!("the tables of the file, and {} that it lacks", count(lacking, "route")),
    };
    let (tables, ledger) = complete(graph, tables, survey).map_err(Refusal::Unsound)?;
    Ok(Plan { tables, ledger, method })
}
