//! The M_Keys that ports may hold. Forgetting one would lock the manager out of those ports until they are reset.

use mad_wire::Key;

use crate::manager::Handles;
use crate::sender::Keyring;
use crate::state::SavedKeys;

/// Until the configured key is safe on disk, the one to give out is the last that was.
pub(super) fn recall(handles: &Handles) {
    if let Some(last) = handles.store.load::<SavedKeys>().and_then(|saved| saved.keys().next()) {
        *handles.smps.keyring().write() = Keyring::new(last);
    }
}

/// Adds `key` to those that are saved, and all of these to those that are tried. A standby does this too: the master
/// may have given a key out, and be gone, by the time that the standby is restarted with the next one.
pub(super) fn note(handles: &Handles, key: Key) {
    let earlier = handles.store.load::<SavedKeys>().unwrap_or_default();
    let keys = SavedKeys::of(std::iter::once(key).chain(earlier.keys().filter(|&other| other != key)));
    handles.smps.keyring().write().remember(std::iter::once(key).chain(keys.keys()));
    if keys.keys().next().is_some() {
        handles.store.save(&keys);
    }
}
