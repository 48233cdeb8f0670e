//! What a client sends: the query of a GET, or the JSON body of a POST. Whatever is not understood is refused.

use std::str::FromStr;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Query, Request};
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use rsm_text::{hostlist, printable};
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};
use sm_api::{Moment, Refusal};
use utoipa::ToSchema;

use crate::error::Error;

/// A parser's message quotes the input, which may be of any length.
const LONGEST_MESSAGE: usize = 600;

pub fn bad_input(message: impl AsRef<str>) -> Error {
    let message = message.as_ref();
    Refusal::usage(printable(&message[..message.floor_char_boundary(LONGEST_MESSAGE)])).into()
}

/// What an extractor of axum says, without its opening words.
fn cause(text: &str) -> &str {
    text.split_once(": ").map_or(text, |(_, cause)| cause)
}

/// The parameters of a query.
pub struct Params<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Params<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Params<T>, Error> {
        match Query::try_from_uri(&parts.uri) {
            Ok(Query(params)) => Ok(Params(params)),
            Err(rejection) => Err(bad_input(format!("in the query, {}", cause(&rejection.body_text())))),
        }
    }
}

/// The parameters of a route that has none.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Nothing {}

/// Such as `application/json`, in lower case and without its parameters.
pub fn media_type(headers: &HeaderMap) -> String {
    let value = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    value.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

pub fn wrong_media_type(accepted: &[&str]) -> Error {
    let headers: Vec<String> = accepted.iter().map(|media_type| format!("`Content-Type: {media_type}`")).collect();
    let message = format!("this route needs the header {}", headers.join(" or "));
    Error::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, Refusal::usage(message))
}

/// A JSON object. No body at all is an object with no fields.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = Error;

    async fn from_request(request: Request, state: &S) -> Result<Body<T>, Error> {
        // `?dry_run=true` must not be passed over while the change is made.
        if request.uri().query().is_some_and(|query| !query.is_empty()) {
            return Err(bad_input("this route takes no query, so nothing was done. Put the fields in the JSON body"));
        }
        let is_json = media_type(request.headers()) == "application/json";
        let bytes = Bytes::from_request(request, state).await;
        let bytes = bytes.map_err(|rejection| Error::new(rejection.status(), Refusal::usage(rejection.body_text())))?;
        if !bytes.is_empty() && !is_json {
            return Err(wrong_media_type(&["application/json"]));
        }
        // PowerShell saves a file with a byte-order mark.
        let text = if bytes.is_empty() { b"{}" } else { bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes) };
        // serde would take an array for the fields in their order.
        if !text.trim_ascii_start().starts_with(b"{") {
            return Err(bad_input("the body must be a JSON object"));
        }
        match Json::from_bytes(text) {
            Ok(Json(body)) => Ok(Body(body)),
            Err(rejection) => Err(bad_input(format!("in the body, {}", cause(&rejection.body_text())))),
        }
    }
}

/// A length of time back from now, such as `30m`, `12h` or `7d`, or a time with its zone, such as `2026-03-01T22:00Z`.
#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(try_from = "String")]
#[schema(value_type = String, example = "12h")]
pub struct Time(pub Moment);

impl TryFrom<String> for Time {
    type Error = String;

    fn try_from(text: String) -> Result<Time, String> {
        let hint = if text.contains(':') && text.contains(' ') { ". In an address, write + as %2B" } else { "" };
        sm_daemon::control::moment(&text).map(Time).map_err(|help| help + hint)
    }
}

/// Reads a GUID or a P_Key in the one spelling that the document gives.
pub fn hex<'de, D: Deserializer<'de>, T: FromStr<Err: std::fmt::Display>>(from: D) -> Result<Option<T>, D::Error> {
    let Some(text) = Option::<String>::deserialize(from)? else { return Ok(None) };
    if !text.starts_with("0x") {
        return Err(D::Error::custom("write it in hexadecimal, beginning with 0x"));
    }
    text.parse().map(Some).map_err(D::Error::custom)
}

/// The items of a list such as `link_down,link_up`.
pub fn comma_list(text: Option<&str>) -> Vec<String> {
    text.unwrap_or_default().split(',').map(str::trim).filter(|item| !item.is_empty()).map(String::from).collect()
}

/// The words of a search, each of which has to be found, in any letter case.
pub struct Search {
    /// The ways of writing each word. A host list such as `node[01-04]` has one for each name, and any will do.
    words: Vec<Vec<String>>,
}

/// The most names that the words of one search may expand to, in all.
const MOST_NAMES: usize = 1024;

impl Search {
    pub fn new(text: Option<&str>) -> Result<Search, Error> {
        let mut words: Vec<String> = text.unwrap_or_default().split_whitespace().map(str::to_lowercase).collect();
        // One word many times over must not cost many passes.
        words.sort_unstable();
        words.dedup();
        let mut room = MOST_NAMES;
        let mut search = Search { words: Vec::new() };
        for word in words {
            let mut spellings = hostlist::expand(&word).unwrap_or_default();
            let too_many = || bad_input(format!("q: a search may have at most {MOST_NAMES} words and names"));
            room = room.checked_sub(spellings.len().max(1)).ok_or_else(too_many)?;
            spellings.push(word);
            spellings.dedup();
            search.words.push(spellings);
        }
        Ok(search)
    }

    /// `text` is called only if there is something to look for.
    pub fn finds(&self, text: impl FnOnce() -> String) -> bool {
        if self.words.is_empty() {
            return true;
        }
        let text = text().to_lowercase();
        self.words.iter().all(|spellings| spellings.iter().any(|spelling| text.contains(spelling)))
    }
}

/// The names by which a port can be searched for.
pub fn names_of(port: &sm_api::Port) -> String {
    format!("{port} {} {}/{} ", port.node, port.guid, port.port)
}
