//! Each engine is a choice of law and of method, over the same two methods.

use rsm_text::count;

use crate::adopt::complete;
use crate::grade::bandwidths;
use crate::graph::{Graph, Target};
use crate::greedy::{Greedy, Law};
use crate::planner::Stuck;
use crate::ranks::{self, Heights};
use crate::verify::Survey;
use crate::{Engine, Options, Report, Table, Topology, dmodk, dump};

/// The channels that the greedy method may look at for a gain that is not sure. About half a second's worth.
const EFFORT: usize = 200_000_000;
const MOST_PASSES: usize = 4;

/// Sound tables.
pub(crate) struct Plan {
    pub tables: Vec<Table>,
    pub survey: Survey,
    pub method: String,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Refusal {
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
            Ok(Plan { tables, survey, method: method.into() })
        } else {
            Err(Refusal::Unsound(survey.report))
        }
    }
}

pub(crate) fn run(engine: Engine, topology: &Topology, graph: &Graph, options: &Options) -> Result<Plan, Refusal> {
    if engine == Engine::File {
        return from_file(topology, graph, options);
    }
    let fabric = Fabric::new(engine, topology, graph, options)?;
    match engine {
        Engine::MinHop => fabric.balance(Law::Anything),
        Engine::FatTree if !fabric.is_tree => Err(Refusal::NotATree),
        Engine::UpDown if fabric.rooted => fabric.balance(Law::UpDown(&Heights::of_levels(&fabric.level))),
        Engine::UpDown => fabric.balance(Law::UpDown(&fabric.heights())),
        Engine::DownUp => fabric.balance(Law::UpDown(&Heights::of_levels(&fabric.level))),
        Engine::Auto | Engine::FatTree | Engine::File => fabric.balance(Law::Acyclic(&fabric.heights())),
    }
}

/// What `engine` gives afresh, if the fabric is a whole tree. Those tables are quick to make, and none are better.
pub(crate) fn ideal(engine: Engine, topology: &Topology, graph: &Graph, options: &Options) -> Option<Plan> {
    if engine == Engine::File {
        return from_file(topology, graph, options).ok();
    }
    let fabric = Fabric::new(engine, topology, graph, options).ok().filter(|fabric| fabric.is_tree)?;
    let (tables, whole) = dmodk::tables(graph, &fabric.level, &fabric.by_place);
    whole.then(|| Plan::check(graph, tables, "").ok())?
}

fn from_file(topology: &Topology, graph: &Graph, options: &Options) -> Result<Plan, Refusal> {
    let tables = dump::tables(topology, graph, &options.file).ok_or(Refusal::NoTables)?;
    let survey = Survey::of(graph, &tables);
    let method = match survey.report.unreachable {
        0 => "the tables of the file".into(),
        lacking => format!("the tables of the file, and {} that it lacks", count(lacking, "route")),
    };
    let (tables, survey) = complete(graph, tables, survey).map_err(Refusal::Unsound)?;
    Ok(Plan { tables, survey, method })
}

/// The shape that an engine sees.
struct Fabric<'a> {
    graph: &'a Graph,
    level: Vec<u32>,
    /// Whether the levels come from roots that were named.
    rooted: bool,
    is_tree: bool,
    by_name: Vec<Target>,
    by_place: Vec<Target>,
}

impl<'a> Fabric<'a> {
    fn new(engine: Engine, topology: &Topology, graph: &'a Graph, options: &Options) -> Result<Fabric<'a>, Refusal> {
        let rooted = matches!(engine, Engine::UpDown | Engine::FatTree) && !options.roots.is_empty();
        let level = if rooted { ranks::levels_below(graph, &roots(topology, options)?) } else { ranks::levels(graph) };
        let by_name = ranks::hosts_by_name(topology, graph);
        let by_place = ranks::hosts_by_place(graph, &level, &by_name);
        Ok(Fabric { graph, is_tree: ranks::is_tree(graph, &level), level, rooted, by_name, by_place })
    }

    /// Heights that follow the levels of a tree, and in any other fabric the distance from its middle.
    fn heights(&self) -> Heights {
        let depth = ranks::distances(self.graph, self.graph.switches().take(1));
        Heights::grown(self.graph, |at| (self.level[at as usize], std::cmp::Reverse(depth[at as usize])))
    }

    fn balance(&self, law: Law) -> Result<Plan, Refusal> {
        let passes = (EFFORT / (self.by_name.len() * self.graph.channel_count()).max(1)).min(MOST_PASSES);
        let mut plans = Vec::new();
        if self.is_tree {
            match self.by_arithmetic(law) {
                Ok((plan, whole)) if whole || passes == 0 => return Ok(plan),
                result => plans.push(result.map(|(plan, _)| plan)),
            }
        }
        plans.push(self.by_load(law, passes.max(1)));
        let score = |plan: &Plan| {
            let (random, shift) = bandwidths(self.graph, &plan.tables, &self.by_name);
            random * random * shift
        };
        let scored = plans.into_iter().map(|plan| (plan.as_ref().map_or(0.0, score), plan));
        scored.max_by(|a, b| a.0.total_cmp(&b.0)).map_or(Err(Refusal::NotATree), |(_, plan)| plan)
    }

    /// Also whether the tree is whole.
    fn by_arithmetic(&self, law: Law) -> Result<(Plan, bool), Refusal> {
        let (tables, whole) = dmodk::tables(self.graph, &self.level, &self.by_place);
        let survey = Survey::of(self.graph, &tables);
        let lawful = match law {
            Law::UpDown(heights) => survey.ledger.turns.all(self.graph, |from, at, to| heights.allows(from, at, to)),
            Law::Anything | Law::Acyclic(_) => true,
        };
        if survey.report.is_sound() && lawful {
            let method = format!("minimum-hop D-mod-K routes on a{} fat tree", if whole { "" } else { "n uneven" });
            return Ok((Plan { tables, survey, method }, whole));
        }
        let mut greedy = Greedy::resume(self.graph, law, tables, survey.ledger.load);
        greedy.legalise()?;
        let method = "D-mod-K routes on an uneven fat tree, changed where they would make a credit loop";
        Ok((Plan::check(self.graph, greedy.into_tables(), method)?, false))
    }

    fn by_load(&self, law: Law, passes: usize) -> Result<Plan, Refusal> {
        let mut greedy = Greedy::new(self.graph, law);
        for _ in 0..passes {
            greedy.pass(self.by_place.iter().copied())?;
        }
        greedy.route_the_rest()?;
        let method = match law {
            Law::UpDown(_) => "up-then-down routes, balanced by load",
            Law::Acyclic(_) if greedy.was_hindered() => {
                "the shortest routes that make no credit loop, balanced by load"
            }
            Law::Anything | Law::Acyclic(_) => "minimum-hop routes, balanced by load",
        };
        Plan::check(self.graph, greedy.into_tables(), method)
    }
}

/// The GUID of a host or of its port stands for its switch.
fn roots(topology: &Topology, options: &Options) -> Result<Vec<u32>, Refusal> {
    let named: rustc_hash::FxHashSet<_> = options.roots.iter().collect();
    let hosts = topology.endpoints.iter().filter(|e| named.contains(&e.guid) || named.contains(&e.node));
    let switches = options.roots.iter().filter_map(|&guid| topology.switch_index(guid));
    let roots: Vec<u32> = switches.chain(hosts.map(|endpoint| endpoint.switch)).collect();
    if roots.is_empty() { Err(Refusal::NoRoots) } else { Ok(roots) }
}
