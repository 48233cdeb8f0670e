//! The client against a wire that the test works by hand.

use std::sync::Arc;
use std::time::Duration;

use mad_io::{Client, Failure, LocalPort, Priority, Received, Recipient, Revision, Sink, Timing, Transport};
use mad_wire::smp::{NodeInfo, PortInfo, SmInfo};
use mad_wire::{Address, Class, Guid, Mad, Packet, PortNum, Status};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

struct Wire {
    port: LocalPort,
    sent: Mutex<Vec<Packet>>,
    sink: Mutex<Option<Sink>>,
}

impl Transport for Wire {
    fn local_port(&self) -> &LocalPort {
        &self.port
    }

    fn start(&self, sink: Sink) {
        *self.sink.lock() = Some(sink);
    }

    fn send(&self, packet: &Packet, _: Option<Duration>) -> std::io::Result<()> {
        self.sent.lock().push(packet.clone());
        Ok(())
    }

    fn claim_sm(&self) -> std::io::Result<()> {
        Ok(())
    }

    fn close(&self) {}
}

impl Wire {
    fn with_client() -> (Arc<Wire>, Client) {
        let port = LocalPort { device: "test".into(), number: PortNum(1), guid: Guid(1) };
        let wire = Arc::new(Wire { port, sent: Mutex::default(), sink: Mutex::default() });
        (wire.clone(), Client::new(wire, Timing::default()))
    }

    async fn take_after(&self, ms: u64) -> Vec<Packet> {
        sleep(Duration::from_millis(ms)).await;
        std::mem::take(&mut self.sent.lock())
    }

    fn deliver(&self, received: Received) {
        let sink = self.sink.lock().clone().unwrap();
        sink(received);
    }

    fn answer(&self, request: &Packet, status: Status) {
        self.deliver(Received::Packet(Packet { mad: request.mad.response(status), ..request.clone() }));
    }
}

fn directed(mad: Mad) -> Packet {
    Packet { address: Address::DIRECTED, mad }
}

fn get(modifier: u32) -> Packet {
    directed(Mad::get::<NodeInfo>(Class::SubnDirected, modifier))
}

#[tokio::test(start_paused = true)]
async fn the_window_stays_full_and_no_agent_gets_more_than_four() {
    let (wire, client) = Wire::with_client();
    let run = tokio::spawn(async move {
        let mut batch = client.batch(10);
        let mut answered = 0;
        let mut requests = (0..3000).map(|n| (n, u64::from(n / 100), get(n)));
        while let Some((n, reply)) = batch.next_from(&mut requests).await {
            assert_eq!(reply.unwrap().modifier(), n);
            answered += 1;
        }
        answered
    });
    assert_eq!(wire.take_after(1).await.iter().inspect(|request| wire.answer(request, Status::OK)).count(), 10);
    while !run.is_finished() {
        let mut agents: Vec<u32> = Vec::new();
        for request in wire.take_after(1).await {
            agents.push(request.mad.modifier() / 100);
            wire.answer(&request, Status::OK);
        }
        agents.sort_unstable();
        assert!(agents.len() <= 10 && agents.chunk_by(|a, b| a == b).all(|same| same.len() <= 4));
    }
    assert_eq!(run.await.unwrap(), 3000);
}

#[tokio::test(start_paused = true)]
async fn silence_is_retried_under_new_tids_and_then_reported() {
    let (wire, client) = Wire::with_client();
    let start = Instant::now();
    assert_eq!(client.request(get(0)).await, Err(Failure::Silent));
    let mut tids: Vec<u64> = wire.take_after(0).await.iter().map(|packet| packet.mad.tid()).collect();
    tids.dedup();
    assert_eq!((tids.len(), start.elapsed().as_millis() / 100), (4, 8));
    assert_eq!((client.stats().retries, client.stats().timeouts), (3, 1));
}

#[tokio::test(start_paused = true)]
async fn a_slow_reply_counts_once_and_strays_are_dropped() {
    let (wire, client) = Wire::with_client();
    let request = tokio::spawn({
        let client = client.clone();
        async move { client.request(get(0)).await }
    });
    let tries = wire.take_after(300).await;
    let mut other_attribute = directed(Mad::get::<PortInfo>(Class::SubnDirected, 0));
    other_attribute.mad.set_tid(tries[0].mad.tid());
    wire.answer(&other_attribute, Status::OK);
    wire.answer(&tries[1], Status::BUSY);
    wire.answer(&tries[0], Status::OK);
    wire.answer(&tries[1], Status::OK);
    wire.deliver(Received::Packet(get(0)));
    wire.deliver(Received::Malformed);
    assert!(request.await.unwrap().is_ok());
    assert_eq!((client.stats().unexpected, client.stats().malformed), (3, 1));
}

/// Starts `count` requests to one agent.
fn ask_one_agent(client: &Client, count: u32) {
    let mut batch = client.batch(10);
    for n in 0..count {
        batch.push((), 0, get(n));
    }
    tokio::spawn(async move { while batch.next().await.is_some() {} });
}

