//! What the history gets of a reading.

use sm_api::{CableIdentity, CableValues};
use sm_core::cables::CableView;
use sm_core::fabric::PortId;

use crate::history::CableSample;

/// Port 0 stands for its switch. `None` if nothing is known.
pub(super) fn of(cable_view: &CableView, port: PortId) -> Option<CableSample> {
    if port == PortId::whole(port.node) {
        let temperature_celsius = Some(cable_view.switch_temperature(port.node)?.celsius);
        return Some(CableSample {
            port,
            cable: None,
            values: CableValues { temperature_celsius, ..Default::default() },
        });
    }
    let module = cable_view.module(port).map(|dated| dated.value);
    let cable = module.and_then(|module| {
        let vendor = module.vendor().unwrap_or_default();
        let part = module.part().unwrap_or_default();
        Some(CableIdentity { vendor, part, serial: module.serial()? })
    });
    let [raw_ber, effective_ber] = cable_view.corrected_bers(port).map(|measured| Some(measured?.rate));
    let [received, sent] = cable_view.light(port);
    let values = CableValues {
        raw_ber,
        effective_ber,
        symbol_ber: cable_view.symbol_ber(port).map(|measured| measured.rate),
        temperature_celsius: module.and_then(|module| module.celsius()),
        rx_power_dbm: received.weakest(),
        tx_power_dbm: sent.weakest(),
    };
    (cable.is_some() || values != CableValues::default()).then_some(CableSample { port, cable, values })
}
