//! The examples at the end of each `--help` and manual page.
//!
//! They are all in `examples.txt`. An empty line ends each command's block, whose first line names the command, as in
//! `rsmctl port drain:`. `tests/cli/help.rs` fails if a command has no example, or if an example does not parse.

use std::collections::HashMap;

use clap::Command;

const EXAMPLES: &str = include_str!("examples.txt");
const HEADING: &str = "Examples:\n";

/// Adds the examples to the help of a program and of all its subcommands.
pub fn add_to(program: Command) -> Command {
    let blocks = EXAMPLES.split("\n\n").filter_map(|block| block.split_once(":\n")).collect();
    let name = program.get_name().to_owned();
    add_recursively(program, &name, &blocks)
}

fn add_recursively(mut command: Command, full_name: &str, blocks: &HashMap<&str, &str>) -> Command {
    if let Some(examples) = blocks.get(full_name) {
        let notes = command.get_after_help().map(|notes| format!("{notes}\n\n")).unwrap_or_default();
        command = command.after_help(format!("{notes}{HEADING}{}", examples.trim_end()));
    }
    command.mut_subcommands(|subcommand| {
        let full_name = format!("{full_name} {}", subcommand.get_name());
        add_recursively(subcommand, &full_name, blocks)
    })
}

/// Takes the examples out of a command's help again, since a manual page has a section of its own for them.
pub fn split_off(command: &Command) -> (Command, String) {
    let after_help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    let (notes, examples) = after_help.split_once(HEADING).unwrap_or((&after_help, ""));
    let mut command = command.clone().after_help(None::<&str>);
    if !notes.is_empty() {
        command = command.after_help(notes.trim_end().to_owned());
    }
    (command, examples.to_owned())
}
