//! Reading a [`Document`] from another manager, in Gets of SMInfo.
//!
//! A manager has to know the latest policy before its first Set. Only directed routes work then, and SMInfo is the one
//! attribute that every adapter passes on to its manager.
//!
//! The reader first asks about the policy or the tokens, and the answer has a [`Descriptor`] of each document. It then
//! asks for the pieces of a document by its digest. Each request carries the SM_Key. Release 0.1.0 is never asked.

use std::time::Duration;

use mad_io::Failure;
use mad_wire::smp::SmInfo;
use mad_wire::{Class, Key, Layout, Mad, Status, attribute};
use sm_core::fabric::{FabricView, PortId};
use tokio::time::timeout;

use super::{Handles, peers};
use crate::blocking::blocking;
use crate::document::Document;

/// It marks a request, and the answer to any question but that for a piece.
pub(super) const MAGIC: u32 = u32::from_be_bytes(*b"rsmD");
const PIECE: usize = 64;
const PIECES_IN_FLIGHT: usize = 4;
const LONGEST_TRANSFER: Duration = Duration::from_secs(60);

attribute! {
    /// A [`Question`] on the wire. It has the SM_Key where SMInfo has it, and its magic where a `Hello` has its own.
    struct Request {
         64 + 64 => sm_key: Key,
        192 + 32 => magic: u32,
        224 +  8 => kind: u8,
        /// The stamp or the digest that the question names.
        256 + 64 => argument: u64,
        320 + 32 => piece: u32,
    }
}

attribute! {
    /// What a reader has to know of a document before it can ask for the pieces.
    pub(super) struct Descriptor {
         0 + 64 => digest: u64,
        64 + 32 => len: u32,
    }
}

attribute! {
    pub(super) struct Piece {
        0 + 512 => bytes: [u8; PIECE],
    }
}

/// What one manager asks another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Question {
    /// Asks for the changes to the policy. `since` is the stamp of the history that the sender has.
    Policy { since: u64 },
    /// Asks for the tokens and the HTTP endpoint. `digest` is that of the sender's own tokens.
    Tokens { digest: u64 },
    /// Asks for one piece of the document that has this digest.
    Piece { digest: u64, number: u32 },
}

impl Question {
    const POLICY: u8 = 1;
    const TOKENS: u8 = 2;
    const PIECE: u8 = 3;

    fn to_mad(self, sm_key: Key) -> Mad {
        let (kind, argument, piece) = match self {
            Question::Policy { since } => (Question::POLICY, since, 0),
            Question::Tokens { digest } => (Question::TOKENS, digest, 0),
            Question::Piece { digest, number } => (Question::PIECE, digest, number),
        };
        Mad::get::<SmInfo>(Class::SubnDirected, 0).with(&Request { sm_key, magic: MAGIC, kind, argument, piece })
    }

    /// Reads a request. It gives `None` if the sender lacks this manager's `sm_key`, or if the question is unknown.
    pub fn read(mad: &Mad, sm_key: Key) -> Option<Question> {
        let request: Request = mad.attribute();
        if sm_key != Key(0) && request.sm_key != sm_key {
            return None;
        }
        match request.kind {
            Question::POLICY => Some(Question::Policy { since: request.argument }),
            Question::TOKENS => Some(Question::Tokens { digest: request.argument }),
            Question::PIECE => Some(Question::Piece { digest: request.argument, number: request.piece }),
            _ => None,
        }
    }
}

impl Descriptor {
    pub fn of(document: &Document) -> Descriptor {
        Descriptor { digest: document.digest, len: document.bytes.len() as u32 }
    }
}

impl Piece {
    /// The last piece is padded with zeros, and there is none after it.
    pub fn of(document: &Document, number: u32) -> Option<Piece> {
        let bytes = document.bytes.chunks(PIECE).nth(number as usize)?;
        let mut piece = Piece::default();
        piece.bytes[..bytes.len()].copy_from_slice(bytes);
        Some(piece)
    }
}

pub(super) fn is_request(mad: &Mad) -> bool {
    mad.attribute::<Request>().magic == MAGIC
}

/// The reply that carries `answer`, and none of the request's data.
pub(super) fn reply(request: &Mad, answer: &impl Layout) -> Mad {
    let mut reply = request.response(Status::OK);
    reply.data_mut().fill(0);
    answer.encode(reply.data_mut());
    reply
}

pub(super) fn refusal(request: &Mad) -> Mad {
    let mut reply = request.response(Status::INVALID_FIELD);
    reply.data_mut().fill(0);
    reply
}

/// How much a [`Reader`] accepts, and how long it keeps trying.
pub(super) struct Limits {
    /// The most bytes that a document may have.
    pub longest_document: u64,
    /// How often the first question is sent, each time by another route and with the next M_Key.
    pub tries: usize,
    /// How many pieces in a row are asked for again, after the retries of their own requests.
    pub lost_pieces: usize,
}

/// Reads documents from one manager, by the route and with the M_Key that it has answered to.
pub(super) struct Reader<'a> {
    handles: &'a Handles,
    view: FabricView,
    port: PortId,
    m_key: Key,
    limits: Limits,
}

