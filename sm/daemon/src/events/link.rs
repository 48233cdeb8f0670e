//! What happens to a link that stays in use: it counts errors, or it trains to another rate.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use mad_wire::{LinkSpeed, LinkWidth};
use rsm_text::count;
use sm_core::counters::Sparse;
use sm_core::fabric::PortId;

use super::Level;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkRate {
    pub width: LinkWidth,
    pub speed: LinkSpeed,
    pub mbps: u32,
}

/// A `name` or `label` is what a port or a cable was called at the time, and is safe to print.
#[derive(Clone, Debug, PartialEq)]
pub enum LinkEvent {
    Retrained {
        ends: [PortId; 2],
        label: String,
        before: LinkRate,
        after: LinkRate,
    },
    /// So many further links, between these ports, were not listed.
    MoreRetrained {
        is_slower: bool,
        count: usize,
        ports: Vec<PortId>,
    },
    /// The first of `ends` has counted these since its last such event. `far_name` is that of the other end.
    Errors {
        ends: Vec<PortId>,
        name: String,
        far_name: Option<String>,
        errors: Sparse,
        during: Duration,
        until: Timestamp,
        /// They are beyond the doctor's limit, or the link went down.
        is_serious: bool,
    },
    /// So many further ports were not listed. `ports` has the far ends too.
    MoreErrors {
        count: usize,
        ports: Vec<PortId>,
        is_serious: bool,
    },
}

impl LinkEvent {
    pub(super) fn kind_and_level(&self) -> (&'static str, Level) {
        let retrained =
            |is_slower| if is_slower { ("link_slower", Level::Warning) } else { ("link_faster", Level::Info) };
        match self {
            Self::Retrained { before, after, .. } => retrained(after.mbps < before.mbps),
            Self::MoreRetrained { is_slower, .. } => retrained(*is_slower),
            Self::Errors { is_serious, .. } | Self::MoreErrors { is_serious, .. } => {
                ("link_errors", if *is_serious { Level::Warning } else { Level::Info })
            }
        }
    }
}

impl fmt::Display for LinkRate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} ({} Gb/s)", self.width, self.speed, f64::from(self.mbps) / 1000.0)
    }
}

impl fmt::Display for LinkEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Retrained { label, before, after, .. } => write!(f, "{label} runs at {after}, and ran at {before}"),
            Self::MoreRetrained { is_slower, count: more, .. } => {
                write!(f, "{} than before: {}", if *is_slower { "slower" } else { "faster" }, count(*more, "more link"))
            }
            Self::Errors { name, far_name, errors, during, .. } => {
                let counts = errors.counts();
                let named = counts.nonzero_errors().map(|(counter, count)| format!("{} {count}", counter.name()));
                write!(f, "{name} counted {} in {:.0} s", named.collect::<Vec<_>>().join(", "), during.as_secs_f64())?;
                match far_name {
                    Some(far_name) => write!(f, ", on its link to {far_name}"),
                    None => Ok(()),
                }
            }
            Self::MoreErrors { count: more, .. } => write!(f, "errors were counted by {}", count(*more, "more port")),
        }
    }
}
