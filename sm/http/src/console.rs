//! The console's files, which are built into the program. A debug build reads them from `sm/http/console`.
//!
//! All of that folder is embedded, so the settings of its linter and type checker lie beside it.

use axum::Router;
use axum::extract::Path;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, ETAG, IF_NONE_MATCH};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;

use crate::Server;

#[derive(rust_embed::Embed)]
#[folder = "console"]
struct Files;

pub fn routes() -> Router<Server> {
    Router::new()
        .route("/", get(async |headers: HeaderMap| file("index.html", &headers)))
        .route("/console/{*name}", get(async |Path(name): Path<String>, headers: HeaderMap| file(&name, &headers)))
}

fn media_type(name: &str) -> Option<&'static str> {
    match name.rsplit_once('.')?.1 {
        "html" => Some("text/html; charset=utf-8"),
        "js" => Some("text/javascript; charset=utf-8"),
        "css" => Some("text/css; charset=utf-8"),
        "svg" => Some("image/svg+xml"),
        _ => None,
    }
}

/// A browser may keep a file, but asks each time whether it has changed. So a reload is cheap, and an upgrade is seen.
fn file(name: &str, request: &HeaderMap) -> Response {
    let Some(media_type) = media_type(name) else { return StatusCode::NOT_FOUND.into_response() };
    let Some(file) = Files::get(name) else { return StatusCode::NOT_FOUND.into_response() };
    let digest = hex::encode(file.metadata.sha256_hash());
    // The tag is weak because the same one goes with the file whether it is compressed or not.
    let caching = [(ETAG, format!("W/\"{digest}\"")), (CACHE_CONTROL, "no-cache".into())];
    let held = request.get(IF_NONE_MATCH).and_then(|tags| tags.to_str().ok());
    if held.is_some_and(|tags| tags.contains(&digest)) {
        return (StatusCode::NOT_MODIFIED, caching).into_response();
    }
    (caching, [(CONTENT_TYPE, media_type)], file.data).into_response()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_files_of_the_page_are_embedded() {
        let others: Vec<_> = Files::iter().filter(|name| media_type(name).is_none()).collect();
        assert!(others.is_empty(), "{others:?}");
    }

    #[test]
    fn a_file_is_sent_again_only_if_the_browser_holds_another() {
        let tag = file("app.js", &HeaderMap::new()).headers()[ETAG].clone();
        let request = HeaderMap::from_iter([(IF_NONE_MATCH, tag)]);
        assert_eq!(file("app.js", &request).status(), StatusCode::NOT_MODIFIED);
        assert_eq!(file("theme.css", &request).status(), StatusCode::OK);
        assert_eq!(file("missing.js", &request).status(), StatusCode::NOT_FOUND);
    }
}
