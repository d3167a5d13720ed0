//! Reads an engine's load from its Prometheus metrics.

use std::collections::HashMap;

use super::dialect::Dialect;
use crate::routing::Load;

/// SGLang's series that differ only in these labels count the same requests, or a part of them.
const SAME_REPLICA_LABELS: [&str; 4] = ["tp_rank", "pp_rank", "moe_ep_rank", "priority"];

/// A server may have several replicas of its model: requests add up, and cache use is averaged.
pub fn parse_load(dialect: &Dialect, metrics: &str) -> Load {
    let Some(gauges) = dialect.gauges else {
        return Load::default();
    };
    let total = |name| by_replica(metrics, name).into_values().reduce(|a, b| a + b);
    let mean = |name| Some(total(name)? / by_replica(metrics, name).len() as f64);
    let kv_usage = gauges.kv_usage.iter().copied().find_map(mean);
    Load {
        waiting: total(gauges.waiting).map(|count| count as u32),
        running: total(gauges.running).map(|count| count as u32),
        kv_usage: kv_usage.map(|share| share.min(1.0) as f32),
    }
}

/// The largest value of a gauge for each replica, by the labels that tell replicas apart.
fn by_replica(metrics: &str, name: &str) -> HashMap<String, f64> {
    let names_replica = |label: &&str| {
        !SAME_REPLICA_LABELS.contains(&label.split('=').next().unwrap_or_default().trim())
    };
    let mut replicas = HashMap::new();
    for (labels, value) in series(metrics, name) {
        let replica = labels.split(',').filter(names_replica).collect();
        let most = replicas.entry(replica).or_insert(value);
        *most = value.max(*most);
    }
    replicas
}

fn series<'a>(metrics: &'a str, name: &str) -> impl Iterator<Item = (&'a str, f64)> {
    metrics.lines().filter_map(move |line| {
        let rest = line.trim_start().strip_prefix(name)?;
        let (labels, sample) = match rest.strip_prefix('{') {
            Some(labelled) => labelled.rsplit_once('}')?,
            None => ("", rest.strip_prefix([' ', '\t'])?),
        };
        let value: f64 = sample.split_whitespace().next()?.parse().ok()?;
        (value.is_finite() && value >= 0.0).then_some((labels, value))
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
    fn requests_count_once_however_many_ranks_and_priorities_report_them() {
        let metrics = r#"
            sglang:num_running_reqs{dp_rank="0",pp_rank="0",priority="",tp_rank="0"} 5
            sglang:num_running_reqs{dp_rank="0",pp_rank="0",priority="1",tp_rank="0"} 3
            sglang:num_running_reqs{dp_rank="0",pp_rank="0",priority="2",tp_rank="0"} 2
            sglang:num_running_reqs{dp_rank="0",pp_rank="1",priority="",tp_rank="0"} 5
            sglang:num_running_reqs{dp_rank="0",pp_rank="0",priority="",tp_rank="1"} 5
            sglang:num_running_reqs{dp_rank="1",pp_rank="0",priority="",tp_rank="2"} 2"#;
        let load = parse_load(&Engine::Sglang.dialect(), metrics);
        assert_eq!(load.running, Some(7));
    }

    #[test]
    fn bare_series_are_read() {
        let metrics = "llamacpp:requests_processing 2\nllamacpp:requests_deferred 0\n";
        let load = parse_load(&Engine::LlamaCpp.dialect(), metrics);
        assert_eq!((load.waiting, load.running), (Some(0), Some(2)));
    }
}
