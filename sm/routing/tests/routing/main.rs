//! Routing as the daemon uses it, judged by a checker of its own.

mod adoption;
mod checker;
mod engines;
mod fabrics;
mod files;
mod healing;
mod properties;
mod quality;

use fabrics::Fabric;
use sm_routing::{Engine, Options, Routing, repair, route};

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
