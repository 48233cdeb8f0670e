//! `rsmctl token`. Any manager takes these, since the managers merge their tokens.

use rsm_text::Diagnostic;
use sm_api::{Done, Note, Refusal, TokenCreated, TokenLag, TokenList, TokenRevoked, TokenRole};

use crate::blocking::blocking;
use crate::control::{Answer, Control, Identity, json};
use crate::events::{AccessEvent, Event};

fn warnings(lags: &[TokenLag], what: &str, help: &str) -> Vec<Note> {
    let mut warnings = Vec::new();
    for TokenLag { name, reason, .. } in lags {
        warnings.push(Diagnostic::warning(format!("the manager on {name} does not have {what}: {reason}")).help(help));
    }
    Note::list(&warnings)
}

impl Control {
    pub async fn list_tokens(&self) -> Answer {
        let behind = self.handles.fabric_reader.await_tokens().await;
        let notes = warnings(&behind, "this list", "it may refuse a new token, and take a revoked one");
        json(TokenList { tokens: self.handles.access.tokens.list(), behind, notes })
    }

    pub async fn create_token(&self, name: String, role: TokenRole, identity: Identity) -> Answer {
        let tokens = &self.handles.access.tokens;
        let by = blocking(move || identity.user()).await;
        // While there is no token this settles any doubt, which must not fall on the first token.
        self.handles.access.update_doubt(self.handles.settings.shared());
        let token = tokens.create(&name, role, by.clone())?;
        if let Err(error) = tokens.save().await {
            // Nobody gets the secret, so this only frees the name.
            tokens.revoke(&name)?;
            return Err(Refusal::refused(format!("no token was made: {error}")));
        }
        self.handles.events.record(Event::Access(AccessEvent::TokenCreated { name: name.clone(), role, by }));
        let behind = self.handles.fabric_reader.await_tokens().await;
        let notes = warnings(&behind, "this token", "a manager of this release copies it when it is in reach");
        json(TokenCreated { name, role, token, behind, notes })
    }

    pub async fn confirm_tokens(&self, identity: Identity) -> Answer {
        let access = &self.handles.access;
        let policy = self.handles.settings.shared();
        if access.update_doubt(policy).is_none() {
            return json(Done { message: "no token is in doubt".into(), notes: Vec::new() });
        }
        let by = blocking(move || identity.user()).await;
        access.confirm(policy);
        self.handles.events.record(Event::Access(AccessEvent::TokensConfirmed { by }));
        json(Done { message: "this manager takes the tokens of `rsmctl token list` again".into(), notes: Vec::new() })
    }

    pub async fn revoke_token(&self, name: String, identity: Identity) -> Answer {
        let tokens = &self.handles.access.tokens;
        let by = blocking(move || identity.user()).await;
        tokens.revoke(&name)?;
        self.handles.events.record(Event::Access(AccessEvent::TokenRevoked { name: name.clone(), by }));
        let (saved, behind) = tokio::join!(tokens.save(), self.handles.fabric_reader.await_tokens());
        let help = "if it runs and has the token, it takes it until it is in reach again. Run this command there too";
        let notes = warnings(&behind, "this revocation", help);
        if let Err(error) = saved {
            let message = format!("the token is refused from now on, but a restart could bring it back: {error}");
            return Err(Refusal { notes, ..Refusal::refused(message) });
        }
        json(TokenRevoked { name, behind, notes })
    }
}
