//! Putting the flags and every file together, all or nothing.

mod routing_files;
mod sa_files;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use mad_wire::PKey;
use rsm_text::{Diagnostic, ReadError, Source, count};

pub use self::sa_files::parse_qos_policy;
use crate::assignments::{Assignment, Assignments, Origin};
use crate::opensm::{Launch, Settings};
use crate::options::{NAMES_FILE, PARTITION_FILE};
use crate::partitions::{self, Rule};
use crate::report::Report;
use crate::sources::{FILE_LIMIT, Role, is_stock};
use crate::{Config, Flags, PolicyText, Search, Sources, Subnet, document, guid_files, opensm, rsm_toml};

/// A dump has a line for each LID on each switch.
const TABLES_LIMIT: u64 = 1 << 30;

const NOT_IN_THE_COPY: &str =
    "the last good configuration lacks this file. It is read once the one on disk is accepted";

/// A configuration that was accepted, and what there is to say about it.
#[derive(Clone, Debug)]
pub struct Loaded {
    pub config: Config,
    /// Warnings and notes.
    pub notes: Vec<Diagnostic>,
    /// The tuning keys that have OpenSM's default and so count as unset, as in `max_wire_smps 4`.
    pub unset: Vec<String>,
    /// The settings that OpenSM would act on and rsm runs without, by their names. Each has a warning too.
    pub lost: Vec<String>,
    /// The keys of the lines in opensm.conf that OpenSM would not read as they are meant. Each has a warning too.
    pub misread: Vec<String>,
    pub sources: Sources,
    /// What `config.policy` was read from.
    pub policy_text: PolicyText,
}

/// Sums up [`Loaded::lost`] in a clause, such as `1 setting does not carry over from OpenSM: console`.
pub fn describe_lost(lost: &[String]) -> String {
    const MOST_NAMED: usize = 20;
    let verb = if lost.len() == 1 { "does" } else { "do" };
    let names = lost[..lost.len().min(MOST_NAMED)].join(", ");
    let rest = if lost.len() > MOST_NAMED { " and more" } else { "" };
    format!("{} {verb} not carry over from OpenSM: {names}{rest}", count(lost.len(), "setting"))
}

/// Reads the configuration and every file that it names. Flags win over files.
pub fn load(flags: &Flags, search: &Search) -> Result<Loaded, Vec<Diagnostic>> {
    Loader::new(Store::Disk(search)).load(flags)
}

/// The same from the copy of an earlier load, whatever is on disk now. The copy's files stand in for any that the
/// flags name.
pub fn load_saved(flags: &Flags, saved: &Sources) -> Result<Loaded, Vec<Diagnostic>> {
    Loader::new(Store::Saved(saved)).load(flags)
}

/// The same as [`load`], but with the QoS policy of the last good configuration in place of the one on disk.
pub fn load_with_last_qos_policy(flags: &Flags, search: &Search) -> Result<Loaded, Vec<Diagnostic>> {
    Loader { kept: Some(Role::QosPolicy), ..Loader::new(Store::Disk(search)) }.load(flags)
}

/// Where the files come from.
#[derive(Clone, Copy)]
enum Store<'a> {
    Disk(&'a Search),
    Saved(&'a Sources),
}

/// One attempt to load a configuration. It copies each file that it reads into `sources`, and goes on after an error so
/// that `report` has all of them.
struct Loader<'a> {
    store: Store<'a>,
    /// The file that is taken from the last good configuration, though the others are read from disk.
    kept: Option<Role>,
    sources: Sources,
    report: Report,
}

/// Whether a person chose this path. Generated files name a stock one, whether or not it exists.
fn is_chosen(named: &Assignment) -> bool {
    !matches!(named.origin, Origin::OpensmConf(_)) || !is_stock(Path::new(&named.value))
}

fn explain_unreadable(error: ReadError, path: &Path, search: &Search) -> Diagnostic {
    if !error.is_not_found() {
        error.into()
    } else if search.was_using(path) {
        Diagnostic::error(format!("{} was in use and is now missing", path.display()))
            .help("restore it, or name the file that replaces it")
    } else {
        Diagnostic::from(error).help("create the file, or correct its path")
    }
}

