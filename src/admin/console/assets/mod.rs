//! The pages' files, built into the binary.

use crate::shard::Listener;

macro_rules! embed {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!($name))),*]
    };
}

const FILES: &[(&str, &str)] = embed![
    "icon.svg",
    "operator/archive.js",
    "operator/entries.js",
    "operator/history.js",
    "operator/main.js",
    "operator/request.js",
    "operator/requests.js",
    "operator/revenue.js",
    "operator/routes.js",
    "operator/statements.js",
    "operator/terms.js",
    "operator/workspace.js",
    "operator/workspaces.js",
    "shared/address.js",
    "shared/alerts.js",
    "shared/api.js",
    "shared/charges.js",
    "shared/credits.js",
    "shared/export.js",
    "shared/key-writes.js",
    "shared/keys.js",
    "shared/models.js",
    "shared/paging.js",
    "shared/period.js",
    "shared/request.js",
    "shared/settings.js",
    "shared/setup.js",
    "shared/shell.js",
    "shared/standing.js",
    "shared/statement.js",
    "shared/types.js",
    "shared/usage.js",
    "shared/viewer.js",
    "shared/write.js",
    "style/controls.css",
    "style/data.css",
    "style/page.css",
    "ui/amounts.js",
    "ui/chart.js",
    "ui/clock.js",
    "ui/dialogs.js",
    "ui/dom.js",
    "ui/focus.js",
    "ui/format.js",
    "ui/forms.js",
    "ui/widgets.js",
    "workspace/main.js",
    "workspace/overview.js",
];

/// The media type and text of the file at this path.
pub fn find(listener: Listener, path: &str) -> Option<(&'static str, &'static str)> {
    const HTML: &str = "text/html; charset=utf-8";
    if path == "/dashboard" {
        return Some(match listener {
            Listener::Public => (HTML, include_str!("workspace/index.html")),
            Listener::Admin => (HTML, include_str!("operator/index.html")),
        });
    }
    let wanted = path.strip_prefix("/dashboard/assets/")?;
    let &(_, text) = FILES.iter().find(|&&(name, _)| name == wanted)?;
    let media_type = match wanted.rsplit_once('.')?.1 {
        "css" => "text/css; charset=utf-8",
        "svg" => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Some((media_type, text))
}
