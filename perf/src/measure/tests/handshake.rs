//! What a server does with requests that are too large, damaged or out of turn.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpStream};
use std::time::Duration;

use mad_wire::Mtu;
use serde_json::{Value, json};

use super::offers;
use crate::error::Result;
use crate::fixture::Tree;
use crate::measure::route::choose;
use crate::measure::serve::{Server, listen};
use crate::measure::spec::Side;
use crate::measure::{Allowance, Carrier, Length, Message, Peer, Request, Selection, Spec, Test};

const ALLOWANCE: Allowance = Allowance { memory: 64 << 20, time: Duration::from_secs(60) };

/// What a server with no such adapter answers to these bytes.
fn answer(bytes: &[u8]) -> String {
    let listener = listen(Some(Ipv4Addr::LOCALHOST.into()), 0).unwrap();
    let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    client.write_all(bytes).and_then(|()| client.shutdown(Shutdown::Write)).unwrap();
    let server = Server::new(Selection { device: Some("absent".into()), ..Selection::default() }, ALLOWANCE, false);
    assert!(server.attend(listener.accept().unwrap().0).is_err());
    let mut reply = String::new();
    client.read_to_string(&mut reply).unwrap();
    reply
}

fn request(spec: Spec) -> Value {
    let offers = offers(&Tree::new().roce("mlx5_0", "eth2", 1).infiniband("mlx5_1"));
    json!(Message::Request { spec, offers })
}

#[test]
fn a_client_is_told_why_it_is_refused() {
    let ask = |spec| answer(format!("rsm-perf protocol 1\n{}\n", request(spec)).as_bytes());
    let plain = Spec::new(Test::WriteBw);
    assert!(
        ask(Spec { sizes: vec![1 << 20], queues: 32, ..plain.clone() })
            .contains("needs 66 MiB and the server allows 64 MiB")
    );
    assert!(ask(Spec { sizes: vec![2], queues: 1024, depth: 15_000, ..plain.clone() }).contains("--max-memory"));
    assert!(ask(Spec { sizes: vec![2, 4], length: Length::Seconds(30), ..plain }).contains("less than 60 s"));
    assert!(answer(b"rsm-perf protocol 1\n\"ready\"\n").contains("out of turn"));
    assert!(answer(b"rsm-perf protocol 7\n").contains("version 7"));
}

#[test]
fn a_damaged_handshake_always_gets_an_error_back() {
    let mut random = fastrand::Rng::with_seed(18515);
    let good = format!("rsm-perf protocol 1\n{}\n", request(Spec::new(Test::SendBw))).into_bytes();
    for _ in 0..150 {
        let mut bytes = good.clone();
        for _ in 0..random.usize(1..4) {
            let place = random.usize(..bytes.len());
            match random.u8(..3) {
                0 => bytes[place] = random.u8(..),
                1 => bytes.insert(place, b'9'),
                _ => bytes.truncate(place + 1),
            }
        }
        assert!(answer(&bytes).contains(r#"{"failed":"#), "{}", String::from_utf8_lossy(&bytes));
    }
}

fn mutate(value: &mut Value, random: &mut fastrand::Rng) {
    let extremes = [0u64, 1, 7, 255, 1024, 15_000, 65_535, 1 << 24, 1 << 30, u32::MAX.into()];
    match value {
        Value::Object(fields) => {
            for field in fields.values_mut() {
                mutate(field, random);
            }
        }
        Value::Array(items) if random.u8(..20) == 0 => items.clear(),
        Value::Array(items) => {
            for item in items {
                mutate(item, random);
            }
        }
        Value::Number(_) if random.u8(..20) == 0 => *value = json!(random.choice(extremes)),
        Value::Bool(flag) if random.u8(..4) == 0 => *flag = !*flag,
        _ => {}
    }
}

impl Carrier for Option<Message> {
    fn send(&mut self, _: Message) {}

    fn receive(&mut self, _: Duration) -> Result<Option<Message>> {
        Ok(self.take())
    }
}

#[test]
fn whatever_numbers_a_client_sends_an_admitted_run_fits_the_allowance() {
    let mut random = fastrand::Rng::with_seed(1);
    let ours = offers(&Tree::new().roce("mlx5_0", "eth2", 2).infiniband("mlx5_1"));
    let requests = [Test::WriteBw, Test::SendBw, Test::AtomicBw, Test::WriteLat].map(|test| request(Spec::new(test)));
    let mut admitted = 0;
    for mut value in requests.into_iter().cycle().take(2000) {
        mutate(&mut value, &mut random);
        let Ok(Message::Request { spec, offers }) = serde_json::from_value(value) else { continue };
        let mut carrier = Some(Message::Request { spec, offers: offers.clone() });
        let Ok(Request { spec, .. }) = Request::receive(&mut Peer::new(&mut carrier, "client"), ALLOWANCE) else {
            continue;
        };
        admitted += 1;
        assert!((1..=ALLOWANCE.memory).contains(&(spec.shape(Side::Server).bytes as u64)), "{spec:?}");
        assert!(choose(&spec, &offers, &ours).ok().is_none_or(|route| Mtu::from_bytes(route.mtu.into()).is_some()));
    }
    assert!(admitted > 200, "{admitted}");
}