impl<'a> Loader<'a> {
    fn new(store: Store<'a>) -> Loader<'a> {
        Loader { store, kept: None, sources: Sources::default(), report: Report::default() }
    }

    /// The file for `role`: the saved one, or the one at the path that `find` gives.
    fn open(
        &mut self,
        role: Role,
        find: impl FnOnce(&Search) -> Option<PathBuf>,
    ) -> Result<Option<Source>, Diagnostic> {
        let found = match self.store {
            Store::Saved(saved) => saved.get(role),
            Store::Disk(search) if self.kept == Some(role) => search.previous.as_ref().and_then(|it| it.get(role)),
            Store::Disk(search) => {
                let Some(path) = find(search) else { return Ok(None) };
                let limit = if role == Role::Tables { TABLES_LIMIT } else { FILE_LIMIT };
                let source = Source::read(&path, limit).map_err(|error| explain_unreadable(error, &path, search))?;
                Some((std::path::absolute(&path).unwrap_or(path), source))
            }
        };
        let Some((path, source)) = found else { return Ok(None) };
        self.sources.keep(role, path, &source);
        Ok(Some(source))
    }

    /// The file that `key` names. Where opensm.conf names a stock path, or nothing does, it is the first of that path
    /// and `usual` that exists, if any.
    fn open_named(
        &mut self,
        role: Role,
        key: &str,
        assignments: &Assignments,
        usual: impl FnOnce(&Search) -> Vec<PathBuf>,
    ) -> Option<Source> {
        let named = assignments.get(key);
        let find = |search: &Search| match named {
            Some(named) if named.value.is_empty() => None,
            Some(named) if is_chosen(named) => Some(PathBuf::from(&named.value)),
            _ => {
                let stock = named.and_then(|named| search.locate(Path::new(&named.value)));
                stock.into_iter().chain(usual(search)).find(|path| search.expects(path))
            }
        };
        let source = match self.open(role, find) {
            Ok(source) => source?,
            Err(error) => {
                assignments.report(key, error, &mut self.report);
                return None;
            }
        };
        // The parser of partitions has a message of its own for an empty file.
        if role != Role::Partitions {
            self.report.refuse_empty(&source);
        }
        Some(source)
    }

    /// Reads the file that `key` names, which protects nothing and which OpenSM runs without. If it is missing, empty
    /// or faulty, that is a warning, and its last good copy stays in use. `instead` says what happens with no such
    /// copy.
    fn read_advisory<T>(
        &mut self,
        role: Role,
        key: &str,
        assignments: &Assignments,
        instead: &str,
        parse: impl Fn(&Source, &mut Report) -> T,
    ) -> Option<T> {
        let named = assignments.get(key)?;
        // This file gets a report of its own, so that its errors can become warnings.
        let others = std::mem::take(&mut self.report);
        let parsed = self.open_named(role, key, assignments, |_| Vec::new()).map(|it| parse(&it, &mut self.report));
        let found = std::mem::replace(&mut self.report, others);
        let is_valid = parsed.is_some() && !found.failed();
        self.report.add_as_warnings(found);
        if is_valid {
            return parsed;
        }
        self.sources.discard(role);
        let wanted = std::path::absolute(&named.value).ok();
        let copy = self.previous().and_then(|it| it.get(role)).filter(|(path, _)| Some(path) == wanted.as_ref());
        let instead = if copy.is_some() { "its last good copy stays in use" } else { instead };
        let warning = Diagnostic::warning(format!("{} is not used, so {instead}", named.value));
        let help = match self.store {
            Store::Disk(_) => "correct the file, or stop naming it",
            Store::Saved(_) => NOT_IN_THE_COPY,
        };
        named.report(assignments.source, warning.help(help), &mut self.report);
        self.report.note_lost(&named.written);
        let (path, source) = copy?;
        self.sources.keep(role, path, &source);
        Some(parse(&source, &mut Report::default()))
    }

    fn load(mut self, flags: &Flags) -> Result<Loaded, Vec<Diagnostic>> {
        let find = |search: &Search| match &flags.config {
            // The usual way to tell OpenSM to read no configuration.
            Some(path) => Some(path.clone()).filter(|path| path != Path::new("/dev/null")),
            None => search.usual("rsm.toml", "opensm.conf").into_iter().find(|path| search.expects(path)),
        };
        let file = self.open(Role::Settings, find).map_err(|error| vec![error])?;
        let (mut settings, own_rules) = match &file {
            Some(source) => self.settings(source),
            None => Default::default(),
        };
        // A site that has written an rsm.toml has left OpenSM's launcher behind.
        let launch = if file.as_ref().is_some_and(document::is_toml) { Launch::default() } else { flags.launch };
        launch.add_to(&mut settings);
        flags.add_to(&mut settings, &mut self.report);
        settings.check_nue(file.as_ref(), &mut self.report);
        let assignments = Assignments { list: settings.assignments, source: file.as_ref() };
        let mut config = assignments.apply(&mut self.report);
        let policy_text = self.partitions(&mut config, &assignments, own_rules);
        self.routing(&mut config, &assignments);
        self.node_names(&mut config, &assignments);
        self.addresses(&mut config.subnet, launch);
        self.qos_policy(&mut config, &assignments);
        self.prefix_routes(&mut config, &assignments);
        let lost = self.report.take_lost();
        let (sources, notes) = self.report.finish(self.sources)?;
        let misread = settings.misread.into_iter().collect();
        Ok(Loaded { config, notes, unset: settings.unset, lost, misread, sources, policy_text })
    }

    /// What a file of either format sets, and the partitions of an rsm.toml.
    fn settings(&mut self, source: &Source) -> (Settings, Vec<Rule>) {
        if !document::is_toml(source) {
            self.report.refuse_empty(source);
            let mut settings = opensm::read(source, &mut self.report);
            self.sources.kept_values = settings.pass_over_bad_values(source, self.previous(), &mut self.report);
            return (settings, Vec::new());
        }
        let Some(table) = document::parse(source, &mut self.report) else { return Default::default() };
        let assignments = rsm_toml::read(source, &table, &mut self.report);
        (Settings { assignments, ..Settings::default() }, partitions::read_tables(source, &table, &mut self.report))
    }

    fn previous(&self) -> Option<&'a Sources> {
        match self.store {
            Store::Disk(search) => search.previous.as_ref(),
            Store::Saved(saved) => Some(saved),
        }
    }

