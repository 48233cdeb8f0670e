//! What happens to cables: their replacement, and what the master does about those that keep failing.

use std::fmt;

use rsm_text::count;
use sm_core::fabric::PortId;

use super::Level;

/// Its texts are safe to print.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CableEvent {
    Replaced { ports: Vec<PortId>, name: String, old_serial: String, serial: String },
    AutoDrain { step: AutoDrainStep, ports: Vec<PortId>, name: String, why: String },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AutoDrainStep {
    Drained,
    Released,
    WouldDrain,
    WouldRelease,
    /// The link stays in routing, and so do `others` that fail too.
    Kept {
        because: String,
        others: usize,
    },
}

impl AutoDrainStep {
    pub fn name(&self) -> &'static str {
        match self {
            AutoDrainStep::Drained => "drained",
            AutoDrainStep::Released => "released",
            AutoDrainStep::WouldDrain => "would_drain",
            AutoDrainStep::WouldRelease => "would_release",
            AutoDrainStep::Kept { .. } => "kept",
        }
    }
}

impl CableEvent {
    pub fn kind(&self) -> &'static str {
        match self {
            CableEvent::Replaced { .. } => "cable_replaced",
            CableEvent::AutoDrain { .. } => "auto_drain",
        }
    }

    pub fn level(&self) -> Level {
        match self {
            CableEvent::Replaced { .. } => Level::Info,
            CableEvent::AutoDrain { step: AutoDrainStep::Released | AutoDrainStep::WouldRelease, .. } => Level::Info,
            CableEvent::AutoDrain { .. } => Level::Warning,
        }
    }
}

impl fmt::Display for CableEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const DRY: &str = "`auto_drain.mode` is dry-run, so nothing is changed";
        match self {
            CableEvent::Replaced { name, old_serial, serial, .. } => {
                write!(f, "{name} has a new cable, with the serial number {serial} in place of {old_serial}")
            }
            CableEvent::AutoDrain { step, name, why, .. } => match step {
                AutoDrainStep::Drained => write!(f, "{name} keeps failing, so rsm has drained it: {why}"),
                AutoDrainStep::Released => write!(f, "rsm has released {name}: {why}"),
                AutoDrainStep::WouldDrain => write!(f, "{name} keeps failing, and rsm would drain it: {why}. {DRY}"),
                AutoDrainStep::WouldRelease => write!(f, "rsm would release {name}: {why}. {DRY}"),
                AutoDrainStep::Kept { because, others } => {
                    write!(f, "{name} keeps failing, but is not drained, because {because}: {why}")?;
                    if *others > 0 {
                        write!(f, ". It is one of {} that rsm leaves in routing", count(others + 1, "failing link"))?;
                    }
                    Ok(())
                }
            },
        }
    }
}
