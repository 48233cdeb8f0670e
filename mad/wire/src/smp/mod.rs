//! The attributes of subnet management packets.

mod node;
mod notice;
mod port;
mod tables;
mod vendor;

pub use node::{NodeDescription, NodeInfo, NodeType, SmControl, SmInfo, SmState, SwitchInfo};
pub use notice::{KeyViolation, Notice, trap};
pub use port::{Capabilities, Capabilities2, PhysState, PortInfo, PortInfoExtended, PortState};
pub use tables::{GuidInfo, LftBlock, MftBlock, PKeyBlock, SlToVl, VlArbBlock, VlWeight};
pub use vendor::{AdaptiveRoutingInfo, MlnxCapabilities, MlnxExtPortInfo};
