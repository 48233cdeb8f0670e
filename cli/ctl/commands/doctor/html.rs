//! The doctor's report as one web page, which loads nothing else. Its map is the console's.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rsm_text::{Access, save_file};
use serde_json::json;
use sha2::{Digest, Sha256};
use sm_api::Refusal;
use sm_core::fabric::PortId;
use sm_core::health::Report;

use super::map_input::MapInput;

macro_rules! console_files {
    ($($name:literal),* $(,)?) => { [$(include_str!(concat!("../../../../sm/http/console/", $name))),*] };
}

/// Each comes after those that it imports.
const MODULES: &[&str] = &console_files![
    "lib/dom.js",
    "map/graph.js",
    "map/names.js",
    "map/sets.js",
    "map/tiers.js",
    "map/mesh.js",
    "map/pods.js",
    "map/groups.js",
    "map/condition.js",
    "map/layout.js",
    "map/scene.js",
    "map/text.js",
    "map/lines.js",
    "map/draw.js",
    "map/viewport.js",
    "map/details.js",
    "map/keys.js",
    "map/map.js",
];
const STYLES: &[&str] = &console_files!["theme.css", "map/map.css"];

/// Writes the page. `job_ports` are those by which the routes of the report's job leave.
pub(super) fn save(path: &Path, report: &Report, job_ports: &BTreeSet<PortId>, simulated: bool) -> Result<(), Refusal> {
    let written = page(report, job_ports, simulated)
        .and_then(|page| save_file(path, Access::Umask, |out| out.write_all(page.as_bytes())));
    written.map_err(|error| Refusal::refused(format!("cannot write {}: {error}", path.display())))
}

/// The report travels as JSON, and the page's script puts its strings in the document only as text.
fn page(report: &Report, job_ports: &BTreeSet<PortId>, simulated: bool) -> io::Result<String> {
    let [found, checked] = super::verdict(report);
    let map = MapInput::new(report, job_ports);
    let data = json!({ "found": found, "checked": checked, "simulated": simulated, "time": report.time, "map": map });
    // Only `<` can end a script element or open a comment in it.
    let data = serde_json::to_string(&data)?.replace('<', "\\u003c");
    let script = script();
    let style = STYLES.concat() + include_str!("page.css");
    let policy = format!(
        "default-src 'none'; script-src {}; style-src {}; base-uri 'none'; form-action 'none'",
        hash_source(&script),
        hash_source(&style)
    );
    let frame = include_str!("page.html").replace("{policy}", &policy);
    Ok(format!(
        "{frame}<style>{style}</style>\n<script id=\"data\" type=\"application/json\">{data}</script>\n\
         <script type=\"module\">{script}</script>\n"
    ))
}

/// What a content security policy needs to allow this text, and no other, inside an element.
fn hash_source(text: &str) -> String {
    format!("'sha256-{}'", STANDARD.encode(Sha256::digest(text)))
}

/// The modules as one script, since a page that is opened from disk cannot import.
fn script() -> String {
    MODULES.iter().chain([&include_str!("page.js")]).map(|module| enclose(module)).collect()
}

/// Turns a module into a function that is called at once, and whose exports become constants for the modules after it.
///
/// It knows only what the console's formatter writes: `import { .. } from ".."` and `export function`, `class` or
/// `const`, each from the start of a line.
fn enclose(module: &str) -> String {
    let mut body = String::new();
    let mut exports = Vec::new();
    let mut is_in_import = false;
    for line in module.lines() {
        if is_in_import || line.starts_with("import ") {
            is_in_import = !line.ends_with(';');
            continue;
        }
        let declaration = line.strip_prefix("export ");
        if let Some(declaration) = declaration {
            exports.extend(declaration.trim_start_matches("async ").split([' ', '(']).nth(1));
        }
        body += declaration.unwrap_or(line);
        body += "\n";
    }
    let exports = exports.join(", ");
    format!("const {{ {exports} }} = (() => {{\n{body}return {{ {exports} }};\n}})();\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_module_keeps_its_private_names_and_loses_its_imports() {
        let module = "import {\n  a,\n} from \"./a.js\";\nconst B = a;\nexport function c() {}\nexport const D = B;\n";
        let enclosed =
            "const { c, D } = (() => {\nconst B = a;\nfunction c() {}\nconst D = B;\nreturn { c, D };\n})();\n";
        assert_eq!(enclose(module), enclosed);
    }

    #[test]
    fn nothing_in_the_script_ends_its_element() {
        let script = script().to_lowercase();
        assert!(!script.contains("</script") && !script.contains("<!--"));
    }
}
