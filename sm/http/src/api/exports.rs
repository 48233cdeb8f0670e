//! The whole fabric, for other programs: its topology, OpenSM's dump files, a capture, and what a burn-in needs.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use mad_wire::Guid;
use serde::{Deserialize, Serialize};
use sm_api::{BurnInPairs, CableCounters, Captured, Dump, DumpFile, Refusal, RefusalKind, Request, Topology};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use utoipa::{IntoParams, ToSchema};

use super::call::json;
use super::input::{Nothing, Params, bad_input, comma_list};
use super::{Api, Reply};
use crate::error::Error;

/// A client that takes nothing of a dump for this long loses it.
const LONGEST_STALL: Duration = Duration::from_secs(30);
const CHUNK: usize = 64 << 10;
/// The header that says whether a file has all that it should.
const COMPLETE: &str = "rsm-complete";

/// All nodes and links of one moment, in one reply.
#[utoipa::path(get, path = "/topology", tag = "exports",
    responses((status = 200, body = Topology, description = "The cabling.")))]
pub async fn topology(api: Api, _: Params<Nothing>) -> Reply {
    api.relay(Request::Topology).await
}

#[derive(Serialize, ToSchema)]
struct DumpContents {
    /// Those that `/dump/{file}` can give.
    files: Vec<DumpFile>,
    /// The tables that could not be read, in words.
    gaps: Vec<String>,
}

async fn take_dump(api: &Api) -> Result<(Dump, OwnedSemaphorePermit), Error> {
    let busy = |_| Refusal::new(RefusalKind::Busy, "other clients are taking dumps. Ask again when they have ended");
    let permit = api.shared.dumps.clone().try_acquire_owned().map_err(busy)?;
    Ok((api.ask(Request::Dump).await?, permit))
}

/// Which of OpenSM's dump files apply to this fabric, and what they would lack.
#[utoipa::path(get, path = "/dump", tag = "exports",
    responses((status = 200, body = DumpContents, description = "The files.")))]
pub async fn dump(api: Api, _: Params<Nothing>) -> Reply {
    let (Dump { files, gaps, .. }, _permit) = take_dump(&api).await?;
    json(DumpContents { files, gaps })
}

/// Hands what is written to a reply's body, at the pace of its reader.
struct Chunks {
    sender: mpsc::Sender<Bytes>,
    runtime: Handle,
}

impl Write for Chunks {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = self.runtime.block_on(self.sender.send_timeout(Bytes::copy_from_slice(bytes), LONGEST_STALL));
        sent.map(|()| bytes.len()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// One of OpenSM's dump files, as text.
#[utoipa::path(get, path = "/dump/{file}", tag = "exports",
    params(("file" = DumpFile, Path, description = "Which file.")),
    responses((status = 200, body = String, content_type = "text/plain", description = "The file.",
        headers(("Rsm-Complete" = bool, description = "False if some table could not be read. `/dump` names it.")))))]
pub async fn dump_file(api: Api, file: Result<Path<DumpFile>, PathRejection>, _: Params<Nothing>) -> Reply {
    let Ok(Path(file)) = file else { return Err(Error::not_found("there is no such file. /api/v1/dump lists them")) };
    let (tables, permit) = take_dump(&api).await?;
    if !tables.files.contains(&file) {
        return Err(
            Refusal::refused(format!("{} does not apply here. /api/v1/dump lists those that do", file.name())).into()
        );
    }
    let is_complete = if tables.gaps.is_empty() { "true" } else { "false" };
    // The tables of a large fabric are gigabytes of text, so it is never held in memory.
    let (sender, chunks) = mpsc::channel(2);
    let mut out = BufWriter::with_capacity(CHUNK, Chunks { sender, runtime: Handle::current() });
    let writer = tokio::task::spawn_blocking(move || {
        let _permit = permit;
        let written = sm_daemon::write_dump_file(&tables, file, &mut out).and_then(|()| out.flush());
        // Dropping the BufWriter itself would flush it, and so wait for a stalled client once more.
        drop(out.into_parts());
        written
    });
    // A file that was cut short ends with an error, so that the client does not take it for whole.
    let body = futures_util::stream::try_unfold((chunks, writer), |(mut chunks, writer)| async move {
        match chunks.recv().await {
            Some(chunk) => Ok(Some((chunk, (chunks, writer)))),
            None => writer.await?.map(|()| None),
        }
    });
    Ok(([(CONTENT_TYPE.as_str(), "text/plain; charset=utf-8"), (COMPLETE, is_complete)], Body::from_stream(body))
        .into_response())
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct CaptureQuery {
    /// As `rsmctl capture --full`: read more, which takes longer.
    #[serde(default)]
    full: bool,
    /// Replace names, GUIDs and serial numbers.
    #[serde(default)]
    anonymize: bool,
}

/// Read all that can be read of the fabric, without keys, for `rsm --simulate`.
///
/// `file` is in hexadecimal: `jq -r .file | xxd -r -p > fabric.gz` saves it.
#[utoipa::path(get, path = "/capture", tag = "exports", params(CaptureQuery),
    responses((status = 200, body = Captured, description = "The file, and what it lacks.")))]
pub async fn capture(api: Api, Params(CaptureQuery { full, anonymize }): Params<CaptureQuery>) -> Reply {
    api.relay(Request::Capture { full, anonymize }).await
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct PairsQuery {
    /// Only among the ports with these port GUIDs, with commas between. Without it, among all adapters.
    ports: Option<String>,
}

/// Pairs of hosts whose routes together cross every cable, in rounds, for a load test.
#[utoipa::path(get, path = "/burn-in/pairs", tag = "exports", params(PairsQuery),
    responses((status = 200, body = BurnInPairs, description = "The pairs, and the cables that they cross.")))]
pub async fn burn_in_pairs(api: Api, Params(query): Params<PairsQuery>) -> Reply {
    let mut ports = None;
    if let Some(list) = &query.ports {
        let guids: Result<Vec<Guid>, _> = comma_list(Some(list)).iter().map(|guid| guid.parse()).collect();
        ports = Some(guids.map_err(|error| bad_input(format!("ports: {error}")))?);
    }
    api.relay(Request::BurnInPairs { ports }).await
}

/// Read the counters at both ends of every cable, for before and after a load test.
#[utoipa::path(get, path = "/burn-in/counters", tag = "exports",
    responses((status = 200, body = CableCounters, description = "The counters.")))]
pub async fn burn_in_counters(api: Api, _: Params<Nothing>) -> Reply {
    api.relay(Request::CableCounters).await
}

#[derive(Serialize, ToSchema)]
struct PerfHosts {
    /// A host list, or `None` if none is configured.
    hosts: Option<String>,
}

/// The hosts that `rsmctl perf` measures unless it is given others.
#[utoipa::path(get, path = "/perf/hosts", tag = "exports",
    responses((status = 200, body = PerfHosts, description = "The list.")))]
pub async fn perf_hosts(api: Api, _: Params<Nothing>) -> Reply {
    json(PerfHosts { hosts: api.ask(Request::PerfHosts).await? })
}
