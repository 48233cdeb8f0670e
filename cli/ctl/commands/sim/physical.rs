//! The commands of `rsmctl sim` that spoil cables and switches, with their links still up.

use std::ops::RangeInclusive;

use sm_api::PhysicalFault;

use crate::ctl::commands::arguments::OnePort;

#[derive(Debug, clap::Subcommand)]
pub enum PhysicalCommand {
    /// Give a port a bit error rate, until `sim mend`
    Ber {
        #[command(flatten)]
        target: OnePort,
        /// The share of bits that are wrong after all correction, such as 1e-11
        #[arg(value_parser = rate)]
        symbol: f64,
        /// The share that is wrong after FEC [default: as SYMBOL]
        #[arg(long, value_name = "RATE", value_parser = rate)]
        effective: Option<f64>,
        /// The share that is wrong before FEC [default: 1e-6, or the effective rate if that is more]
        #[arg(long, value_name = "RATE", value_parser = rate)]
        raw: Option<f64>,
    },
    /// Set the temperature of a switch, or of the module in a port
    Temperature {
        /// SWITCH, or SWITCH/PORT
        target: String,
        /// The temperature in degrees Celsius
        #[arg(allow_negative_numbers = true, value_parser = within(PhysicalFault::CELSIUS))]
        celsius: f64,
    },
    /// Set the light that a port receives on its first lane
    Light {
        #[command(flatten)]
        target: OnePort,
        /// The optical power in dBm
        #[arg(allow_negative_numbers = true, value_parser = within(PhysicalFault::DBM))]
        dbm: f64,
    },
    /// Set the speed of a switch's fan
    Fan {
        /// Such as leaf01
        switch: String,
        /// Which fan, from 1 to 6
        number: u8,
        /// 0 stops it, and 9000 is usual
        rpm: u16,
    },
    /// Pull a cable, and put in a good one with another serial number
    Replace(OnePort),
}

fn within(range: RangeInclusive<f64>) -> impl Fn(&str) -> Result<f64, String> + Clone {
    let (least, most) = range.into_inner();
    move |text| {
        let number = text.parse().ok().filter(|number| (least..=most).contains(number));
        number.ok_or_else(|| format!("give a number from {least} to {most}"))
    }
}

fn rate(text: &str) -> Result<f64, String> {
    within(PhysicalFault::BER)(text)
}

impl PhysicalCommand {
    /// The name of the port or the switch, and what is to happen to it.
    pub fn fault(self) -> (String, PhysicalFault) {
        match self {
            PhysicalCommand::Ber { target, symbol, effective, raw } => {
                (target.port, PhysicalFault::Ber { raw, effective, symbol })
            }
            PhysicalCommand::Temperature { target, celsius } => (target, PhysicalFault::Temperature { celsius }),
            PhysicalCommand::Light { target, dbm } => (target.port, PhysicalFault::Light { dbm }),
            PhysicalCommand::Fan { switch, number, rpm } => (switch, PhysicalFault::Fan { number, rpm }),
            PhysicalCommand::Replace(target) => (target.port, PhysicalFault::NewCable),
        }
    }
}
