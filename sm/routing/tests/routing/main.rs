//! Routing as the daemon uses it, judged by a checker of its own.

mod adoption;
mod checker;
mod engines;
mod fabrics;
mod files;
mod healing;
mod history;
mod multicast;
mod properties;
mod quality;
mod tuning;

use fabrics::Fabric;
use sm_routing::{Engine, Options, Routing, adopt, repair, route};

fn only(engine: Engine) -> Options {
    Options { engines: vec![engine], no_fallback: true, ..Options::default() }
}

fn routed(fabric: &Fabric) -> Routing {
    route(fabric.topology(), &Options::default()).unwrap()
}

/// The repair after `change`, which is checked.
fn after(before: &Routing, fabric: &mut Fabric, change: impl FnOnce(&mut Fabric)) -> Routing {
    change(fabric);
    let routing = repair(before, fabric.topology(), &Options::default()).unwrap();
    checker::assert_sound(&routing);
    routing
}

/// What a new manager makes of the tables, which is checked.
fn restarted(routing: &Routing, fabric: &Fabric) -> Routing {
    let topology = fabric.topology();
    let adopted = adopt(topology.clone(), checker::held(routing, &topology), &Options::default()).unwrap();
    checker::assert_sound(&adopted);
    adopted
}
