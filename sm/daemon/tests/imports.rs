//! In each crate of the workspace, the top-level modules import each other in one direction only.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

/// The folder of each crate's `lib.rs`, from the top of the workspace.
const CRATES: [&str; 15] = [
    "cli",
    "fuzz/src",
    "mad/capture/src",
    "mad/io/src",
    "mad/wire/src",
    "perf/src",
    "simfabric/src",
    "sm/api/src",
    "sm/cabling/src",
    "sm/config/src",
    "sm/core/src",
    "sm/daemon/src",
    "sm/http/src",
    "sm/routing/src",
    "text/src",
];

/// Each top-level module, with the others that it names.
type Imports = BTreeMap<String, BTreeSet<String>>;

/// The code of a file, without its comments and its unit tests.
fn code_of(file: &Path) -> String {
    let text = fs::read_to_string(file).unwrap();
    let lines = text.lines().take_while(|line| !line.starts_with("mod tests {"));
    lines.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n")
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// The first name of each path at the start of `text`: `a` for `a::b`, and `a` and `c` for `{a::{b}, c}`.
fn first_names(text: &str) -> Vec<&str> {
    if !text.starts_with('{') {
        return words(text).take(1).collect();
    }
    let mut names = Vec::new();
    let mut depth = 0;
    for (at, c) in text.char_indices() {
        match c {
            '{' => depth += 1,
            '}' => depth -= 1,
            _ => {}
        }
        if depth == 0 {
            break;
        }
        let rest = text[at + c.len_utf8()..].trim_start();
        if depth == 1 && matches!(c, '{' | ',') && !rest.starts_with('}') {
            names.extend(words(rest).next());
        }
    }
    names
}

/// The items of the crate's root that `code` names, in a module `depth` levels below the root.
fn root_names(code: &str, depth: usize) -> Vec<String> {
    let mut names = Vec::new();
    for prefix in ["crate::".to_owned(), "super::".repeat(depth)] {
        for (at, _) in code.match_indices(&prefix) {
            names.extend(first_names(&code[at + prefix.len()..]).into_iter().map(String::from));
        }
    }
    names
}

/// [`root_names`] for a module's file, or for every file in its folder.
fn root_names_under(path: &Path, depth: usize) -> Vec<String> {
    if path.is_file() {
        let is_source = path.extension().is_some_and(|extension| extension == "rs");
        return if is_source { root_names(&code_of(path), depth) } else { Vec::new() };
    }
    let mut names = Vec::new();
    for entry in fs::read_dir(path).unwrap() {
        let child = entry.unwrap().path();
        names.extend(root_names_under(&child, if child.ends_with("mod.rs") { depth } else { depth + 1 }));
    }
    names
}

fn workspace() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// `folder` is one of [`CRATES`].
fn imports_of(folder: &str) -> Imports {
    let source = workspace().join(folder);
    // A name that lib.rs exports stands for the module that it comes from.
    let mut home_of = BTreeMap::new();
    let root = code_of(&source.join("lib.rs"));
    for statement in root.split(';') {
        if let Some((_, path)) = statement.split_once("use ")
            && let Some((module, items)) =
                path.trim_start_matches("crate::").trim_start_matches("self::").split_once("::")
        {
            home_of.extend(words(items).map(|item| (item, module)));
        }
    }
    let mut imports = Imports::new();
    for entry in fs::read_dir(&source).unwrap() {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap();
        if module == "lib" {
            continue;
        }
        let imported = imports.entry(module.into()).or_default();
        for name in root_names_under(&path, 1) {
            imported.insert(home_of.get(name.as_str()).map_or(name, |home| home.to_string()));
        }
        imported.remove(module);
    }
    imports
}

/// The modules that are in a cycle or import one. It removes those that import none of the rest, while there are any.
fn in_cycles(mut imports: Imports) -> Imports {
    loop {
        let left: BTreeSet<String> = imports.keys().cloned().collect();
        imports.retain(|_, imported| {
            imported.retain(|module| left.contains(module));
            !imported.is_empty()
        });
        if imports.len() == left.len() {
            return imports;
        }
    }
}

#[test]
fn no_crate_has_an_import_cycle() {
    let mut cycles = BTreeMap::new();
    for folder in CRATES {
        let modules = in_cycles(imports_of(folder));
        if !modules.is_empty() {
            cycles.insert(folder, modules);
        }
    }
    assert!(cycles.is_empty(), "{cycles:#?}");
}

#[test]
fn imports_are_read_from_the_sources() {
    assert!(imports_of("sm/daemon/src")["daemon"].contains("sa"));
    assert!(imports_of("sm/core/src")["sa"].contains("snapshot"));
}

#[test]
fn what_is_observed_does_not_depend_on_what_is_planned() {
    assert!(!imports_of("sm/core/src")["fabric"].contains("plan"));
}

#[test]
fn a_cycle_is_found_however_its_imports_are_written() {
    let module = |name: &str, code, depth| (name.to_owned(), BTreeSet::from_iter(root_names(code, depth)));
    let imports = Imports::from([
        module("a", "use crate::{leaf::{x, y}, b::Z};", 1),
        module("b", "fn f() { super::super::c::g(super::a) }", 2),
        module("c", "use super::a::T;", 1),
        module("leaf", "", 1),
    ]);
    assert_eq!(imports["b"], BTreeSet::from(["c".to_owned()]));
    assert_eq!(Vec::from_iter(in_cycles(imports).into_keys()), ["a", "b", "c"]);
}
