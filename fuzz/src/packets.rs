//! MADs that come to a running master: unasked, and as the replies of devices that lie.

use mad_wire::smp::{Notice, SmInfo, SmState, trap};
use mad_wire::{Attribute, Class, Guid, Key, Mad, Method, Packet};
use sm_config::Config;
use sm_daemon::Store;

use crate::lab::{Manager, ring, simulate, wait};
use crate::packet_list::{decode, encode};
use crate::{Inputs, Used};

pub fn unasked(input: &[u8]) -> Used {
    let packets = decode(input);
    if packets.is_empty() {
        return None;
    }
    simulate(async {
        let manager = Manager::start(&ring(), Config::default(), Store::default());
        for packet in packets {
            wait(0.1).await;
            manager.receive(packet);
        }
        wait(1.0).await;
        manager.assert_alive().await;
    });
    Some(())
}

pub fn unasked_seeds() -> Inputs {
    let snapshot = simulate(async {
        let manager = Manager::start(&ring(), Config::default(), Store::default());
        wait(1.0).await;
        manager.daemon.snapshot()
    });
    let (host, mut seeds) = crate::sa::stories(&snapshot);
    for trap_number in [trap::LINK_STATE_CHANGED, trap::LINK_INTEGRITY, trap::LOCAL_CHANGE, trap::BAD_P_KEY] {
        let notice = Notice { is_generic: true, trap_number, issuer_lid: host, ..Notice::default() };
        seeds.push(vec![Mad::new(Class::SubnLid, Method::Trap, Notice::ID, 0).with(&notice)]);
    }
    let rival = SmInfo { guid: Guid(1), sm_key: Key(1), act_count: 1, priority: 15, state: SmState::Master };
    seeds.extend((1..=5).map(|control| vec![Mad::set(Class::SubnLid, control, &rival)]));
    seeds.push(vec![Mad::get::<SmInfo>(Class::SubnDirected, 0).with(&rival)]);
    // Another manager's questions about the policy, the tokens, and a piece of either.
    for kind in 1..=3 {
        let mut question = Mad::get::<SmInfo>(Class::SubnDirected, 0).with(&rival);
        question.data_mut()[24..28].copy_from_slice(b"rsmD");
        question.data_mut()[28] = kind;
        seeds.push(vec![question]);
    }
    // A standby's request for the first piece of the state, which starts with the SM_Key.
    let mut piece = Mad::new(Class::Vendor, Method::Get, 0xff10, 0);
    piece.data_mut()[..8].copy_from_slice(&rival.sm_key.0.to_be_bytes());
    seeds.push(vec![piece]);
    seeds.iter().map(|mads| encode(host, mads)).collect()
}

/// A byte that some devices always give in their replies for one attribute.
struct Lie {
    attribute: u8,
    /// Bit 7 chooses the performance agents. The others choose among the devices, by route or by LID.
    liars: u8,
    /// Of the byte in the attribute. 255 stands for the low byte of the status.
    offset: u8,
    value: u8,
}

impl Lie {
    const PERFORMANCE: u8 = 0x80;

    fn tell(&self, Packet { address, mad }: &mut Packet) {
        let route = mad.initial_path().ports().iter().fold(0, |sum, &port| sum * 3 % 7 + usize::from(port));
        let device = if mad.class() == Class::SubnDirected { route } else { address.lid.index() };
        let is_meant = mad.method().is_response()
            && mad.attribute_id() as u8 == self.attribute
            && mad.class().is_smp() == (self.liars & Lie::PERFORMANCE == 0)
            && self.liars >> (device % 7) & 1 != 0;
        if !is_meant {
            return;
        }
        match self.offset {
            u8::MAX => mad.put(40, 8, self.value),
            offset => {
                let data = mad.data_mut();
                data[usize::from(offset) % data.len()] = self.value;
            }
        }
    }
}

pub fn replies(input: &[u8]) -> Used {
    let lie = |&[attribute, liars, offset, value]: &[u8; 4]| Lie { attribute, liars, offset, value };
    let lies: Vec<Lie> = input.as_chunks().0.iter().take(8).map(lie).collect();
    let forgery = move |packet: &mut Packet| {
        for lie in &lies {
            lie.tell(packet);
        }
    };
    let config = crate::config::load("settings", "qos TRUE\nlmc 1").unwrap().config;
    simulate(async {
        let manager = Manager::with_forgery(ring().attach(None, None).unwrap(), config, Store::default(), forgery);
        wait(1.5).await;
        let _ = manager.ask(sm_api::Request::Poll { name: None, since: Default::default() }).await;
        manager.assert_alive().await;
    });
    Some(())
}

pub fn reply_seeds() -> Inputs {
    let of_devices = (0x10..=0x1b).chain([0x90]).map(|attribute| (attribute, 0x0e));
    let of_counters = [0x01, 0x12, 0x1d].map(|attribute| (attribute, 0xff));
    let lies = of_devices.chain(of_counters);
    lies.map(|(attribute, liars)| [3, 16, 33].map(|offset| [attribute, liars, offset, 0xff]).concat()).collect()
}
