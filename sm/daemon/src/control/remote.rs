//! Requests that come from another machine, by way of the HTTP server.

use std::sync::Arc;

use sm_api::{Request, TokenHolder, TokenRole};

use super::{Answer, Caller, Control, Handles, Sender, Simulation};

/// All that the HTTP server can reach of a manager. Clones share their queues.
#[derive(Clone)]
pub struct RemoteControl {
    control: Arc<Control>,
}

impl RemoteControl {
    pub(crate) fn new(handles: Handles, simulation: Option<Arc<dyn Simulation>>) -> RemoteControl {
        RemoteControl { control: Arc::new(Control::new(handles, simulation)) }
    }

    pub fn is_simulated(&self) -> bool {
        self.control.simulation.is_some()
    }

    /// Who holds the token with this secret, if it is one in force.
    pub fn authenticate(&self, secret: &str) -> Option<TokenHolder> {
        // SKELETON: the secret is the name of a role.
        let role = match secret {
            "viewer" => TokenRole::Viewer,
            "tenants" => TokenRole::Tenants,
            "operator" => TokenRole::Operator,
            _ => return None,
        };
        Some(TokenHolder { name: secret.into(), role })
    }

    /// Answers the request if the holder's role allows it.
    pub async fn answer(&self, request: Request, holder: &TokenHolder) -> Answer {
        // SKELETON: roles are not told apart, and the token's name is not recorded.
        let caller = if holder.role == TokenRole::Viewer { Caller::Guest } else { Caller::Owner };
        self.control.answer(request, caller, Sender::this_process()).await
    }
}
