//! Manual pages and shell completions, for packages.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use clap::Command;
use clap_complete::{Generator, Shell};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

use crate::examples;

pub fn write(share: &Path) -> io::Result<()> {
    for (command, section) in [(super::command(), "8"), (crate::ctl::command(), "1")] {
        let name = command.get_name().to_owned();
        let mut command = command.bin_name(&name).disable_help_subcommand(true);
        command.build();
        write_pages(share, &command, section)?;
        for (shell, path) in [
            (Shell::Bash, format!("bash-completion/completions/{name}")),
            (Shell::Fish, format!("fish/vendor_completions.d/{name}.fish")),
            (Shell::Zsh, format!("zsh/vendor-completions/_{name}")),
        ] {
            shell.try_generate(&command, &mut create(&share.join(path))?)?;
        }
    }
    Ok(())
}

/// Writes the page of a command, and one for each subcommand at every depth.
fn write_pages(share: &Path, command: &Command, section: &str) -> io::Result<()> {
    let (without_examples, examples) = examples::split_off(command);
    let page = Man::new(without_examples).section(section).source(concat!("rsm ", env!("CARGO_PKG_VERSION")));
    let mut file = create(&share.join(format!("man/man{section}")).join(page.get_filename()))?;
    page.render(&mut file)?;
    examples_section(&examples).to_writer(&mut file)?;
    for subcommand in command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set()) {
        write_pages(share, subcommand, section)?;
    }
    Ok(())
}

fn examples_section(examples: &str) -> Roff {
    let mut roff = Roff::new();
    roff.control("SH", ["EXAMPLES"]);
    // Between these two requests, roff neither joins nor hyphenates lines.
    roff.control("nf", []);
    for line in examples.lines() {
        roff.text([roman(line)]);
    }
    roff.control("fi", []);
    roff
}

fn create(path: &Path) -> io::Result<File> {
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    File::create(path)
}
