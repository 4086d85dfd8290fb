//! The settings that a device adjusts, or cannot honour.

use super::HeapAllocator;
use super::state::State;
use crate::allocators::config::{Config, mps, stitching_unavailable};
use crate::diagnostic::{Code, Diagnostic, Diagnostics};

impl HeapAllocator {
    /// What this device makes of the settings in force: [`Config::findings_on`], and the settings
    /// that ask for something that the device lacks.
    pub fn device_diagnostics(&self) -> Diagnostics {
        self.diagnostics_for(&self.config())
    }

    /// `config` is the one in force. The caller may hold its lock.
    pub(super) fn diagnostics_for(&self, config: &Config) -> Diagnostics {
        let mut diagnostics = config.findings_on(self.device.info().recommended_working_set_bytes);
        diagnostics.extend(self.unsupported_settings(config));
        diagnostics
    }

    pub(super) fn unsupported_settings(&self, config: &Config) -> Diagnostics {
        let mut diagnostics = Diagnostics::default();
        diagnostics.extend(stitching_unavailable(config.snapshot(), &*self.device));
        if let Some(error) = self.state_slot.with(|state| state.wiring_error.clone()) {
            let setting = config.snapshot().setting(&mps::WIRED_LIMIT_MB);
            let message = format!(
                "`wired_limit_mb` has no effect on {}",
                self.device.info().name
            );
            let warning = Diagnostic::warning(Code::NoEffect, message)
                .at(
                    setting.and_then(|setting| setting.location()),
                    "nothing is wired",
                )
                .with_note(error.to_string());
            diagnostics.extend([warning]);
        }
        diagnostics
    }
}

impl State {
    /// Allocators may share a device, so one tells it the limit only when its own setting changes.
    pub(super) fn set_wired_limit(&mut self, limit: Option<u64>) {
        if limit != self.wired_limit || self.wiring_error.is_some() {
            self.wired_limit = limit;
            self.wiring_error = self.device.set_wired_limit(limit.unwrap_or(0)).err();
        }
    }
}
