//! The fields of a body or a query, read as loosely as UFM's clients write them. Each error names its field.

use std::collections::BTreeMap;
use std::fmt::Display;

use axum::Json;
use axum::extract::{FromRequestParts, Query};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use mad_wire::{Guid, PKey};
use rsm_text::printable;
use serde::Serialize;
use serde_json::{Map, Value, json};
use sm_api::Refusal;

use crate::error::Error;

/// The most items in one list, which is more than a subnet has ports with LIDs.
const MOST_ITEMS: usize = 65_536;

/// A JSON object, or as an extractor the request's query. Fields that no route asks for are passed over, since UFM has
/// many more.
pub struct Fields(Map<String, Value>);

pub fn bad(field: &str, problem: impl Display) -> Error {
    Refusal::usage(format!("`{field}` {problem}")).into()
}

/// The start of a client's text, safe to print.
pub fn quoted(text: &str) -> String {
    const LONGEST: usize = 60;
    format!("`{}`", printable(&text[..text.floor_char_boundary(LONGEST)]))
}

/// Without its top bit. `0x` is required, since clients disagree on what a key without it means.
pub fn pkey(text: &str) -> Result<PKey, Error> {
    let text = text.trim();
    let is_hex = text.starts_with("0x") || text.starts_with("0X");
    match text.parse::<PKey>() {
        Ok(pkey) if is_hex && pkey.is_valid() => Ok(pkey.base()),
        _ => Err(bad("pkey", format!("is {}. Write it in hexadecimal, from \"0x1\" to \"0x7ffe\"", quoted(text)))),
    }
}

pub fn guid(field: &str, text: &str) -> Result<Guid, Error> {
    let found = text.trim().parse().ok().filter(|guid| *guid != Guid(0));
    found.ok_or_else(|| bad(field, format!("has {}, which is no GUID. Write 16 hexadecimal digits", quoted(text))))
}

