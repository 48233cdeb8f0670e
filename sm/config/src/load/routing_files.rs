//! The files that steer routing: roots, lists of hosts, hop weights, and tables for the `file` engine.

use rsm_text::{Diagnostic, Severity, Source};
use sm_routing::Engine;

use super::Loader;
use crate::assignments::Assignments;
use crate::options::{COMPUTE_FILE, ENGINES, IGNORED_FILE, IO_FILE, ORDER_FILE, ROOTS_FILE, TABLES_FILE, WEIGHTS_FILE};
use crate::report::Report;
use crate::sources::Role;
use crate::{Config, guid_files, tuning_files};

impl Loader<'_> {
    pub(super) fn routing(&mut self, config: &mut Config, assignments: &Assignments) {
        // With only some of the roots, all traffic would cross those few.
        let instead = "rsm finds the roots itself";
        config.routing.roots = self
            .read_advisory(Role::Roots, ROOTS_FILE, assignments, instead, guid_files::guid_list)
            .unwrap_or_default();
        self.tuning(&mut config.routing, assignments);
        if config.routing.engines.contains(&Engine::File) {
            self.tables(&mut config.routing, assignments);
        } else if assignments.get(TABLES_FILE).is_some() {
            let warning = Diagnostic::warning("the forwarding tables in this file are not used");
            assignments.report(TABLES_FILE, warning.help("add `file` to the routing engines"), &mut self.report);
        }
    }

    fn tuning(&mut self, routing: &mut sm_routing::Options, assignments: &Assignments) {
        let tuning = &mut routing.tuning;
        let instead = "rsm routes without it";
        for (role, key, hosts) in [
            (Role::ComputeNodes, COMPUTE_FILE, &mut tuning.compute),
            (Role::IoNodes, IO_FILE, &mut tuning.io),
            (Role::RoutingOrder, ORDER_FILE, &mut tuning.order),
        ] {
            *hosts = self.read_advisory(role, key, assignments, instead, guid_files::guid_list).unwrap_or_default();
        }
        let weighs = |engine| matches!(engine, Engine::Auto | Engine::MinHop);
        if self.is_for_first_engine(WEIGHTS_FILE, weighs, routing, assignments) {
            let weights =
                self.read_advisory(Role::HopWeights, WEIGHTS_FILE, assignments, instead, tuning_files::hop_weights);
            routing.tuning.hop_weights = weights.unwrap_or_default();
        }
        if self.is_for_first_engine(IGNORED_FILE, |engine| engine != Engine::FatTree, routing, assignments) {
            let ports =
                self.read_advisory(Role::IgnoredPorts, IGNORED_FILE, assignments, instead, tuning_files::ignored_ports);
            routing.tuning.ignored_ports = ports.unwrap_or_default();
        }
    }

    /// Whether the first engine uses the file that `key` names. If not, it says that the file is not read: one that
    /// OpenSM has left unread for years must not move routes now.
    fn is_for_first_engine(
        &mut self,
        key: &str,
        uses_it: fn(Engine) -> bool,
        routing: &sm_routing::Options,
        assignments: &Assignments,
    ) -> bool {
        let Some(named) = assignments.get(key) else { return false };
        let mut engines = routing.engines.iter().copied().filter(|&engine| engine != Engine::File);
        let first = engines.next().unwrap_or(Engine::Auto);
        if uses_it(first) {
            return true;
        }
        let unread = format!("{} is not read, since {} does not use it", named.value, first.name());
        let remark = match engines.find(|&engine| uses_it(engine)) {
            Some(later) => {
                self.report.note_lost(&named.written);
                let warning =
                    Diagnostic::warning(format!("{unread}. OpenSM would if it fell back on {}", later.name()));
                warning.help("put that engine first, or stop naming the file")
            }
            None if routing.no_fallback => Diagnostic::note(unread),
            None => Diagnostic::note(format!("{unread}. OpenSM would only if no engine of the list could route")),
        };
        named.report(assignments.source, remark, &mut self.report);
        false
    }

    /// Without its tables the `file` engine is passed over, unless no other may route.
    fn tables(&mut self, routing: &mut sm_routing::Options, assignments: &Assignments) {
        let parse = |source: &Source, report: &mut Report| sm_routing::parse_dump(source).map_err(|it| report.add(it));
        let is_alone = routing.no_fallback && routing.engines == [Engine::File];
        let tables = if is_alone {
            self.open_named(Role::Tables, TABLES_FILE, assignments, |_| Vec::new())
                .map(|it| parse(&it, &mut self.report))
        } else {
            self.read_advisory(Role::Tables, TABLES_FILE, assignments, "the next engine routes", parse)
        };
        if let Some(Ok(tables)) = tables {
            routing.file = tables;
            return;
        }
        if assignments.get(TABLES_FILE).is_none() {
            let severity = if is_alone { Severity::Error } else { Severity::Warning };
            let help = "name a dump of them with -U, `lfts_file` in opensm.conf, or `tables_file` under [routing]";
            let lack = Diagnostic::new(severity, "the `file` engine has no tables").help(help);
            assignments.report(ENGINES, lack, &mut self.report);
        }
        routing.engines.retain(|&engine| engine != Engine::File);
        if routing.engines.is_empty() {
            routing.engines.push(Engine::Auto);
        }
    }
}
