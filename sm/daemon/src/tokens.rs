//! The tokens of the HTTP API. Only their hashes are kept.
//!
//! A manager's list only ever gains tokens and revocations, so two lists are merged by taking all of both. It does not
//! matter which is the later one, and no order of merges brings a revoked token back.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use rsm_text::printable;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use sm_api::{Refusal, TokenHolder, TokenRecord, TokenRole};
use subtle::ConstantTimeEq;

use crate::document::Document;
use crate::state::{Store, Stored};

const MOST_IN_FORCE: usize = 256;
/// A revocation is kept for ever, since a manager may return after any time.
const MOST_EVER: usize = 20_000;
const LONGEST_NAME: usize = 64;
const DISK_TIMEOUT: Duration = Duration::from_secs(5);
/// It lets a scanner for leaked secrets know one.
const SECRET_PREFIX: &str = "rsm_";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Token {
    name: String,
    role: TokenRole,
    /// Of the secret, which is 256 random bits and so needs neither salt nor a slow hash.
    #[serde(with = "hex")]
    sha256: [u8; 32],
    created: String,
    created_by: String,
}

/// The start of a token's hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct TokenId(#[serde(with = "hex")] [u8; 8]);

impl Token {
    fn id(&self) -> TokenId {
        TokenId(std::array::from_fn(|at| self.sha256[at]))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct List {
    tokens: BTreeSet<Token>,
    revoked: BTreeSet<TokenId>,
}

impl Stored for List {
    const FILE: &'static str = "tokens.json";
    const VERSION: u32 = 1;
}

struct State {
    store: Store,
    list: Arc<List>,
    document: Document,
    /// The digest of the list that is known to be on disk.
    saved: u64,
    made_in_this_run: BTreeSet<TokenId>,
}

impl State {
    fn load(store: Store) -> State {
        let list: List = store.load().unwrap_or_default();
        let document = Document::of(&list);
        State { store, list: list.into(), saved: document.digest, document, made_in_this_run: BTreeSet::new() }
    }

    fn change(&mut self, change: impl FnOnce(&mut List)) {
        let mut list = List::clone(&self.list);
        change(&mut list);
        list.tokens.retain(|token| !list.revoked.contains(&token.id()));
        if list != *self.list {
            self.store.save(&list);
            self.document = Document::of(&list);
            self.list = list.into();
        }
    }
}

/// A token that a secret has matched.
pub(crate) struct Match {
    pub holder: TokenHolder,
    /// This manager has made it since it started, so it was not revoked while the manager was down.
    pub is_of_this_run: bool,
}

/// One manager's tokens. A change is in force at once, and on disk after [`Tokens::save`].
pub(crate) struct Tokens(Mutex<State>);

impl Tokens {
    pub fn open(store: Store) -> Tokens {
        Tokens(Mutex::new(State::load(store)))
    }

    /// For a watcher, which gets its own store after it has been assembled.
    pub fn reopen(&self, store: Store) {
        *self.0.lock() = State::load(store);
    }

    /// Gives the secret.
    pub fn create(&self, name: &str, role: TokenRole, created_by: String) -> Result<String, Refusal> {
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.@".contains(c));
        if !is_plain || name.len() > LONGEST_NAME || !name.starts_with(|c: char| c.is_ascii_alphanumeric()) {
            return Err(Refusal::usage(format!(
                "a token's name has up to {LONGEST_NAME} letters, digits and `-_.@`, and starts with a letter or a digit"
            )));
        }
        let mut random = [0; 32];
        getrandom::fill(&mut random).map_err(|error| Refusal::refused(format!("cannot make a secret: {error}")))?;
        let secret = format!("{SECRET_PREFIX}{}", hex::encode(random));

        let mut state = self.0.lock();
        let List { tokens, revoked } = &*state.list;
        if tokens.iter().any(|token| token.name == name) {
            return Err(Refusal::refused(format!("there is a token `{name}`. Revoke it first, or take another name")));
        }
        if tokens.len() >= MOST_IN_FORCE {
            return Err(Refusal::refused(format!("there may be at most {MOST_IN_FORCE} tokens. Revoke one first")));
        }
        if tokens.len() + revoked.len() >= MOST_EVER {
            return Err(Refusal::refused(format!(
                "{MOST_EVER} tokens have been made, which is the limit. To start again with none, stop every manager \
                 and remove {} from each state folder",
                List::FILE
            )));
        }
        let created = format!("{:.0}", Timestamp::now());
        let token = Token { name: name.into(), role, sha256: Sha256::digest(&secret).into(), created, created_by };
        state.made_in_this_run.insert(token.id());
        state.change(|list| {
            list.tokens.insert(token);
        });
        Ok(secret)
    }

    /// Revokes each token of this name. Managers that were apart may have made one each.
    pub fn revoke(&self, name: &str) -> Result<(), Refusal> {
        let mut state = self.0.lock();
        let named: Vec<TokenId> = state.list.tokens.iter().filter(|token| token.name == name).map(Token::id).collect();
        if named.is_empty() {
            // The name is not repeated, since someone may have given the secret in its place.
            return Err(Refusal::usage("no token has that name. `rsmctl token list` shows those in force"));
        }
        state.change(|list| list.revoked.extend(named));
        Ok(())
    }

    pub fn find(&self, secret: &str) -> Option<Match> {
        let hash: [u8; 32] = Sha256::digest(secret).into();
        let list = self.0.lock().list.clone();
        let token = list.tokens.iter().find(|token| token.sha256.ct_eq(&hash).into())?;
        Some(Match {
            holder: TokenHolder { name: printable(&token.name).into(), role: token.role },
            is_of_this_run: self.0.lock().made_in_this_run.contains(&token.id()),
        })
    }

    /// By name.
    pub fn list(&self) -> Vec<TokenRecord> {
        let list = self.0.lock().list.clone();
        let mut records = Vec::new();
        for Token { name, role, created, created_by, .. } in list.tokens.iter().cloned() {
            records.push(TokenRecord { name, role, created, created_by });
        }
        records
    }

    /// Whether no token was ever made.
    pub fn is_unused(&self) -> bool {
        *self.0.lock().list == List::default()
    }

    pub fn document(&self) -> Document {
        self.0.lock().document.clone()
    }

    pub fn saved_digest(&self) -> u64 {
        self.0.lock().saved
    }

    /// Takes in another manager's [`Tokens::document`].
    pub fn merge(&self, document: &[u8]) -> Result<(), String> {
        let other: List = serde_json::from_slice(document).map_err(|_| "its tokens are not understood")?;
        self.0.lock().change(|list| {
            list.tokens.extend(other.tokens);
            list.revoked.extend(other.revoked);
        });
        Ok(())
    }

    /// Waits until the list is on disk.
    pub async fn save(&self) -> Result<(), String> {
        let (store, digest) = {
            let state = self.0.lock();
            (state.store.clone(), state.document.digest)
        };
        if digest != self.saved_digest() {
            store.flush_file_within(List::FILE, DISK_TIMEOUT).await?;
            self.0.lock().saved = digest;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create(tokens: &Tokens, name: &str) -> Result<String, Refusal> {
        tokens.create(name, TokenRole::Viewer, "root".into())
    }

    #[test]
    fn the_sample_of_version_1_opens() {
        let store = Store::default();
        store.put(List::FILE, include_bytes!("../tests/state-v1/tokens.json")[..].into());
        let tokens = Tokens::open(store);
        let holder = TokenHolder { name: "cloud".into(), role: TokenRole::Tenants };
        assert_eq!(tokens.find("rsm_sample").unwrap().holder, holder);
        assert!(tokens.find("rsm_sampl").is_none());
        assert_eq!(tokens.0.lock().list.revoked.len(), 1);
    }

    #[test]
    fn a_merge_loses_no_token_and_brings_none_back() {
        let [one, other] = [(); 2].map(|()| Tokens::open(Store::default()));
        let old = create(&one, "ci").unwrap();
        other.merge(&one.document().bytes).unwrap();
        one.revoke("ci").unwrap();
        let new = create(&one, "ci").unwrap();
        let apart = create(&other, "cloud").unwrap();
        one.merge(&other.document().bytes).unwrap();
        other.merge(&one.document().bytes).unwrap();
        assert_eq!(one.document().digest, other.document().digest);
        assert_eq!([old, new, apart].map(|secret| other.find(&secret).is_some()), [false, true, true]);
    }

    #[test]
    fn names_and_numbers_have_limits() {
        let tokens = Tokens::open(Store::default());
        for name in ["", "a:b", "-a", "a\n", &"a".repeat(LONGEST_NAME + 1)] {
            assert!(create(&tokens, name).is_err(), "{name}");
        }
        assert_eq!((0..).take_while(|number| create(&tokens, &format!("t{number}")).is_ok()).count(), MOST_IN_FORCE);
    }
}
