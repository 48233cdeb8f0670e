//! A driver for the reconciler that can hold back any SMP, any reply and any plan.

use std::sync::Arc;
use std::time::{Duration, Instant};

use mad_wire::{Attribute, Guid, Mad, Method, PKey, PortNum};
use sm_config::{Config, Member, Membership, Partition};
use sm_core::Snapshot;
use sm_core::discovery::Depth;
use sm_core::fabric::PortId;
use sm_core::plan::{PlanInput, plan};
use sm_core::smp::{Failure, Outcome, Priority, Request, Target};
use sm_core::sweep::{Action, Cause, Command, Event, PlanKind, Reconciler, Saved, Tag, Ticket, Trap};

use crate::fake::{Fake, host};

/// The key of a full member of the partition that [`with_blue`] adds.
pub const BLUE: PKey = PKey(0x8012);

/// The default configuration with one more partition.
pub fn with_blue(members: &[PortId]) -> Config {
    let mut config = Config::default();
    let members = members.iter().map(|id| (Member::Port(id.node), Membership::Full)).collect();
    let default = config.policy.partitions[0].clone();
    let blue = Partition { name: "blue".into(), pkey: PKey(0x12), members, groups: Vec::new(), ..default };
    config.policy.partitions.push(blue);
    config
}

/// An SMP that the reconciler has sent.
#[derive(Clone, Debug)]
pub struct Smp {
    tag: Tag,
    /// The switch port whose cable its route ends with, if it is for a host or is a probe.
    last_hop: Option<PortId>,
    pub target: Target,
    pub mad: Mad,
    pub priority: Priority,
    /// The snapshot that had been published when it left.
    pub published: Option<Arc<Snapshot>>,
}

impl Smp {
    pub fn is_get<A: Attribute>(&self) -> bool {
        self.mad.method() == Method::Get && self.mad.attribute_id() == A::ID
    }

    pub fn is_set<A: Attribute>(&self) -> bool {
        self.mad.method() == Method::Set && self.mad.attribute_id() == A::ID
    }
}

/// Where an SMP is held up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leg {
    /// The device has not seen it.
    Request,
    /// The device has acted on it.
    Reply,
}

/// Which SMPs to hold back, and where.
struct Hold {
    leg: Leg,
    applies_to: Box<dyn Fn(&Smp) -> bool>,
}

/// One test's reconciler, fabric and clock. A test changes the fabric, holds something back, and calls [`Story::run`].
pub struct Story {
    pub fake: Fake,
    pub reconciler: Reconciler,
    now: Instant,
    hold: Option<Hold>,
    /// Each with its outcome, if the device has seen it.
    pub held: Vec<(Smp, Option<Outcome>)>,
    /// Plans of these kinds are made only by [`Story::finish_plan`].
    pub slow_plans: Vec<PlanKind>,
    /// The node whose agent answers nothing.
    pub silent: Option<Guid>,
    plans: Vec<(PlanKind, Box<PlanInput>)>,
    pub sent: Vec<Smp>,
    pub published: Option<Arc<Snapshot>>,
    /// The kinds of the events that were logged.
    pub logged: Vec<&'static str>,
    pub commands_done: usize,
    /// How often a step of improvement was asked for. None is ever found.
    pub improvements_asked: usize,
    is_elected: bool,
}

impl Story {
    /// A reconciler that has done nothing yet.
    pub fn new(fake: Fake, config: Config) -> Story {
        let now = Instant::now();
        Story {
            reconciler: Reconciler::new(Arc::new(config), fake.node_info(host(0)), Cause::Start, now),
            fake,
            now,
            hold: None,
            held: Vec::new(),
            slow_plans: Vec::new(),
            silent: None,
            plans: Vec::new(),
            sent: Vec::new(),
            published: None,
            logged: Vec::new(),
            commands_done: 0,
            improvements_asked: 0,
            is_elected: false,
        }
    }

    /// A master with a routed fabric, and nothing on record.
    pub fn up(config: Config) -> Story {
        let mut story = Story::new(Fake::new(), config);
        story.run(100);
        story.elect();
        story.run(100);
        story.assert_at_rest();
        story.sent.clear();
        story.logged.clear();
        story
    }

    pub fn elect(&mut self) {
        self.is_elected = true;
        self.handle(Event::Managers(Vec::new()));
        self.handle(Event::Elected(Saved::default()));
    }

    fn handle(&mut self, event: Event) {
        self.reconciler.handle(event, self.now);
    }

    pub fn command(&mut self, command: Command) {
        self.handle(Event::Command(Ticket(self.sent.len() as u64), command));
    }

    /// Has the switch that this port belongs to send trap 128.
    pub fn trap(&mut self, id: PortId) {
        if self.fake.switches.contains_key(&id.node) {
            let lid = self.fake.lid(PortId::new(id.node, PortNum::MANAGEMENT));
            self.handle(Event::Trap(Trap::Changed(lid, Depth::Ports)));
        }
    }

    /// Cuts a cable, with traps, and gives its far end.
    pub fn cut(&mut self, id: PortId) -> PortId {
        let far = self.fake.cut(id);
        self.trap(id);
        self.trap(far);
        far
    }

    pub fn plug_in(&mut self, host: PortId, place: PortId) {
        self.fake.add_host(host, place);
        self.trap(place);
    }

    pub fn hold(&mut self, leg: Leg, applies_to: impl Fn(&Smp) -> bool + 'static) {
        self.hold = Some(Hold { leg, applies_to: Box::new(applies_to) });
    }

