//! The results of a comparison, as bars that show each peer's ratio to the first.

use crate::peer::Peer;
use crate::report::{Report, name};

const WIDTH: usize = 760;
const LINE: usize = 20;
const BARS_LEFT: f64 = 120.0;
const PIXELS_PER_RATIO: f64 = 80.0;

/// A longer bar would flatten the others, so it fades out here.
const RATIO_DRAWN_MAX: f64 = 5.0;

pub fn svg(report: &Report) -> String {
    let mut shapes = Vec::new();
    let mut y = LINE;
    for row in &report.rows {
        let (workload, figure) = (name(row.workload), row.workload.shape().figure.name());
        y += LINE / 2;
        shapes.push(format!(
            r#"<text x="16" y="{y}"><tspan font-weight="bold">{workload}</tspan>: {figure}</text>"#
        ));
        for (index, &peer) in report.peers.iter().enumerate() {
            y += LINE;
            shapes.push(bar(
                y,
                peer,
                row.ratio(index).unwrap_or(0.0),
                &row.text(index),
            ));
        }
        y += LINE;
    }
    let shapes = shapes.join("\n");
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {y}" width="{WIDTH}" font-family="sans-serif" font-size="13" fill="#1f2328">
<title>What each gateway costs. Shorter is better.</title>
<linearGradient id="cut"><stop offset="0.85" stop-color="#afb8c1"/><stop offset="1" stop-color="#fff"/></linearGradient>
<rect width="100%" height="100%" fill="#fff"/>
{shapes}
</svg>
"##
    )
}

fn bar(baseline: usize, peer: Peer, ratio: f64, label: &str) -> String {
    let fill = match peer {
        Peer::Keln => "#0969da",
        Peer::KelnEpoll => "#54aeff",
        _ if ratio > RATIO_DRAWN_MAX => "url(#cut)",
        _ => "#afb8c1",
    };
    let length = ratio.min(RATIO_DRAWN_MAX) * PIXELS_PER_RATIO;
    let (top, before, after) = (baseline - 12, BARS_LEFT - 8.0, BARS_LEFT + length + 6.0);
    format!(
        r#"<text x="{before}" y="{baseline}" text-anchor="end">{}</text><rect x="{BARS_LEFT}" y="{top}" width="{length:.1}" height="15" fill="{fill}"/><text x="{after:.1}" y="{baseline}">{label}</text>"#,
        name(peer)
    )
}
