//! Managers that are broken on purpose, to show that the checks can fail.

use std::collections::LinkedList;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use mad_io::{LocalPort, Received, Sink, Transport};
use mad_wire::{Method, Packet, Status};
use parking_lot::Mutex;

#[derive(Clone, Copy)]
pub enum Defect {
    /// It takes its Sets of this attribute for done, and never sends them.
    LiesAbout(u16),
    /// It keeps a few bytes for each packet.
    Leaks,
    /// It starts with an empty disk and its first files each time.
    Forgets,
}

pub struct Broken {
    wire: Arc<dyn Transport>,
    defect: Defect,
    sink: Mutex<Option<Sink>>,
    leaked: Mutex<LinkedList<[u8; 64]>>,
}

impl Broken {
    pub fn wrap(wire: Arc<dyn Transport>, defect: Option<Defect>) -> Arc<dyn Transport> {
        let Some(defect) = defect else { return wire };
        Arc::new(Broken { wire, defect, sink: Mutex::default(), leaked: Mutex::default() })
    }
}

impl Transport for Broken {
    fn local_port(&self) -> &LocalPort {
        self.wire.local_port()
    }

    fn start(&self, sink: Sink) {
        *self.sink.lock() = Some(sink.clone());
        self.wire.start(sink);
    }

    fn send(&self, packet: &Packet, reply_within: Option<Duration>) -> io::Result<()> {
        match self.defect {
            Defect::LiesAbout(attribute)
                if (packet.mad.method(), packet.mad.attribute_id()) == (Method::Set, attribute) =>
            {
                let sink = self.sink.lock().clone().unwrap();
                let reply = Packet { mad: packet.mad.response(Status::OK), ..*packet };
                tokio::spawn(async move { sink(Received::Packet(reply)) });
                return Ok(());
            }
            Defect::Leaks => self.leaked.lock().push_back([0; 64]),
            _ => {}
        }
        self.wire.send(packet, reply_within)
    }

    fn claim_sm(&self) -> io::Result<()> {
        self.wire.claim_sm()
    }

    fn close(&self) {
        self.wire.close();
    }
}
