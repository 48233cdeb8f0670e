//! The help and the manual page of every command have an example that works.

use clap::Command;

use crate::sandbox::{RSM, Run, Sandbox};

/// clap wraps longer lines on a terminal of the usual width, and a wrapped line cannot be pasted.
const LONGEST_LINE: usize = 80;

/// A command and all those below it, each with its full name, such as `rsmctl port drain`.
fn tree(full_name: &str, command: &Command) -> Vec<(String, Command)> {
    let mut all = vec![(full_name.to_owned(), command.clone())];
    for subcommand in command.get_subcommands() {
        all.extend(tree(&format!("{full_name} {}", subcommand.get_name()), subcommand));
    }
    all
}

/// Parses a line as a shell and then `program` would, and gives the full name of the command that it would run.
fn command_run_by(program: &Command, line: &str) -> String {
    let words = shlex::split(line).unwrap_or_else(|| panic!("a shell cannot split `{line}`"));
    let mut full_name = words[0].clone();
    let before_redirection = words.into_iter().take_while(|word| word != ">");
    let parsed = program.clone().try_get_matches_from(before_redirection);
    let parsed = parsed.unwrap_or_else(|error| panic!("`{line}` does not parse: {error}"));
    let mut matches = &parsed;
    while let Some((name, inner)) = matches.subcommand() {
        full_name += &format!(" {name}");
        matches = inner;
    }
    full_name
}

#[test]
fn every_command_has_an_example_that_parses() {
    for program in [rsm::daemon::command(), rsm::ctl::command()] {
        for (name, command) in tree(program.get_name(), &program) {
            let mut command = command.term_width(LONGEST_LINE);
            let after_help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            let Some((_, examples)) = after_help.split_once("Examples:\n") else {
                panic!("`{name}` has no example in cli/examples.txt");
            };
            for help in [command.render_help(), command.render_long_help()] {
                assert!(help.to_string().contains(examples), "`{name}` hides or wraps its examples:\n{help}");
            }
            let lines: Vec<&str> = examples.lines().map(str::trim).collect();
            assert!(matches!(lines.len(), 2 | 4), "`{name}` needs one or two examples, each under a comment");
            for &[comment, line] in lines.as_chunks::<2>().0 {
                assert!(comment.starts_with("# "), "nothing says what `{line}` does");
                let run = command_run_by(&program, line);
                assert!(run == name || run.starts_with(&format!("{name} ")), "`{line}` is no example of `{name}`");
            }
        }
    }
}

#[test]
fn every_manual_page_has_the_examples() {
    let sandbox = Sandbox::new();
    Run::of(sandbox.program(RSM).args(["--write-manuals", "share"])).exits(0);
    for (program, section) in [(rsm::daemon::command(), 8), (rsm::ctl::command(), 1)] {
        for (name, command) in tree(program.get_name(), &program) {
            if command.is_hide_set() {
                continue;
            }
            let page = sandbox.read(&format!("share/man/man{section}/{}.{section}", name.replace(' ', "-")));
            let (_, examples) = page.split_once(".SH EXAMPLES\n").unwrap_or_else(|| panic!("{name}:\n{page}"));
            assert!(examples.replace("\\-", "-").contains(&format!("  {name}")), "{name}:\n{examples}");
        }
    }
}
