//! Reads an engine's load from its Prometheus metrics.

use super::dialect::Dialect;
use crate::routing::Load;

/// A server may have a series for each of its workers: requests add up, and cache use is averaged.
pub fn parse_load(dialect: &Dialect, metrics: &str) -> Load {
    let Some(gauges) = dialect.gauges else {
        return Load::default();
    };
    let total = |name| series(metrics, name).reduce(|a, b| a + b);
    let mean = |name| Some(total(name)? / series(metrics, name).count() as f64);
    let kv_usage = gauges.kv_usage.iter().copied().find_map(mean);
    Load {
        waiting: total(gauges.waiting).map(|count| count as u32),
        running: total(gauges.running).map(|count| count as u32),
        kv_usage: kv_usage.map(|share| share.min(1.0) as f32),
    }
}

fn series(metrics: &str, name: &str) -> impl Iterator<Item = f64> {
    metrics.lines().filter_map(move |line| {
        let rest = line.trim_start().strip_prefix(name)?;
        let sample = match rest.strip_prefix('{') {
            Some(labelled) => labelled.rsplit_once('}')?.1,
            None => rest.strip_prefix([' ', '\t'])?,
        };
        let value: f64 = sample.split_whitespace().next()?.parse().ok()?;
        (value.is_finite() && value >= 0.0).then_some(value)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::Engine;

    #[test]
    fn labelled_series_are_combined() {
        let metrics = "# HELP vllm:num_requests_waiting 99\r\n\
            vllm:num_requests_waiting{engine=\"0\",model_name=\"a} 7\"} 2.0\r\n\
            vllm:num_requests_waiting{engine=\"1\"} 3e0 1700000000\n\
            vllm:num_requests_waiting_by_reason{reason=\"x\"} 50\n\
            vllm:num_requests_running NaN\n\
            vllm:gpu_cache_usage_perc{engine=\"0\"} 0.25\n\
            vllm:gpu_cache_usage_perc{engine=\"1\"} 0.75\n";
        let expected = Load {
            waiting: Some(5),
            running: None,
            kv_usage: Some(0.5),
        };
        assert_eq!(parse_load(&Engine::Vllm.dialect(), metrics), expected);
        assert_eq!(
            parse_load(&Engine::Sglang.dialect(), metrics),
            Load::default()
        );
    }

    #[test]
    fn bare_series_are_read() {
        let metrics = "llamacpp:requests_processing 2\nllamacpp:requests_deferred 0\n";
        let load = parse_load(&Engine::LlamaCpp.dialect(), metrics);
        assert_eq!((load.waiting, load.running), (Some(0), Some(2)));
    }
}
