# Prometheus alert rules for keln. docs/monitoring.md says how to load them.
groups:
  - name: keln
    rules:
      - alert: KelnDown
        expr: up{job="keln"} == 0
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.instance }} does not answer." }
      - alert: KelnRequestsFailing
        expr: >
          sum by (model) (rate(keln_requests_total{outcome=~"no_capacity|overloaded|interrupted|invalid_output|failed"}[5m]))
          / sum by (model) (rate(keln_requests_total{outcome!~"rejected|rate_limited|out_of_funds"}[5m])) > 0.01
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "Over 1% of the requests for {{ $labels.model }} fail." }
      - alert: KelnFirstTokenSlow
        expr: histogram_quantile(0.95, sum by (model, le) (rate(keln_first_token_seconds_bucket[5m]))) > 10
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "One request in 20 for {{ $labels.model }} waits over 10 s for its first token." }
      - alert: KelnRequestsQueued
        expr: sum by (model) (keln_requests_queued) > 0
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.model }} needs more replicas." }
      - alert: KelnRouteOut
        expr: (keln_route_up unless on (instance, model, route) keln_route_state{state="drained"}) == 0
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.route }} is out of rotation. `keln routes` says why." }
      - alert: KelnDiscoveryFailing
        expr: keln_discovery_up == 0
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "The members of {{ $labels.route }} cannot be listed." }
      - alert: KelnLedgerDown
        expr: keln_ledger_up == 0
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.instance }} cannot write to the database, and will stop serving." }
      - alert: KelnReloadFailed
        expr: keln_last_reload_successful == 0
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} still runs its old config. Its log says why." }
      - alert: KelnPanicked
        expr: increase(keln_panics_total[15m]) > 0
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} lost a request to a bug." }
