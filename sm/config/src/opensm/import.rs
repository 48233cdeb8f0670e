//! Writing the rsm.toml that means what an opensm.conf means.

use rsm_text::{Diagnostic, Source, printable};

use crate::assignments::{Assignment, Assignments};
use crate::options::{ENGINES, KEYS, LOG_FILE, MAX_RATE_CODE, PATHS, is_terminal};
use crate::report::Report;
use crate::sources::is_stock;
use crate::{Config, congestion, document, value};

/// The rsm.toml for an opensm.conf, and what does not carry over. Keys are never printed: each is left as a
/// placeholder that rsm refuses, so that none is lost unnoticed.
pub fn import_opensm(source: &Source) -> Result<(String, Vec<Diagnostic>), Vec<Diagnostic>> {
    let mut report = Report::default();
    if document::is_toml(source) {
        return Err(vec![Diagnostic::error(format!("{} is an rsm.toml already", source.name)).help("use it with -F")]);
    }
    report.refuse_empty(source);
    let mut settings = super::read(source, &mut report);
    settings.pass_over_bad_values(source, None, &mut report);
    settings.check_nue(Some(source), &mut report);
    let assignments = Assignments { list: settings.assignments, source: Some(source) };
    let config = assignments.apply(&mut report);
    let mut text = format!("# Imported from {}\nversion = 1\n", printable(&source.name));
    let mut current = "";
    for key in KEYS.iter() {
        let (Some(assignment), Some((section, name))) = (assignments.get(key), key.rsplit_once('.')) else { continue };
        let value = if name.ends_with("_key") {
            let warning = Diagnostic::warning(format!("`{name}` is a secret, and is not printed"));
            assignment.report(Some(source), warning.help("copy its value into rsm.toml"), &mut report);
            Some(format!("\"copy {name} from opensm.conf\""))
        } else {
            toml_value(&with_every_sl(assignment, &assignments), &config)
        };
        let Some(value) = value else { continue };
        if section != current {
            current = section;
            text += &format!("\n[{section}]\n");
        }
        text += &format!("{name} = {value}\n");
    }
    report.finish(text)
}

/// A key of congestion control may have an assignment for each SL, and rsm.toml has them in one list.
fn with_every_sl(last: &Assignment, all: &Assignments) -> Assignment {
    if !congestion::LISTS.contains(&last.key.as_str()) {
        return last.clone();
    }
    let values: Vec<&str> = all.list.iter().filter(|it| it.key == last.key).map(|it| it.value.as_str()).collect();
    Assignment { value: values.join(","), ..last.clone() }
}

/// The value as rsm.toml writes it. A stock path with no file gives `None`, because rsm.toml would insist on that file.
fn toml_value(assignment: &Assignment, config: &Config) -> Option<String> {
    let key = assignment.key.as_str();
    let text = assignment.value.as_str();
    let string = |text: &str| toml::Value::from(text).to_string();
    if PATHS.contains(&key) && !is_terminal(text) {
        let path = std::path::absolute(text).ok()?;
        let is_wanted = key == LOG_FILE || !is_stock(&path) || path.exists();
        return if is_wanted { Some(string(&path.to_string_lossy())) } else { None };
    }
    Some(match (key, value::integer(text)) {
        (ENGINES, _) => {
            let names = config.routing.engines.iter().map(|engine| engine.name());
            let names = names.chain(config.routing.no_fallback.then_some("no_fallback"));
            toml::Value::from(names.collect::<Vec<_>>()).to_string()
        }
        (MAX_RATE_CODE, _) => config.sa.max_rate_code?.0.to_string(),
        ("manager.port" | "subnet.prefix", Some(number)) => string(&format!("{number:#018x}")),
        (_, Some(number)) => number.to_string(),
        _ if matches!(text, "true" | "false") => text.into(),
        _ => string(text),
    })
}