    /// -P wins over rsm.toml's own partitions, and those over a partitions.conf that merely exists.
    fn partitions(&mut self, config: &mut Config, assignments: &Assignments, own_rules: Vec<Rule>) -> PolicyText {
        let has_own = !own_rules.is_empty();
        let usual = |search: &Search| if has_own { Vec::new() } else { search.usual_partitions() };
        let file = self.open_named(Role::Partitions, PARTITION_FILE, assignments, usual);
        if has_own && let Some(named) = assignments.get(PARTITION_FILE) {
            let clash = match named.origin {
                Origin::Flag => Diagnostic::warning("-P overrides the partitions of rsm.toml"),
                _ => Diagnostic::error("partitions are defined both here and in another file"),
            };
            named.report(assignments.source, clash.help("keep them in one place"), &mut self.report);
        }
        if has_own
            && file.is_none()
            && let Store::Disk(search) = self.store
            && let Some(unread) = search.usual_partitions().iter().find(|path| path.exists())
        {
            self.report.add(Diagnostic::note(format!("{} is not read: rsm.toml has partitions", unread.display())));
        }
        let (role, source, rules) = match (&file, assignments.source) {
            (Some(source), _) => (Role::Partitions, source, partitions::read(source, &mut self.report)),
            (None, Some(source)) if has_own => (Role::Settings, source, own_rules),
            _ => {
                self.refuse_losing_partitions();
                return PolicyText::default();
            }
        };
        partitions::require_rules(source, &rules, &mut self.report);
        let none = BTreeMap::<String, PKey>::new();
        let kept = self.previous().map_or(&none, |previous| &previous.pkeys);
        let built = partitions::build(source, &rules, &config.policy, kept, &mut self.report);
        config.policy = built.policy;
        self.sources.policy = Some(role);
        self.sources.pkeys = config.policy.pkeys();
        PolicyText::of(source, &rules, &built.pkeys)
    }

    /// The open default is for a site that never had partitions, not for one that lost them.
    fn refuse_losing_partitions(&mut self) {
        if !self.report.failed()
            && let Some(path) = self.previous().and_then(Sources::policy_path)
        {
            let message = format!("the partitions in {} were in force, and now there are none", path.display());
            let help = "restore them. To put every port in one partition, define `Default` with ALL as full members";
            self.report.add(Diagnostic::error(message).help(help));
        }
    }

    fn addresses(&mut self, subnet: &mut Subnet, launch: Launch) {
        subnet.default_prefix = launch.prefix.unwrap_or(subnet.default_prefix);
        let (lids, notes) = guid_files::honored_lids(subnet);
        if lids.is_empty() && !notes.is_empty() {
            self.report.note_lost("guid2lid");
        }
        subnet.guid2lid = lids;
        for note in notes {
            self.report.add(note);
        }
    }

    fn node_names(&mut self, config: &mut Config, assignments: &Assignments) {
        // The map then decides who is in a partition.
        if config.policy.depends_on_names() {
            if let Some(source) = self.open_named(Role::NodeNames, NAMES_FILE, assignments, |_| Vec::new()) {
                config.node_names = guid_files::node_names(&source, &mut self.report);
            }
            return;
        }
        let good_lines = |source: &Source, report: &mut Report| {
            let mut found = Report::default();
            let names = guid_files::node_names(source, &mut found);
            report.add_as_warnings(found);
            names
        };
        let instead = "nodes go by their own descriptions";
        config.node_names =
            self.read_advisory(Role::NodeNames, NAMES_FILE, assignments, instead, good_lines).unwrap_or_default();
    }
}
