//! Finding the switches on which NVIDIA's manager has turned adaptive routing on.

use mad_wire::smp::{AdaptiveRoutingInfo, MlnxCapabilities};
use mad_wire::{Attribute, Class, Guid, Mad};
use sm_core::fabric::{Fabric, Node};

use crate::manager::Handles;
use crate::sender::{FabricView, Target};

/// Asks those of these nodes that are switches in use, and say that they can route adaptively. One that does not answer
/// is as it was known, and has no fault for that.
pub(crate) async fn read_adaptive_routing(handles: &Handles, site: &mut FabricView, nodes: Vec<Guid>) {
    let is_candidate = |node: &Node| {
        let is_routed = node.switch.as_ref().is_some_and(|switch| switch.info.linear_fdb_top.is_unicast());
        is_routed && MlnxCapabilities::may_be_on(&node.info)
    };
    let candidates = nodes.into_iter().filter(|&guid| site.fabric.node(guid).is_some_and(is_candidate)).collect();
    let abilities = ask::<MlnxCapabilities>(handles, site, candidates, MlnxCapabilities::PAGE).await;
    let capable = abilities.into_iter().filter(|(_, able)| able.has_adaptive_routing()).map(|(guid, _)| guid).collect();
    for (guid, info) in ask::<AdaptiveRoutingInfo>(handles, site, capable, 0).await {
        if let Some(switch) = site.fabric.switch_mut(guid) {
            switch.routes_adaptively = info.enabled || info.fallback_enabled;
        }
    }
}

async fn ask<A: Attribute + Send>(
    handles: &Handles,
    site: &mut FabricView,
    switches: Vec<Guid>,
    modifier: u32,
) -> Vec<(Guid, A)> {
    let mut answers = Vec::new();
    if switches.is_empty() {
        return answers;
    }
    let build = |_: &Fabric, &guid: &Guid| Some((Target::switch(guid), Mad::get::<A>(Class::SubnDirected, modifier)));
    let sender = handles.smps.sender().impatient();
    sender.run(site, switches, build, |_, guid, reply| answers.extend(reply.map(|mad| (guid, mad.attribute())))).await;
    answers
}
