mod handshake;
mod route;
mod runs;

use mad_wire::Mtu;

use super::offer::Offer;
use crate::fixture::Tree;
use crate::inventory;
use crate::verbs::Abilities;

fn offers(tree: &Tree) -> Vec<Offer> {
    let abilities =
        Abilities { mtu: Mtu::B4096, grh_required: false, reads: 16, atomics: true, largest_message: 1 << 30 };
    let offer = |port| Offer { port, abilities, gid_given: false, ipoib: Vec::new(), dialled: None };
    inventory::ports(tree.root()).unwrap().into_iter().map(offer).collect()
}
