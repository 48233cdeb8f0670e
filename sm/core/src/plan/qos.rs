//! SL-to-VL and VL arbitration tables.

use mad_wire::PortNum;
use mad_wire::smp::{Capabilities, NodeType, SlToVl, VlArbBlock, VlWeight};
use sm_config::{Config, QosTables};

use crate::fabric::{Located, Node};

/// In an SL-to-VL table: drop the packet.
const DROP: u8 = 15;

/// One port's tables, fitted to its VLs and capacities.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QosPlan {
    pub sl_to_vl: Option<SlToVl>,
    /// Each block with its number.
    pub arbitration: Vec<(u8, VlArbBlock)>,
}

fn tables_for<'a>(config: &'a Config, node: &Node, port: PortNum) -> Option<&'a QosTables> {
    let qos = config.qos.as_ref()?;
    if node.is_base_port0(port) {
        return None;
    }
    Some(match node.info.node_type {
        NodeType::Switch if port == PortNum::MANAGEMENT => &qos.switch_port0,
        NodeType::Switch => &qos.switch_external,
        NodeType::Router => &qos.router,
        _ => &qos.ca,
    })
}

/// PortInfo's VLHighLimit, or `None` with QoS off.
pub(super) fn high_limit(config: &Config, (id, node, port): Located) -> Option<u8> {
    tables_for(config, node, id.port).map(|tables| if port.info.vl_cap > 1 { tables.high_limit } else { 0 })
}

/// The blocks of one arbitration table, from the number `first`. `mask` folds each VL into those that the port has.
fn arbitration_blocks(
    first: u8,
    weights: &[VlWeight],
    capacity: u8,
    mask: u8,
) -> impl Iterator<Item = (u8, VlArbBlock)> {
    let capacity = usize::from(capacity).min(2 * VlArbBlock::LEN);
    let entry = move |at: usize| match weights.get(at) {
        Some(weight) if at < capacity => VlWeight { vl: weight.vl & mask, ..*weight },
        _ => VlWeight::default(),
    };
    let block = move |start: usize| VlArbBlock { entries: std::array::from_fn(|at| entry(start + at)) };
    (first..).zip((0..capacity).step_by(VlArbBlock::LEN).map(block))
}

impl QosPlan {
    /// `None` with QoS off. `operational_vls` is PortInfo's code for the VLs that the port is to have.
    pub fn for_port(config: &Config, node: &Node, port: PortNum, operational_vls: u8) -> Option<QosPlan> {
        let tables = tables_for(config, node, port)?;
        let info = &node.port(port)?.info;
        let mask = (1 << (operational_vls.clamp(1, 5) - 1)) - 1;
        let maps = node.end_port(port)?.info.capabilities.contains(Capabilities::SL_MAPPING);
        let sl_to_vl = maps.then(|| SlToVl { vls: tables.sl_to_vl.map(|vl| if vl == DROP { vl } else { vl & mask }) });

        let mut arbitration = Vec::new();
        if info.vl_cap > 1 {
            let low = arbitration_blocks(VlArbBlock::LOW_PRIORITY, &tables.vlarb_low, info.vl_arb_low_cap, mask);
            let high = arbitration_blocks(VlArbBlock::HIGH_PRIORITY, &tables.vlarb_high, info.vl_arb_high_cap, mask);
            arbitration.extend(low.chain(high));
        }
        Some(QosPlan { sl_to_vl, arbitration })
    }
}
