//! What `rsmctl sim` does to the bit errors, the modules and the sensors of `rsm --simulate`.

use mad_wire::{Guid, PortNum};
use rsm_text::printable;
use simfabric::{Ber, FANS, PortRef, Sim};
use sm_api::{PhysicalFault, Refusal};

/// A link that loses bits after FEC has many more before it.
const USUAL_RAW_BER: f64 = 1e-6;

/// The switch, if `name` means a whole one.
fn switch(sim: &Sim, name: &str) -> Option<Guid> {
    let port0 = || Some(sim.port(name).ok().filter(|port| port.port == PortNum::MANAGEMENT)?.node);
    sim.node(name).ok().or_else(port0).filter(|node| sim.switches().contains(node))
}

/// Says what was done, and whether a link changed. `label` names a port.
pub fn inflict(
    sim: &Sim,
    name: &str,
    fault: &PhysicalFault,
    label: impl Fn(PortRef) -> String,
) -> Result<(String, bool), Refusal> {
    let described = |node| printable(&sim.description(node)).into_owned();
    let cabled = || {
        let port = sim.port(name).map_err(Refusal::usage)?;
        let uncabled = || Refusal::usage(format!("{} has no cable. `rsmctl links` lists them", label(port)));
        sim.peer(port).map(|_| port).ok_or_else(uncabled)
    };
    let optical = || {
        let port = cabled()?;
        let copper =
            || Refusal::refused(format!("{} has a copper cable. Those between switches have sensors", label(port)));
        if sim.is_optical(port) { Ok(port) } else { Err(copper()) }
    };
    let done = match (fault, switch(sim, name)) {
        (&PhysicalFault::Temperature { celsius }, Some(node)) => {
            sim.set_switch_temperature(node, celsius);
            format!("{} is at {celsius} C", described(node))
        }
        (&PhysicalFault::Fan { number: number @ 1..=FANS, rpm }, Some(node)) => {
            sim.set_fan(node, number, rpm);
            format!("fan {number} of {} turns at {rpm} rpm", described(node))
        }
        (PhysicalFault::Fan { .. }, _) => {
            return Err(Refusal::usage(format!("name a switch, and one of its fans from 1 to {FANS}")));
        }
        (&PhysicalFault::Temperature { celsius }, None) => {
            let port = optical()?;
            sim.set_module_temperature(port, celsius);
            format!("the module in {} is at {celsius} C", label(port))
        }
        (&PhysicalFault::Light { dbm }, _) => {
            let port = optical()?;
            sim.set_received_power(port, dbm);
            format!("{} receives {dbm} dBm on lane 0", label(port))
        }
        (&PhysicalFault::Ber { raw, effective, symbol }, _) => {
            let port = cabled()?;
            let effective = effective.unwrap_or(symbol);
            let raw = raw.unwrap_or(effective.max(USUAL_RAW_BER));
            if !(0.0 <= symbol && symbol <= effective && effective <= raw && raw <= 1.0) {
                return Err(Refusal::usage("the raw rate is the highest, and the symbol rate the lowest"));
            }
            sim.set_ber(port, Ber { raw, effective, symbol });
            format!("{} receives with a BER of {raw:e} raw, {effective:e} effective and {symbol:e} symbol", label(port))
        }
        (PhysicalFault::NewCable, _) => {
            let port = cabled()?;
            sim.replace_cable(port);
            let serial = sim.serial(port).unwrap_or_default();
            return Ok((format!("{} has a new cable, with the serial number {serial}", label(port)), true));
        }
    };
    Ok((done, false))
}
