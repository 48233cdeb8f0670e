//! A switch's temperature and fans.

use mad_wire::registers;

use super::module::celsius;

/// No fan in a switch turns faster.
const MOST_RPM: u16 = 60_000;

/// The temperature of a switch's ASIC, in degrees Celsius.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SwitchTemperature {
    pub celsius: f64,
    /// The switch's own limit for a warning.
    pub limit: Option<f64>,
}

impl SwitchTemperature {
    pub fn of(reply: &registers::Temperature) -> Option<SwitchTemperature> {
        // An ASIC may run hotter than a module can say, so only what no silicon survives is absurd.
        let degrees = f64::from(reply.temperature as i16) / 8.0;
        let celsius_now = if (100.0..=200.0).contains(&degrees) { degrees } else { celsius(reply.temperature, 8.0)? };
        let limit = celsius(reply.warning_limit, 8.0).filter(|&limit| limit >= 40.0);
        Some(SwitchTemperature { celsius: celsius_now, limit })
    }

    pub fn is_too_hot(&self) -> bool {
        self.limit.is_some_and(|limit| self.celsius > limit)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FanState {
    Ok,
    TooSlow,
    TooFast,
}

impl FanState {
    pub fn name(self) -> &'static str {
        match self {
            FanState::Ok => "ok",
            FanState::TooSlow => "too_slow",
            FanState::TooFast => "too_fast",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fan {
    /// That of its tachometer.
    pub number: u8,
    pub rpm: Option<u16>,
    /// By the switch's own limits.
    pub state: Option<FanState>,
}

impl Fan {
    pub fn of(number: u8, speed: Option<registers::FanSpeed>, alarms: Option<registers::FanAlarms>) -> Fan {
        let rpm = speed.map(|speed| speed.rpm).filter(|&rpm| rpm <= MOST_RPM);
        let state = match alarms {
            _ if rpm == Some(0) => Some(FanState::TooSlow),
            Some(alarms) if alarms.too_slow >> number & 1 != 0 => Some(FanState::TooSlow),
            Some(alarms) if alarms.too_fast >> number & 1 != 0 => Some(FanState::TooFast),
            Some(_) => Some(FanState::Ok),
            None => None,
        };
        Fan { number, rpm, state }
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.state, Some(FanState::TooSlow | FanState::TooFast))
    }
}
