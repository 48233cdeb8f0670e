//! What `--simulate` names: a capture, which becomes a twin, or else a shape or a topology file.

use std::path::Path;

use rsm_text::{Diagnostic, printable};
use simfabric::{Blueprint, Managers, Sim, Twin};

use super::args::Args;

/// Gives the fabric and, for a twin, the lines that say what it does not reproduce.
pub fn start(args: &Args, fabric: &str) -> Result<(Sim, Option<String>), Diagnostic> {
    let Some(twin) = Twin::load(Path::new(fabric))? else {
        return Ok((Sim::new(&Blueprint::load(fabric)?, 1), None));
    };
    let managers = if args.watch { Managers::Present } else { Managers::Stopped };
    let mut text =
        format!("This is a twin of the fabric as it was at {}. It does not reproduce:", printable(twin.taken()));
    for gap in twin.gaps(managers) {
        text += &format!("\n  - {gap}");
    }
    Ok((twin.start(managers), Some(text)))
}

/// For `--check`.
pub fn check(fabric: &str) -> Result<(), Diagnostic> {
    if Twin::load(Path::new(fabric))?.is_none() {
        Blueprint::load(fabric)?;
    }
    Ok(())
}
