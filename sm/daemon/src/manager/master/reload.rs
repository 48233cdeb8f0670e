//! Taking up a new configuration.

use std::sync::Arc;
use std::time::Duration;

use mad_wire::Key;
use sm_config::Config;

use super::Master;
use super::routes::Basis;
use crate::manager::m_keys;
use crate::settings::timing;

/// Nothing heals while the master waits for the disk.
const DISK_PATIENCE: Duration = Duration::from_secs(2);

impl Master {
    pub(super) async fn adopt_config(&mut self) {
        let config = self.handles.config();
        let old = std::mem::replace(&mut self.config, config.clone());
        if old == config {
            return;
        }
        self.handles.client.set_timing(timing(&config));
        self.work.all_nodes = true;
        if old.routing != config.routing {
            self.basis = Basis::Nothing;
        }
        if old.manager.sweep_interval != config.manager.sweep_interval {
            self.patrol.reset(config.manager.sweep_interval);
        }
        if old.node_names != config.node_names {
            self.rename_nodes(&old);
        }
        if old.keys.m_key != config.keys.m_key {
            self.secure_m_key().await;
        }
        self.survey_within(Duration::ZERO);
    }

    fn rename_nodes(&mut self, old: &Config) {
        let names = &self.config.node_names;
        for guid in old.node_names.keys().chain(names.keys()) {
            if let Some(node) = self.site.fabric.node_mut(*guid) {
                node.name = names.get(guid).map_or_else(|| node.description.clone(), |name| name.as_str().into());
            }
        }
    }

    /// No port is moved to another M_Key before that key, and those that ports may still hold, are safe on disk. A manager
    /// that is killed half-way then still finds its way into every port.
    pub(super) async fn secure_m_key(&mut self) {
        let key = self.config.keys.m_key;
        m_keys::note(&self.handles, key);
        let before = self.handles.smps.keyring().read().keys.first().copied().unwrap_or(key);
        // A port with no key takes any.
        let saved = if key == Key(0) { Ok(()) } else { self.handles.store.flush_within(DISK_PATIENCE).await };
        match saved {
            Err(why) if before != key => {
                self.handles.events.error("m_key", format!("the M_Key was not changed: {why}. Mend that, and reload"));
                Arc::make_mut(&mut self.config).keys.m_key = before;
            }
            saved => {
                // Ports may hold this key already, so going without it could open them to anyone.
                if let Err(why) = saved {
                    let message = format!("the M_Key is in use but not saved: {why}. Mend that before you change it");
                    self.handles.events.warning("m_key", message);
                }
                self.handles.smps.keyring().write().change_to(key, &self.site.fabric);
            }
        }
    }
}