impl Fields {
    pub fn of_body(body: &[u8]) -> Result<Fields, Error> {
        match serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)) {
            Ok(Value::Object(fields)) => Ok(Fields(fields)),
            Ok(_) => Err(Refusal::usage("the body must be a JSON object").into()),
            Err(error) => Err(Refusal::usage(format!("the body is not JSON: {error}")).into()),
        }
    }

    /// A null is as good as no field.
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.get(name).filter(|value| !value.is_null())
    }

    pub fn object(&self, name: &str) -> Result<Fields, Error> {
        match self.get(name) {
            None => Ok(Fields(Map::new())),
            Some(Value::Object(fields)) => Ok(Fields(fields.clone())),
            Some(_) => Err(bad(name, "must be an object")),
        }
    }

    pub fn text(&self, name: &str) -> Result<Option<&str>, Error> {
        self.get(name).map(|value| value.as_str().ok_or_else(|| bad(name, "must be a string"))).transpose()
    }

    pub fn required_text(&self, name: &str) -> Result<&str, Error> {
        self.text(name)?.filter(|text| !text.trim().is_empty()).ok_or_else(|| bad(name, "is missing"))
    }

    /// The value that stands for the field's word, in any letter case.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>, Error> {
        self.text(name)?.map(|word| choose(name, word, choices)).transpose()
    }

    pub fn flag(&self, name: &str) -> Result<Option<bool>, Error> {
        match self.get(name) {
            None => Ok(None),
            Some(Value::Bool(is_set)) => Ok(Some(*is_set)),
            Some(Value::String(word)) => choose(name, word, &[("true", true), ("false", false)]).map(Some),
            Some(_) => Err(bad(name, "must be true or false")),
        }
    }

    /// For a filter. A misspelt word must not read as an empty list.
    pub fn check_words(&self, field: &str, known: &[&str]) -> Result<(), Error> {
        let choices: Vec<(&str, ())> = known.iter().map(|word| (*word, ())).collect();
        for word in self.text(field)?.iter().flat_map(|words| words.split(',')) {
            choose(field, word, &choices)?;
        }
        Ok(())
    }

    pub fn is_set(&self, name: &str) -> Result<bool, Error> {
        Ok(self.flag(name)? == Some(true))
    }

    /// What `convert` makes of a number, which may be in a string. `allowed` says which numbers it takes.
    pub fn number<T>(&self, name: &str, allowed: &str, convert: impl Fn(f64) -> Option<T>) -> Result<Option<T>, Error> {
        let Some(value) = self.get(name) else { return Ok(None) };
        let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
        number.and_then(convert).map(Some).ok_or_else(|| bad(name, format!("must be {allowed}")))
    }

    pub fn count(&self, name: &str) -> Result<Option<usize>, Error> {
        self.number(name, "a whole number from 1", |it| (it >= 1.0 && it.fract() == 0.0).then_some(it as usize))
    }

    pub fn list(&self, name: &str) -> Result<Option<Vec<&str>>, Error> {
        let Some(value) = self.get(name) else { return Ok(None) };
        let items: Option<Vec<&str>> = value.as_array().and_then(|items| items.iter().map(Value::as_str).collect());
        match items {
            Some(items) if items.len() > MOST_ITEMS => Err(bad(name, format!("may have at most {MOST_ITEMS} items"))),
            Some(items) => Ok(Some(items)),
            None => Err(bad(name, "must be an array of strings")),
        }
    }

    pub fn required_list(&self, name: &str) -> Result<Vec<&str>, Error> {
        self.list(name)?.ok_or_else(|| bad(name, "is missing"))
    }

    /// Whether the query has no such filter, or one of the filter's comma-separated words is among `values`.
    pub fn admits(&self, name: &str, values: &[&str]) -> bool {
        let Some(filter) = self.get(name).and_then(Value::as_str) else { return true };
        filter.split(',').any(|word| values.iter().any(|value| value.eq_ignore_ascii_case(word.trim())))
    }

    /// A reply without what these flags ask for would read as if there were none of it.
    pub fn refuse_flags(&self, names: &[&str], instead: &str) -> Result<(), Error> {
        for name in names {
            if self.is_set(name)? {
                return Err(bad(name, format!("is not supported by rsm. {instead}")));
            }
        }
        Ok(())
    }

    /// The array, or the page of it that the query asks for. `total` is its length before it was filtered.
    pub fn page<T: Serialize>(&self, items: &[T], total: usize) -> Result<Response, Error> {
        #[derive(Serialize)]
        struct Page<'a, T> {
            #[serde(flatten)]
            counts: Value,
            data: &'a [T],
        }
        let (number, size) = match (self.count("page_number")?, self.count("rpp")?) {
            (None, None) => return Ok(Json(items).into_response()),
            (Some(_), None) => return Err(bad("rpp", "is missing, and `page_number` needs it")),
            (number, Some(size)) => (number.unwrap_or(1), size),
        };
        let start = (number - 1).saturating_mul(size).min(items.len());
        let end = start.saturating_add(size).min(items.len());
        let counts = json!({
            "total_resources": total,
            "filtered_resources": items.len(),
            "num_of_pages": items.len().div_ceil(size),
            "first_index": if start < end { start + 1 } else { 0 },
            "last_index": if start < end { end } else { 0 },
        });
        Ok(Json(Page { counts, data: &items[start..end] }).into_response())
    }
}

pub fn choose<T: Copy>(field: &str, word: &str, choices: &[(&str, T)]) -> Result<T, Error> {
    let found = choices.iter().find(|(known, _)| known.eq_ignore_ascii_case(word.trim()));
    found.map(|(_, value)| *value).ok_or_else(|| {
        let known: Vec<&str> = choices.iter().map(|(known, _)| *known).collect();
        bad(field, format!("is {}, and rsm takes only {}", quoted(word), known.join(", ")))
    })
}

impl<S: Sync> FromRequestParts<S> for Fields {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Fields, Error> {
        let Query(pairs) = Query::<BTreeMap<String, String>>::try_from_uri(&parts.uri).map_err(Refusal::usage)?;
        Ok(Fields(pairs.into_iter().map(|(name, value)| (name, Value::String(value))).collect()))
    }
}
