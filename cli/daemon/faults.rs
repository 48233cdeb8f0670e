//! What `rsmctl sim` does to the fabric of `rsm --simulate`.

use mad_wire::{LinkSpeed, LinkWidth};
use rsm_text::node_label;
use simfabric::{Counter, PortRef, Sim};
use sm_api::{Fault, NodeAction, Refusal};
use sm_daemon::control::{Flows, Simulation};

use super::{physical_faults, simulated_nodes};

/// The simulator, as the daemon's handlers of `rsmctl sim` drive it.
pub struct SimulatedFabric {
    pub sim: Sim,
    /// Whether it was made from a capture, whose cable and sensor readings are fixed.
    pub is_twin: bool,
}

impl SimulatedFabric {
    fn label(&self, port: PortRef) -> String {
        let name = self.sim.description(port.node);
        let is_ambiguous = self.sim.node(&name).ok() != Some(port.node);
        format!("{}/{}", node_label(&name, port.node, is_ambiguous), port.port)
    }

    /// Sets the rate of symbol errors. Receive errors come at a tenth of that, since several symbols spoil one packet.
    fn set_errors(&self, port: PortRef, per_second: f64) {
        self.sim.set_rate(port, Counter::SymbolErrors, per_second);
        self.sim.set_rate(port, Counter::RcvErrors, per_second / 10.0);
    }
}

impl Simulation for SimulatedFabric {
    fn act(&self, names: &[String], action: NodeAction) -> Result<(String, bool), Refusal> {
        simulated_nodes::act(&self.sim, names, action)
    }

    fn send(&self, flows: &Flows) -> Result<String, Refusal> {
        simulated_nodes::send(&self.sim, flows)
    }

    fn inflict(&self, port: &str, fault: &Fault) -> Result<(String, bool), Refusal> {
        if let Fault::Physical(fault) = fault {
            if self.is_twin {
                return Err(Refusal::refused(
                    "a twin's cables and sensors stay as they were captured. To change them, \
                     simulate what `rsmctl topology` prints",
                ));
            }
            return physical_faults::inflict(&self.sim, port, fault, |port| self.label(port));
        }
        let sim = &self.sim;
        let near = self.sim.port(port).map_err(Refusal::usage)?;
        let uncabled = || Refusal::usage(format!("{} has no cable. `rsmctl links` lists them", self.label(near)));
        let far = sim.peer(near).ok_or_else(uncabled)?;
        let cable = || sim.cables().into_iter().find(|cable| cable.ends.contains(&near));
        let before = cable();
        let name = format!("{} <-> {}", self.label(near), self.label(far));
        match fault {
            Fault::Cut => sim.cut(near),
            Fault::Physical(_) => {}
            Fault::Mend => {
                sim.mend(near);
                sim.clean_cable(near);
                self.set_errors(near, 0.0);
                self.set_errors(far, 0.0);
            }
            _ if before.is_none() => {
                return Err(Refusal::refused(format!("{name} is cut. Run `rsmctl sim mend` first")));
            }
            Fault::Degrade { lanes, speed } => {
                let width = lanes.map(|lanes| LinkWidth::from_lanes(lanes).ok_or("a width is 1x, 2x, 4x, 8x or 12x"));
                let speed = speed.as_deref().map(|name| LinkSpeed::from_name(name).ok_or("a speed is SDR to XDR"));
                sim.degrade(
                    near,
                    width.transpose().map_err(Refusal::usage)?,
                    speed.transpose().map_err(Refusal::usage)?,
                );
            }
            Fault::Errors { per_second } => {
                self.set_errors(near, f64::from(*per_second));
                return Ok((format!("{name}: the first end counts {per_second} symbol errors a second"), false));
            }
        }
        let state = match cable() {
            Some(cable) => format!("can run at up to {} {}", cable.width, cable.speed),
            None => "is cut".into(),
        };
        Ok((format!("{name} {state}"), cable() != before))
    }
}