#[tokio::test(start_paused = true)]
async fn the_wait_behind_earlier_requests_is_no_reason_to_retry() {
    let (wire, client) = Wire::with_client();
    ask_one_agent(&client, 4);
    for request in wire.take_after(1).await {
        assert!(wire.take_after(150).await.is_empty());
        wire.answer(&request, Status::OK);
    }
    assert_eq!(client.stats().sent, 4);
}

#[tokio::test(start_paused = true)]
async fn an_agent_that_dropped_a_request_gets_one_at_a_time() {
    let (wire, client) = Wire::with_client();
    ask_one_agent(&client, 12);
    assert_eq!(wire.take_after(1).await.len(), 4);
    for (retry, follows) in wire.take_after(250).await.iter().zip([0, 0, 0, 1]) {
        wire.answer(retry, Status::OK);
        assert_eq!(wire.sent.lock().len(), follows);
    }
    wire.answer(&wire.take_after(1).await[0], Status::OK);
    assert_eq!(wire.take_after(1).await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn no_set_leaves_without_a_lease_not_even_a_retry() {
    let (wire, client) = Wire::with_client();
    let set = directed(Mad::set(Class::SubnDirected, 0, &PortInfo::default()));
    assert_eq!(client.request(set.clone()).await, Err(Failure::Forbidden));
    assert!(wire.take_after(0).await.is_empty());

    client.allow_sets_until(Some(Instant::now() + Duration::from_millis(100)));
    assert_eq!(client.request(set).await, Err(Failure::Forbidden));
    assert_eq!(wire.take_after(0).await.len(), 1);

    let handover = directed(Mad::set(Class::SubnDirected, 1, &SmInfo::default()));
    assert_eq!(client.request(handover).await, Err(Failure::Silent));
}

#[tokio::test(start_paused = true)]
async fn a_request_of_a_class_that_is_not_known_to_be_harmless_needs_the_lease() {
    let (_wire, client) = Wire::with_client();
    for class in [Class::Perf, Class::Mellanox, Class::Unknown(0x21)] {
        let set = Packet { address: Address::gsi(mad_wire::Lid(1)), mad: Mad::set(class, 0, &NodeInfo::default()) };
        assert_eq!(client.request(set).await, Err(Failure::Forbidden));
    }
}

#[tokio::test(start_paused = true)]
async fn an_agent_gets_four_from_all_batches_together() {
    let (wire, client) = Wire::with_client();
    ask_one_agent(&client, 3);
    ask_one_agent(&client, 3);
    assert_eq!(wire.take_after(1).await.len(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_repair_leaves_at_once_although_silent_nodes_fill_the_window_and_its_agents_queue() {
    let (wire, client) = Wire::with_client();
    client.set_smp_window(16);
    ask_one_agent(&client, 8);
    let mut probes = client.batch(128);
    for node in 1..500 {
        probes.push((), node, get(0));
    }
    tokio::spawn(async move { while probes.next().await.is_some() {} });
    wire.take_after(500).await;

    let mut repairs = client.batch(1);
    repairs.push_at(Priority::Repair, (), Recipient::Node(0), get(77));
    tokio::spawn(async move { repairs.next().await });
    assert_eq!(wire.take_after(1).await.iter().map(|packet| packet.mad.modifier()).collect::<Vec<_>>(), [77]);
}

#[tokio::test(start_paused = true)]
async fn silent_neighbours_of_a_switch_soon_let_the_next_be_asked() {
    let (wire, client) = Wire::with_client();
    let mut probes = client.batch(64);
    for port in 0..12 {
        probes.push_at(Priority::Normal, (), Recipient::NeighbourOf(1), get(port));
    }
    tokio::spawn(async move { while probes.next().await.is_some() {} });
    assert_eq!([wire.take_after(1).await.len(), wire.take_after(60).await.len()], [4, 8]);
}

#[tokio::test(start_paused = true)]
async fn a_request_can_be_sent_another_way_or_given_up() {
    let (wire, client) = Wire::with_client();
    let mut batch = client.batch(10);
    for number in 0..6 {
        batch.push(number, 0, get(number));
    }
    batch.revise(|&mut number, packet, _| match number {
        0 => {
            *packet = get(100);
            Revision::Resend
        }
        _ => Revision::GiveUp,
    });
    let sent = wire.take_after(0).await;
    assert_eq!(sent.iter().map(|packet| packet.mad.modifier()).collect::<Vec<_>>(), [0, 1, 2, 3, 100]);
    wire.answer(&sent[4], Status::OK);
    let mut answered = Vec::new();
    while let Some((number, result)) = batch.next().await {
        answered.extend(result.map(|_| number));
    }
    assert_eq!(answered, [0]);
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_is_left_waiting_does_not_keep_another_from_its_agent() {
    let (_wire, client) = Wire::with_client();
    let mut left = client.batch(10);
    for number in 0..4 {
        left.push((), 7, get(number));
    }
    assert!(timeout(Duration::from_millis(1), left.next()).await.is_err());

    let mut other = client.batch(1);
    other.push((), 7, get(4));
    assert_eq!(timeout(Duration::from_secs(5), other.next()).await, Ok(Some(((), Err(Failure::Silent)))));
}
