//! Cables, bit errors and sensors. A value that is null is unknown: the device does not offer it, has not answered
//! lately, or gave something absurd.

use std::ops::RangeInclusive;

use mad_wire::Guid;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Port;

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct CablePage {
    pub ports: Vec<CablePort>,
    pub switches: Vec<SwitchSensors>,
    /// Where the next page starts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next: Option<Guid>,
}

/// One end of a cable.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CablePort {
    #[serde(flatten)]
    pub port: Port,
    pub peer: Option<Port>,
    pub module: Option<CableModule>,
    pub fec: Option<FecState>,
    /// Before FEC.
    pub raw_ber: Option<MeasuredRate>,
    /// After FEC.
    pub effective_ber: Option<MeasuredRate>,
    /// After the link's retransmission too, so these errors damage packets.
    pub symbol_ber: Option<MeasuredRate>,
    pub since_clear: Option<SinceClear>,
    pub link_down: Option<LinkDownReason>,
    /// Of `symbol_ber`, `effective_ber`, `raw_ber`, `temperature`, `rx_power` and `tx_power`, those past their limits.
    pub alarms: Vec<String>,
    /// `drained`, `would_drain`, `released_by_operator`, `over_budget`, `uplink_share` or `last_way`.
    pub auto_drain: Option<String>,
}

/// What is plugged into a port. Its texts are printable ASCII.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CableModule {
    /// `active_cable`, `optical_module`, `passive_copper`, `unplugged` or `other`.
    pub kind: String,
    pub vendor: Option<String>,
    pub part: Option<String>,
    pub revision: Option<String>,
    pub serial: Option<String>,
    pub length_meters: Option<f64>,
    pub temperature_celsius: Option<f64>,
    /// By lane. A lane that is dark, or has no sensor, is null.
    pub rx_power_dbm: Vec<Option<f64>>,
    pub tx_power_dbm: Vec<Option<f64>>,
    pub age_seconds: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct FecState {
    /// Such as `RS-FEC`, or `none`.
    pub mode: String,
    /// As the device holds them. They stop at their largest values.
    pub corrected_blocks: Option<u64>,
    pub uncorrectable_blocks: Option<u64>,
}

/// A bit error rate, and what it rests on.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct MeasuredRate {
    pub rate: f64,
    pub limit: f64,
    pub errors: u64,
    pub seconds: f64,
    /// `over`; `stopped` if it was over, and the errors have ceased; `within`; or `watching` if it is too early to say.
    pub verdict: String,
}

/// The device's own figures, since its counts were last cleared.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SinceClear {
    pub seconds: f64,
    pub received_bits: u64,
    pub raw_errors: u64,
    pub effective_errors: u64,
    pub symbol_errors: u64,
    pub raw_ber: Option<f64>,
    pub effective_ber: Option<f64>,
    pub symbol_ber: Option<f64>,
    pub age_seconds: u64,
}

/// Why the link last went down.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct LinkDownReason {
    /// PDDR's codes, as this end and the far end saw it. 0 means that it has not gone down.
    pub local_code: u8,
    pub remote_code: u8,
    /// `local` or `remote`, if the device blames one end's receiver.
    pub blame: Option<String>,
    /// In words, unless both codes are 0.
    pub reason: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SwitchSensors {
    /// Its port 0.
    #[serde(flatten)]
    pub port: Port,
    pub temperature_celsius: Option<f64>,
    pub temperature_limit_celsius: Option<f64>,
    pub fans: Option<Vec<FanState>>,
    /// Of `temperature` and `fan`, those past their limits.
    pub alarms: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct FanState {
    /// The number of its tachometer.
    pub number: u8,
    pub rpm: Option<u16>,
    /// `ok`, `too_slow` or `too_fast`.
    pub state: Option<String>,
}

/// What can be done to the physical side of a simulated cable or switch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PhysicalFault {
    Ber {
        raw: Option<f64>,
        effective: Option<f64>,
        symbol: f64,
    },
    /// Of the module in a port, or of a switch.
    Temperature {
        celsius: f64,
    },
    Light {
        dbm: f64,
    },
    Fan {
        number: u8,
        rpm: u16,
    },
    NewCable,
}

/// The values that a simulated device can show.
impl PhysicalFault {
    pub const BER: RangeInclusive<f64> = 0.0..=0.01;
    pub const CELSIUS: RangeInclusive<f64> = -40.0..=125.0;
    pub const DBM: RangeInclusive<f64> = -26.0..=8.0;
}