    /// Lets further SMPs through. Those that are held stay so.
    pub fn stop_holding(&mut self) {
        self.hold = None;
    }

    /// Lets all that is held arrive, and holds nothing more.
    pub fn release(&mut self) {
        self.stop_holding();
        for (smp, outcome) in std::mem::take(&mut self.held) {
            let outcome = outcome.unwrap_or_else(|| self.deliver(&smp));
            self.handle(Event::Outcome(smp.tag, outcome));
        }
    }

    pub fn is_planning(&self, ticket: PlanKind) -> bool {
        self.plans.iter().any(|(kind, _)| *kind == ticket)
    }

    /// Makes the plan that was asked for, from the input of that time.
    #[track_caller]
    pub fn finish_plan(&mut self, ticket: PlanKind) {
        let at = self.plans.iter().position(|(kind, _)| *kind == ticket).expect("no such plan was asked for");
        let (_, input) = self.plans.remove(at);
        self.handle(Event::Planned(ticket, Arc::new(plan(*input))));
    }

    fn deliver(&mut self, smp: &Smp) -> Outcome {
        let entry = match smp.last_hop {
            Some(hop) => self.fake.ports[&hop].peer.ok_or(Failure::Silent)?,
            None => smp.target.port(),
        };
        if self.silent == Some(entry.node) {
            return Err(Failure::Silent);
        }
        let reply = self.fake.answer(entry, &smp.mad);
        if reply.status() == mad_wire::Status::OK { Ok(reply) } else { Err(Failure::Refused(reply)) }
    }

    fn take_actions(&mut self) {
        while let Some(action) = self.reconciler.poll_action() {
            match action {
                Action::AskManagers if self.is_elected => self.handle(Event::Managers(Vec::new())),
                Action::Plan(ticket, input) => self.plans.push((ticket, input)),
                Action::Publish(snapshot) => self.published = Some(snapshot),
                Action::Log(event) => self.logged.push(event.kind()),
                Action::Done(_) => self.commands_done += 1,
                Action::Improve(_) => {
                    self.improvements_asked += 1;
                    self.handle(Event::Improved(None));
                }
                Action::EndTerm(end) => panic!("the term ended: {end:?}"),
                _ => {}
            }
        }
    }

    /// Takes the actions, and then every SMP of the priorities that there is room for.
    pub fn poll(&mut self, has_room: impl Fn(Priority) -> bool) -> Vec<Smp> {
        self.take_actions();
        let mut smps = Vec::new();
        while let Some(Request { tag, target, mad, priority, .. }) = self.reconciler.poll_mad(&has_room) {
            // A directed route leads to whatever is on the cable now, whichever host it was meant for.
            let last_hop = match target {
                Target::Beyond(id) => Some(id),
                Target::Port(id) if id == host(0) || self.fake.switches.contains_key(&id.node) => None,
                Target::Port(id) => self.reconciler.view().fabric.peer(id),
            };
            smps.push(Smp { tag, last_hop, target, mad, priority, published: self.published.clone() });
        }
        self.sent.extend(smps.iter().cloned());
        smps
    }

    /// Takes SMPs to their devices and their replies back, unless they are to be held.
    pub fn carry(&mut self, smps: Vec<Smp>) {
        for smp in smps {
            match self.hold.as_ref().filter(|hold| (hold.applies_to)(&smp)).map(|hold| hold.leg) {
                Some(Leg::Request) => self.held.push((smp, None)),
                Some(Leg::Reply) => {
                    let outcome = self.deliver(&smp);
                    self.held.push((smp, Some(outcome)));
                }
                None => {
                    let outcome = self.deliver(&smp);
                    self.handle(Event::Outcome(smp.tag, outcome));
                }
            }
        }
    }

    /// Lets so many milliseconds pass. SMPs and plans that are not held back take no time.
    pub fn run(&mut self, milliseconds: u64) {
        self.run_with_room(milliseconds, |_| true);
    }

    /// The same for a sender that has room for some priorities only.
    pub fn run_with_room(&mut self, milliseconds: u64, has_room: impl Fn(Priority) -> bool) {
        let end = self.now + Duration::from_millis(milliseconds);
        for _ in 0..10_000 {
            let smps = self.poll(&has_room);
            let quick = self.plans.iter().map(|(ticket, _)| *ticket).find(|ticket| !self.slow_plans.contains(ticket));
            if !smps.is_empty() {
                self.carry(smps);
            } else if let Some(ticket) = quick {
                self.finish_plan(ticket);
            } else if let Some(due) = self.reconciler.next_timeout().filter(|&due| due <= end) {
                self.now = self.now.max(due);
                self.handle(Event::Timeout);
            } else {
                self.now = end;
                return;
            }
        }
        panic!("the reconciler never comes to rest");
    }

    /// All hosts reach each other, nothing is left to do, and the manager knows the tables as they are.
    #[track_caller]
    pub fn assert_at_rest(&self) {
        assert!(self.fake.is_routed() && self.reconciler.is_idle());
        let snapshot = self.published.as_ref().unwrap();
        assert_eq!(sm_core::problems::find(snapshot, None), []);
        for (guid, switch) in &self.fake.switches {
            let planned = snapshot.plan.as_ref().unwrap().table(*guid).unwrap();
            assert_eq!(switch.lft.ports[..], planned.to_vec(), "the table of {guid}");
        }
    }
}