impl<'a> Reader<'a> {
    /// Asks the first question, and gives the answer too. The manager at `port` must be trusted, since it is shown the
    /// SM_Key.
    pub async fn open<Answer: Layout>(
        handles: &'a Handles,
        mut view: FabricView,
        port: PortId,
        question: Question,
        limits: Limits,
    ) -> Result<(Reader<'a>, Answer), String> {
        let mad = question.to_mad(handles.config().keys.sm_key);
        let mut last_failure = Failure::Silent;
        for m_key in peers::keys_to_try(handles, &view).into_iter().cycle().take(limits.tries) {
            match peers::request(handles, &view, port, m_key, mad.clone(), None).await {
                Ok(reply) if reply.attribute::<Request>().magic == MAGIC => {
                    return Ok((Reader { handles, view, port, m_key, limits }, reply.attribute()));
                }
                // A manager that does not know the question takes it for a plain Get, and answers with its SMInfo.
                Ok(_) => return Err("it does not understand the request".into()),
                Err(failure) => last_failure = failure,
            }
            view.detour([port]);
        }
        Err(describe(last_failure))
    }

    /// Reads a whole document, and checks it against its digest.
    pub async fn read(&self, descriptor: Descriptor) -> Result<Document, String> {
        if u64::from(descriptor.len) > self.limits.longest_document {
            return Err(format!("what it offers is larger than {} MiB", self.limits.longest_document >> 20));
        }
        let outcome = timeout(LONGEST_TRANSFER, self.read_pieces(descriptor)).await;
        let bytes = outcome.map_err(|_| "it takes too long")?.map_err(describe)?;
        let document = blocking(move || Document::new(bytes)).await;
        if document.digest != descriptor.digest {
            return Err("what it sent is damaged".into());
        }
        Ok(document)
    }

    async fn read_pieces(&self, descriptor: Descriptor) -> Result<Vec<u8>, Failure> {
        let sm_key = self.handles.config().keys.sm_key;
        let node = self.port.node.0;
        let packet = |number: usize| {
            let question = Question::Piece { digest: descriptor.digest, number: number as u32 };
            peers::packet(&self.view, self.port, self.m_key, question.to_mad(sm_key))
        };
        let len = descriptor.len as usize;
        let mut requests = (0..len.div_ceil(PIECE)).filter_map(|number| Some((number, node, packet(number)?)));
        let mut batch = self.handles.client.batch(PIECES_IN_FLIGHT);
        // The list grows as pieces arrive, so that a false length costs no memory.
        let mut pieces = Vec::new();
        let mut lost_in_a_row = 0;
        while let Some((number, reply)) = batch.next_from(&mut requests).await {
            match reply {
                Ok(reply) => {
                    lost_in_a_row = 0;
                    pieces.resize(pieces.len().max(number + 1), [0; PIECE]);
                    pieces[number] = reply.attribute::<Piece>().bytes;
                }
                Err(Failure::Silent) if lost_in_a_row < self.limits.lost_pieces => {
                    lost_in_a_row += 1;
                    batch.push(number, node, packet(number).ok_or(Failure::Silent)?);
                }
                Err(failure) => return Err(failure),
            }
        }
        let mut bytes = pieces.into_flattened();
        bytes.truncate(len);
        Ok(bytes)
    }
}

fn describe(failure: Failure) -> String {
    match failure {
        Failure::Silent => "it does not answer".into(),
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use sm_core::election::Claim;

    use super::*;

    const QUESTIONS: [Question; 3] = [
        Question::Policy { since: u64::MAX },
        Question::Tokens { digest: 1 },
        Question::Piece { digest: 2, number: u32::MAX },
    ];

    #[test]
    fn a_question_is_heard_only_with_the_sm_key_if_there_is_one() {
        for question in QUESTIONS {
            assert_eq!(Question::read(&question.to_mad(Key(7)), Key(7)), Some(question));
            assert_eq!(Question::read(&question.to_mad(Key(7)), Key(0)), Some(question));
            assert_eq!(Question::read(&question.to_mad(Key(8)), Key(7)), None);
            assert_eq!(Question::read(&question.to_mad(Key(0)), Key(7)), None);
        }
    }

    #[test]
    fn a_question_is_not_taken_for_a_hello() {
        for question in QUESTIONS {
            let mad = question.to_mad(Key(7));
            assert!(is_request(&mad) && Claim::read(&mad).hello.is_none());
        }
    }

    #[test]
    fn the_pieces_cover_a_document_and_no_more() {
        for len in [0, 1, PIECE, PIECE + 1] {
            let document = Document::new(vec![b'x'; len]);
            let pieces = (0..).map_while(|number| Piece::of(&document, number));
            let mut padded = document.bytes.to_vec();
            padded.resize(len.next_multiple_of(PIECE), 0);
            assert_eq!(pieces.flat_map(|piece| piece.bytes).collect::<Vec<_>>(), padded);
            assert_eq!(Piece::of(&document, u32::MAX), None);
        }
    }
}
