//! `rsmctl sim`: faults and traffic for the fabric of `rsm --simulate`.

mod physical;

use sm_api::{Fault, NodeAction, Pattern, Request, SimTraffic};

use self::physical::PhysicalCommand;
use super::arguments::OnePort;

#[derive(Debug, clap::Subcommand)]
pub enum SimCommand {
    /// Pull a cable
    Cut(OnePort),
    /// Repair a cable that is cut, degraded or has errors
    Mend(OnePort),
    /// Make a link narrower or slower
    Degrade {
        #[command(flatten)]
        target: OnePort,
        /// 1x, 2x, 4x, 8x or 12x [default: 1x, unless a speed is given]
        #[arg(long, value_parser = lanes)]
        width: Option<u8>,
        /// SDR, DDR, QDR, FDR10, FDR, EDR, HDR, NDR or XDR
        #[arg(long)]
        speed: Option<String>,
    },
    /// Make a port count symbol and receive errors, until `sim mend`
    Errors {
        #[command(flatten)]
        target: OnePort,
        /// Symbol errors in a second
        #[arg(long, value_name = "N", default_value_t = 100)]
        rate: u32,
    },
    #[command(flatten)]
    Physical(PhysicalCommand),
    /// Make servers send traffic along the programmed routes. It replaces what they sent before
    Traffic(Traffic),
    /// Reboot servers or switches, whether they are on, off or hung
    Boot(Nodes),
    /// Make servers or switches stop answering while their links stay up, until `sim boot`
    Hang(Nodes),
    /// Switch servers or switches off or on
    Power {
        /// What they are switched to
        #[arg(value_enum, ignore_case = true)]
        state: Power,
        #[command(flatten)]
        nodes: Nodes,
    },
    /// Replace a switch by one with a new GUID, and the same name and cables
    ReplaceSwitch {
        /// Such as spine01
        #[arg(value_name = "SWITCH")]
        switch: String,
    },
}

#[derive(Debug, clap::Args)]
pub struct Nodes {
    /// Such as leaf01 or node[01-16]. A server's name means all its adapters
    #[arg(value_name = "LIST")]
    nodes: String,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Power {
    Off,
    On,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum TrafficPattern {
    Ring,
    AllToAll,
}

#[derive(Debug, clap::Args)]
pub struct Traffic {
    /// The servers that send, such as node[01-16] [default: all]
    #[arg(value_name = "LIST")]
    servers: Option<String>,
    /// Each sends to the next in the list, or to all the others
    #[arg(long, value_enum, default_value = "ring")]
    pattern: TrafficPattern,
    /// Send to these servers, and not to each other
    #[arg(long, value_name = "LIST", conflicts_with = "pattern")]
    to: Option<String>,
    /// How much each adapter tries to send, as a share of its link's rate
    #[arg(long, value_name = "PERCENT", default_value = "90", value_parser = percent)]
    load: u8,
    /// End these servers' traffic
    #[arg(long, conflicts_with_all = ["pattern", "to", "load"])]
    stop: bool,
}

impl Traffic {
    fn request(self) -> Request {
        let pattern = match (self.to, self.pattern) {
            (Some(list), _) => Pattern::To(list),
            (None, TrafficPattern::Ring) => Pattern::Ring,
            (None, TrafficPattern::AllToAll) => Pattern::AllToAll,
        };
        Request::SimTraffic(SimTraffic { servers: self.servers, pattern, load: if self.stop { 0 } else { self.load } })
    }
}

fn percent(text: &str) -> Result<u8, &'static str> {
    text.trim_end_matches('%').parse().ok().filter(|load| *load <= 100).ok_or("write a load from 0 to 100")
}

fn lanes(text: &str) -> Result<u8, &'static str> {
    text.trim_end_matches(['x', 'X']).parse().map_err(|_| "write a width such as 1x")
}

impl SimCommand {
    pub fn request(self) -> Request {
        let act = |Nodes { nodes }, action| Request::SimNodes { nodes, action };
        let (OnePort { port }, fault) = match self {
            SimCommand::Traffic(traffic) => return traffic.request(),
            SimCommand::Boot(nodes) => return act(nodes, NodeAction::Boot),
            SimCommand::Hang(nodes) => return act(nodes, NodeAction::Hang),
            SimCommand::Power { state: Power::Off, nodes } => return act(nodes, NodeAction::PowerOff),
            SimCommand::Power { state: Power::On, nodes } => return act(nodes, NodeAction::PowerOn),
            SimCommand::ReplaceSwitch { switch } => return act(Nodes { nodes: switch }, NodeAction::Replace),
            SimCommand::Cut(target) => (target, Fault::Cut),
            SimCommand::Mend(target) => (target, Fault::Mend),
            SimCommand::Degrade { target, width, speed } => {
                let lanes = if width.is_none() && speed.is_none() { Some(1) } else { width };
                (target, Fault::Degrade { lanes, speed })
            }
            SimCommand::Physical(command) => {
                let (port, fault) = command.fault();
                (OnePort { port }, Fault::Physical(fault))
            }
            SimCommand::Errors { target, rate } => (target, Fault::Errors { per_second: rate }),
        };
        Request::Sim { port, fault }
    }
}
