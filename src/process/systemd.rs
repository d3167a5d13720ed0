//! Tells systemd, if it started this process, when the service is ready and when it stops.

use sd_notify::NotifyState;

pub fn is_manager() -> bool {
    std::env::var_os("NOTIFY_SOCKET").is_some()
}

/// It names the main process too, so that systemd watches the successor after an upgrade.
pub fn ready() {
    notify(&[NotifyState::MainPid(std::process::id()), NotifyState::Ready]);
}

pub fn stopping() {
    notify(&[NotifyState::Stopping]);
}

/// `NOTIFY_SOCKET` stays in the environment, since a successor needs it.
fn notify(states: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!(%error, "cannot notify systemd");
    }
}
