//! `rsmctl sim`: its arguments, and the side that runs inside `rsm --simulate`.

use std::sync::Arc;

use mad_wire::{LinkSpeed, LinkWidth};
use rsm_text::printable;
use simfabric::{Counter, PortRef, Sim};
use sm_api::{Fault, Refusal, Request};
use sm_daemon::control::Simulation;

use super::actions::Target;

#[derive(Debug, clap::Subcommand)]
pub(super) enum SimCommand {
    /// Pull a cable
    Cut(Target),
    /// Put a sound cable in place of one that is cut, degraded or has errors
    Mend(Target),
    /// Have a link train narrower or slower
    Degrade {
        #[command(flatten)]
        target: Target,
        /// 1x, 2x, 4x or 8x [default: 1x, unless a speed is given]
        #[arg(long, value_parser = lanes)]
        width: Option<u8>,
        /// SDR, DDR, QDR, FDR10, FDR, EDR, HDR or NDR
        #[arg(long)]
        speed: Option<String>,
    },
    /// Have a port count symbol and receive errors until it is mended
    Errors {
        #[command(flatten)]
        target: Target,
        /// Symbol errors in a second
        #[arg(long, value_name = "N", default_value_t = 100)]
        rate: u32,
    },
}

fn lanes(text: &str) -> Result<u8, &'static str> {
    text.trim_end_matches(['x', 'X']).parse().map_err(|_| "write a width such as 1x")
}

impl SimCommand {
    pub fn request(self) -> Request {
        let (Target { port }, fault) = match self {
            SimCommand::Cut(target) => (target, Fault::Cut),
            SimCommand::Mend(target) => (target, Fault::Mend),
            SimCommand::Degrade { target, width, speed } => {
                (target, Fault::Degrade { lanes: width.or(speed.is_none().then_some(1)), speed })
            }
            SimCommand::Errors { target, rate } => (target, Fault::Errors { per_second: rate }),
        };
        Request::Sim { port, fault }
    }
}

/// What the control socket of a simulation acts on.
pub fn simulation(sim: Sim) -> Arc<dyn Simulation> {
    Arc::new(Breakable(sim))
}

struct Breakable(Sim);

impl Breakable {
    fn label(&self, port: PortRef) -> String {
        format!("{}/{}", printable(self.0.description(port.node).trim()), port.port)
    }

    /// A few symbol errors spoil a packet.
    fn set_errors(&self, port: PortRef, per_second: f64) {
        self.0.set_rate(port, Counter::SymbolErrors, per_second);
        self.0.set_rate(port, Counter::RcvErrors, per_second / 10.0);
    }
}

impl Simulation for Breakable {
    fn inflict(&self, port: &str, fault: &Fault) -> Result<(String, bool), Refusal> {
        let (sim, near) = (&self.0, self.0.port(port).map_err(Refusal::usage)?);
        let uncabled = || Refusal::usage(format!("{} has no cable. `rsmctl links` lists them", self.label(near)));
        let far = sim.peer(near).ok_or_else(uncabled)?;
        let cable = || sim.cables().into_iter().find(|cable| cable.ends.contains(&near));
        let (before, name) = (cable(), format!("{} <-> {}", self.label(near), self.label(far)));
        match fault {
            Fault::Cut => sim.cut(near),
            Fault::Mend => {
                sim.mend(near);
                [near, far].into_iter().for_each(|end| self.set_errors(end, 0.0));
            }
            _ if before.is_none() => return Err(Refusal::refused(format!("{name} is cut. Mend it first"))),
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
        let state = cable().map_or("cut".into(), |cable| format!("good for at most {} {}", cable.width, cable.speed));
        Ok((format!("{name} is {state}"), cable() != before))
    }
}
