//! Why a request has no reply, as an HTTP status and a JSON body.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use sm_api::{Refusal, RefusalKind};

/// What a route returns when it fails. A `Refusal` converts into one, with the status that its kind stands for.
#[derive(Debug)]
pub struct Error {
    pub status: StatusCode,
    pub refusal: Refusal,
}

impl Error {
    pub fn new(status: StatusCode, refusal: Refusal) -> Error {
        Error { status, refusal }
    }

    pub fn not_found(message: impl std::fmt::Display) -> Error {
        Error::new(StatusCode::NOT_FOUND, Refusal::usage(message))
    }

    pub fn no_token() -> Error {
        let message = "this needs a valid token. `rsmctl token create` makes one, on a manager's host";
        Error::new(StatusCode::UNAUTHORIZED, Refusal::new(RefusalKind::Denied, message))
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Error {
        let status = match refusal.kind {
            RefusalKind::Refused => StatusCode::CONFLICT,
            RefusalKind::Denied => StatusCode::FORBIDDEN,
            RefusalKind::Usage => StatusCode::BAD_REQUEST,
            RefusalKind::Unreachable | RefusalKind::Busy => StatusCode::SERVICE_UNAVAILABLE,
        };
        Error::new(status, refusal)
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        (self.status, Json(self.refusal)).into_response()
    }
}
