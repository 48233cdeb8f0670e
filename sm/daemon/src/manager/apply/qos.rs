//! SL-to-VL and VL arbitration tables.

use mad_wire::Mad;
use sm_core::fabric::{Fabric, PortId};
use sm_core::plan::{Plan, QosPlans};

use super::Applier;
use crate::sender::Target;

impl Applier<'_> {
    /// Writes the tables of these ports, if QoS is on.
    pub async fn program_qos(&mut self, plan: &Plan, ports: &[PortId]) {
        if self.config.qos.is_none() {
            return;
        }
        let mut plans = QosPlans::default();
        let due = self.usable(ports).filter_map(|(id, node, port)| {
            let lanes = self.wanted(plan, (id, node, port))?.operational_vls;
            let qos = plans.for_port(self.config, node, id.port, lanes)?;
            (port.qos.as_ref() != Some(&qos)).then_some((id, qos))
        });
        let due: Vec<_> = due.collect();
        if due.is_empty() {
            return;
        }

        let (fabric, failures) = (self.site.fabric.clone(), &mut *self.failures);
        let sets = due.iter().flat_map(move |(id, qos)| {
            let sets = fabric.node(id.node).map(|node| qos.sets(node, id.port)).unwrap_or_default();
            sets.into_iter().map(|mad| (*id, mad))
        });
        let build = |_: &Fabric, (id, mad): &(PortId, Mad)| Some((Target::Port(*id), mad.clone()));
        self.handles
            .smps
            .sender()
            .run(self.site, sets, build, |_, (id, _), result| {
                if let Err(failure) = result {
                    failures.on_port(id, "Set of its QoS tables", &failure);
                }
            })
            .await;
        for (id, qos) in due {
            let is_taken = self.is_port_usable(id) && !self.failures.forbidden;
            if let Some(port) = self.site.fabric.port_mut(id) {
                port.qos = is_taken.then_some(qos);
            }
        }
    }
}
