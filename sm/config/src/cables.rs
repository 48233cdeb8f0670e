//! The settings for reading cables and sensors, and for draining links that keep failing.

use std::time::Duration;

use crate::value::{Parsed, boolean};

#[derive(Clone, Debug, PartialEq)]
pub struct Cables {
    pub enabled: bool,
    /// How often the bit errors of each port are read, if `gets_per_second` allows it.
    pub interval: Duration,
    pub gets_per_second: u32,
    /// The least time over which symbol errors are added up.
    pub window: Duration,
    /// `None` goes by the link's speed.
    pub symbol_ber: Option<f64>,
    pub effective_ber: f64,
    pub raw_ber: f64,
    /// Of a cable's module, in degrees Celsius.
    pub max_temperature: u8,
}

impl Default for Cables {
    fn default() -> Self {
        Cables {
            enabled: true,
            interval: Duration::from_secs(60),
            gets_per_second: 1000,
            window: Duration::from_secs(1800),
            symbol_ber: None,
            effective_ber: 1e-8,
            raw_ber: 1e-5,
            max_temperature: 70,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AutoDrainMode {
    Off,
    /// The master says what it would do.
    DryRun,
    On,
}

#[derive(Clone, Debug, PartialEq)]
pub struct AutoDrain {
    pub mode: AutoDrainMode,
    /// The most links that the master has drained at one time.
    pub budget: usize,
    /// The share of a switch's uplinks that may be out of routing after a drain, for whatever reason.
    pub uplink_percent: usize,
    /// The losses of link in a window that count as failing.
    pub flaps: u64,
    /// How long a drained link has to be healthy before its first release.
    pub hold: Duration,
}

impl Default for AutoDrain {
    /// An upgrade must move no route by itself, so the default only reports. A boot takes a link down up to three
    /// times.
    fn default() -> Self {
        AutoDrain {
            mode: AutoDrainMode::DryRun,
            budget: 10,
            uplink_percent: 25,
            flaps: 4,
            hold: Duration::from_secs(1800),
        }
    }
}

pub(crate) fn rate(text: &str) -> Parsed<f64> {
    let rate = text.parse().ok().filter(|rate| (1e-18..=1e-2).contains(rate));
    rate.ok_or_else(|| "write a bit error rate from 1e-18 to 1e-2, such as 1e-12".into())
}

pub(crate) fn rate_or_auto(text: &str) -> Parsed<Option<f64>> {
    if text.eq_ignore_ascii_case("auto") { Ok(None) } else { rate(text).map(Some) }
}

pub(crate) fn mode(text: &str) -> Parsed<AutoDrainMode> {
    match boolean(text) {
        Ok(true) => Ok(AutoDrainMode::On),
        Ok(false) => Ok(AutoDrainMode::Off),
        Err(_) if text.replace(['-', '_', ' '], "").eq_ignore_ascii_case("dryrun") => Ok(AutoDrainMode::DryRun),
        Err(_) => Err("write \"on\", \"dry-run\" or \"off\"".into()),
    }
}
