//! SMPs on their way through switches. VL15 has no flow control, so a switch whose buffer is full drops them.

use mad_wire::Guid;

use crate::device::NodeId;
use crate::packet::Journey;
use crate::world::transit::Buffer;
use crate::world::{Event, World};
use crate::{Counter, Sim, TransitLimit};

impl World {
    /// Takes the SMP to the next switch that has a limit, or else to its destination.
    pub fn travel(&mut self, mut journey: Journey) {
        while let Some(port) = journey.ahead.pop_front() {
            let switch = self.fabric[port].node;
            let now = self.now;
            let Some(&limit) = self.transit.limits.get(&switch) else { continue };
            let buffer = self.transit.buffers.entry(switch).or_insert(Buffer { held: 0, empty_at: now });
            if buffer.held >= limit.room {
                self.fabric[port].counters.add(Counter::Vl15Dropped, 1, now, true);
                self.stats.dropped_in_transit += 1;
                return;
            }
            let wait = buffer.empty_at.duration_since(now).saturating_add(limit.each);
            buffer.held += 1;
            buffer.empty_at = now.checked_add(wait).unwrap_or(now);
            return self.schedule(wait, Event::PassOn(switch, Box::new(journey)));
        }
        self.arrive(journey.arrival);
    }

    /// `switch` has got round to an SMP in its buffer.
    pub fn pass_on(&mut self, switch: NodeId, journey: Journey) {
        if let Some(buffer) = self.transit.buffers.get_mut(&switch) {
            buffer.held -= 1;
        }
        if self.fabric[switch].powered {
            self.travel(journey);
        }
    }
}

impl Sim {
    /// Limits the SMPs that pass through `switch`, or through each switch; a `limit` of `None` lifts that. An SMP that
    /// finds the buffer full is counted in VL15Dropped of the port that it came in by, and in
    /// [`Stats::dropped_in_transit`](crate::Stats). A manager that keeps at most `room` in flight loses none, unless
    /// traps take up the room.
    pub fn set_transit_limit(&self, switch: Option<Guid>, limit: Option<TransitLimit>) {
        let switches = switch.map_or_else(|| self.switches(), |switch| vec![switch]);
        let World { fabric, transit, .. } = &mut *self.lock();
        for switch in switches {
            let id = fabric.node_id(switch);
            match limit {
                Some(limit) => transit.limits.insert(id, limit),
                None => transit.limits.remove(&id),
            };
        }
    }
}
