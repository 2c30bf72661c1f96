# Calibrant's rules, for a scrape job named calibrant. tests/deploy/rules_test.yml tests them.
groups:
  - name: calibrant-servers
    rules:
      # The Grafana dashboard draws these two. They are NaN while nothing happens.
      - record: method:calibrant_request_duration_seconds:p99
        expr: >-
          histogram_quantile(0.99,
            sum by (method, le) (rate(calibrant_request_duration_seconds_bucket[5m])))

      - record: instance:calibrant_commit_duration_seconds:p99
        expr: >-
          histogram_quantile(0.99,
            sum by (instance, le) (rate(calibrant_commit_duration_seconds_bucket[5m])))

      - alert: CalibrantDown
        expr: absent(up{job="calibrant"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No Calibrant server can be scraped.

      - alert: CalibrantReplicaDown
        expr: up{job="calibrant"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."

      - alert: CalibrantCannotCommit
        expr: calibrant_store_writable == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot commit. Its log has the cause."

      # A few fail in good health, when replicas disagree over a name.
      - alert: CalibrantCommitsFailing
        expr: rate(calibrant_commit_failures_total[5m]) / rate(calibrant_commits_total[5m]) > 0.1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of commits fail on {{ $labels.instance }}."

      - alert: CalibrantCommitsSlow
        expr: instance:calibrant_commit_duration_seconds:p99 > 2.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of commits take more than 2.5 s on {{ $labels.instance }}.

      # The series begins at its first error, which increase() therefore cannot see.
      - alert: CalibrantDataLoss
        expr: >-
          sum by (instance) (
            increase(calibrant_errors_total{code="DATA_LOSS"}[15m]) > 0
            or (calibrant_errors_total{code="DATA_LOSS"} unless calibrant_errors_total offset 15m))
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has found damaged data."

      - alert: CalibrantCallsFailing
        expr: >-
          sum by (instance, code) (
            rate(calibrant_errors_total{code=~"INTERNAL|UNAVAILABLE"}[5m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Calls keep failing with {{ $labels.code }} on {{ $labels.instance }}.

      - alert: CalibrantLimitReached
        expr: sum by (instance) (rate(calibrant_errors_total{code="RESOURCE_EXHAUSTED"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Clients keep meeting a limit on {{ $labels.instance }}. Their error names it.

      - alert: CalibrantBatchesRefused
        expr: >-
          sum(rate(calibrant_refused_batches_total[5m])) / sum(rate(calibrant_batches_total[5m]))
          > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of batches are refused."

      # A survey of 100,000 busy names takes minutes.
      - alert: CalibrantSurveyStale
        expr: time() - calibrant_survey_timestamp_seconds > 30 * 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The scopes' metrics from {{ $labels.instance }} are over 30 minutes old.

      - alert: CalibrantSeriesCapped
        expr: max by (kind) (calibrant_series_capped) == 1
        for: 15m
        labels: {severity: info}
        annotations:
          summary: >-
            {{ if eq $labels.kind "survey" }}--max-memory-bytes
            {{- else }}--max-{{ $labels.kind }}-series{{ end }} leaves some series out.

  # Every replica reports the whole fleet, so these take the maximum and never the sum. A scope
  # keeps its statistics when its job has ended, so it alerts only for an hour after its last
  # values. Names without a scope have no `scope` label, and appear as "/".
  - name: calibrant-scopes
    rules:
      # Prometheus's external label `calibrant_url` says where browsers find the dashboard.
      - alert: CalibrantIncident
        expr: >-
          time() - max by (scope, tensor, kind, step, source) (calibrant_incident_timestamp_seconds)
          < 3600
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.kind }} in {{ $labels.tensor }} at step {{ $labels.step }}
            {{- with $labels.source }} on {{ . }}{{ end }}.
          dashboard_url: >-
            {{ or $externalLabels.calibrant_url "http://127.0.0.1:7808" -}}
            /incident?name={{ $labels.tensor | urlquery }}&step={{ $labels.step }}

      - alert: CalibrantNonFiniteValues
        expr: >-
          max by (scope) (calibrant_scope_non_finite_values) > 0
          and on (scope) time() - calibrant_scope_last_seen_timestamp_seconds < 3600
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.scope }}/ has NaN or infinite values: {{ $value | humanize }}."

      - alert: CalibrantDrift
        expr: >-
          max by (scope) (calibrant_scope_worst_drift_ratio) > 0.1
          and on (scope) time() - calibrant_scope_last_seen_timestamp_seconds < 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A name in {{ $labels.scope }}/ is {{ $value | printf "%.2f" }} from its snapshot.

      - alert: CalibrantClipping
        expr: >-
          max by (scope) (calibrant_scope_worst_clipped_ratio) > 0.05
          and on (scope) time() - calibrant_scope_last_seen_timestamp_seconds < 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A name in {{ $labels.scope }}/ clips {{ $value | humanizePercentage }}.
