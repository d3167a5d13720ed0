//! Draws how many requests were still waiting for a first token after each length of time.

use std::fmt::{self, Write};

use crate::model::outcome::Outcome;

const LEFT: f64 = 64.0;
const RIGHT: f64 = 730.0;
const TOP: f64 = 48.0;
const BOTTOM: f64 = 340.0;
const SECONDS: [f64; 6] = [0.01, 0.1, 1.0, 10.0, 100.0, 1000.0];
const PERCENTILES: [(f64, &str); 4] = [(0.5, "p50"), (0.9, "p90"), (0.99, "p99"), (0.999, "p99.9")];
const COLOURS: [&str; 5] = ["#0072b2", "#56b4e9", "#009e73", "#e69f00", "#d55e00"];
const POINTS: u32 = 120;
const DECADES_OF_TAIL: f64 = 3.0;

pub fn draw(curves: &[(&str, Outcome)]) -> Result<String, fmt::Error> {
    let mut svg = String::from(concat!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 760 410" font-family="sans-serif" font-size="13">"#,
        "\n",
        r#"<rect width="760" height="410" fill="white"/>"#,
        "\n",
        r#"<text x="64" y="28" font-size="16">Time to first token at 70% load (further left is better)</text>"#,
        "\n",
    ));
    for seconds in SECONDS {
        let (x, label_y) = (x(seconds), BOTTOM + 20.0);
        writeln!(svg, r##"<path d="M{x:.1} {TOP}V{BOTTOM}" stroke="#ddd"/>"##)?;
        let place = format!(r#"x="{x:.1}" y="{label_y}" text-anchor="middle""#);
        writeln!(svg, "<text {place}>{seconds} s</text>")?;
    }
    for (quantile, name) in PERCENTILES {
        let (y, label_x) = (y(quantile), LEFT - 8.0);
        writeln!(svg, r##"<path d="M{LEFT} {y:.1}H{RIGHT}" stroke="#ddd"/>"##)?;
        let place = format!(r#"x="{label_x}" y="{y:.1}" dy="4" text-anchor="end""#);
        writeln!(svg, "<text {place}>{name}</text>")?;
    }
    let mut legend_x = LEFT;
    for ((name, outcome), colour) in curves.iter().zip(COLOURS) {
        let pen = format!(r#"fill="none" stroke="{colour}" stroke-width="2.5""#);
        writeln!(svg, r#"<polyline points="{}" {pen}/>"#, points(outcome))?;
        writeln!(svg, r#"<path d="M{legend_x} 388h20" {pen}/>"#)?;
        writeln!(
            svg,
            r#"<text x="{}" y="392">{name}</text>"#,
            legend_x + 26.0
        )?;
        legend_x += 50.0 + 6.5 * name.len() as f64;
    }
    Ok(svg + "</svg>\n")
}

fn points(outcome: &Outcome) -> String {
    let points = (0..=POINTS).map(|point| {
        let quantile = 1.0 - 0.1f64.powf(DECADES_OF_TAIL * f64::from(point) / f64::from(POINTS));
        format!("{:.1},{:.1}", x(outcome.quantile(quantile)), y(quantile))
    });
    points.collect::<Vec<_>>().join(" ")
}

fn x(seconds: f64) -> f64 {
    let (least, most) = (SECONDS[0], SECONDS[SECONDS.len() - 1]);
    LEFT + (RIGHT - LEFT) * (seconds / least).log(most / least)
}

fn y(quantile: f64) -> f64 {
    BOTTOM + (BOTTOM - TOP) * (1.0 - quantile).log10() / DECADES_OF_TAIL
}
