# For `promtool test rules`. A series has one sample a minute, and the clock starts at 0.
rule_files: [../../deploy/prometheus/rules.yml]

tests:
  - name: one replica stops, and then the other
    interval: 1m
    input_series:
      - {series: 'up{job="calibrant", instance="a"}', values: 1x9 0x20}
      - {series: 'up{job="calibrant", instance="b"}', values: 1x19 0x10}
      - {series: 'up{job="other", instance="c"}', values: 1x30}
      - {series: 'up{job="other", instance="d"}', values: 0x30}
    alert_rule_test:
      - {alertname: CalibrantReplicaDown, eval_time: 14m, exp_alerts: []}
      - alertname: CalibrantReplicaDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: calibrant, instance: a}
            exp_annotations: {summary: a cannot be scraped.}
      - {alertname: CalibrantDown, eval_time: 21m, exp_alerts: []}
      - alertname: CalibrantDown
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No Calibrant server can be scraped.}

  - name: there is no target at all
    interval: 1m
    alert_rule_test:
      - alertname: CalibrantDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No Calibrant server can be scraped.}

  - name: the store is away from a for five minutes, and from b for one scrape
    interval: 1m
    input_series:
      - {series: 'calibrant_store_writable{instance="a"}', values: 1x4 0x4 1x5}
      - {series: 'calibrant_store_writable{instance="b"}', values: 1x4 0 1x9}
    alert_rule_test:
      - {alertname: CalibrantCannotCommit, eval_time: 5m, exp_alerts: []}
      - alertname: CalibrantCannotCommit
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: a cannot commit. Its log has the cause.}
      - {alertname: CalibrantCannotCommit, eval_time: 10m, exp_alerts: []}

  - name: commits fail often on a and seldom on b, and c is idle
    interval: 1m
    input_series:
      - {series: 'calibrant_commits_total{instance="a"}', values: 0+100x10}
      - {series: 'calibrant_commit_failures_total{instance="a"}', values: 0+11x10}
      - {series: 'calibrant_commits_total{instance="b"}', values: 0+100x10}
      - {series: 'calibrant_commit_failures_total{instance="b"}', values: 0+9x10}
      - {series: 'calibrant_commits_total{instance="c"}', values: 50x10}
      - {series: 'calibrant_commit_failures_total{instance="c"}', values: 50x10}
    alert_rule_test:
      - {alertname: CalibrantCommitsFailing, eval_time: 5m, exp_alerts: []}
      - alertname: CalibrantCommitsFailing
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: 11% of commits fail on a.}

  - name: 2% of commits are slow on a, and 0.5% on b
    interval: 1m
    input_series:
      - series: calibrant_commit_duration_seconds_bucket{instance="a", le="2.5"}
        values: 0+980x15
      - series: calibrant_commit_duration_seconds_bucket{instance="a", le="10"}
        values: 0+1000x15
      - series: calibrant_commit_duration_seconds_bucket{instance="a", le="+Inf"}
        values: 0+1000x15
      - series: calibrant_commit_duration_seconds_bucket{instance="b", le="2.5"}
        values: 0+995x15
      - series: calibrant_commit_duration_seconds_bucket{instance="b", le="10"}
        values: 0+1000x15
      - series: calibrant_commit_duration_seconds_bucket{instance="b", le="+Inf"}
        values: 0+1000x15
    alert_rule_test:
      - {alertname: CalibrantCommitsSlow, eval_time: 10m, exp_alerts: []}
      - alertname: CalibrantCommitsSlow
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: Over 1% of commits take more than 2.5 s on a.}

  - name: a first damaged summary at 20 minutes, and a second at 40
    interval: 1m
    input_series:
      - {series: 'calibrant_errors_total{instance="a", code="DATA_LOSS"}', values: _x20 1x19 2x20}
      - {series: 'calibrant_errors_total{instance="a", code="NOT_FOUND"}', values: 1+1x60}
    alert_rule_test:
      - {alertname: CalibrantDataLoss, eval_time: 10m, exp_alerts: []}
      - alertname: CalibrantDataLoss
        eval_time: 20m
        exp_alerts: &damaged
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: a has found damaged data.}
      - {alertname: CalibrantDataLoss, eval_time: 39m, exp_alerts: []}
      - {alertname: CalibrantDataLoss, eval_time: 40m, exp_alerts: *damaged}
      - {alertname: CalibrantDataLoss, eval_time: 56m, exp_alerts: []}

  - name: errors go on at a and b, come once at c, and are the clients' own at d
    interval: 1m
    input_series:
      - {series: 'calibrant_errors_total{instance="a", code="UNAVAILABLE"}', values: 1+1x15}
      - {series: 'calibrant_errors_total{instance="b", code="RESOURCE_EXHAUSTED"}', values: 1+1x15}
      - {series: 'calibrant_errors_total{instance="c", code="INTERNAL"}', values: 1 90x14}
      - {series: 'calibrant_errors_total{instance="c", code="RESOURCE_EXHAUSTED"}', values: 1 9x14}
      - {series: 'calibrant_errors_total{instance="d", code="NOT_FOUND"}', values: 1+50x15}
    alert_rule_test:
      - {alertname: CalibrantCallsFailing, eval_time: 10m, exp_alerts: []}
      - alertname: CalibrantCallsFailing
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, code: UNAVAILABLE}
            exp_annotations: {summary: Calls keep failing with UNAVAILABLE on a.}
      - {alertname: CalibrantLimitReached, eval_time: 10m, exp_alerts: []}
      - alertname: CalibrantLimitReached
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, instance: b}
            exp_annotations: {summary: Clients keep meeting a limit on b. Their error names it.}

  - name: 0.9% of the fleet's batches are refused, and after 20 minutes 2%
    interval: 1m
    input_series:
      - {series: 'calibrant_batches_total{instance="a"}', values: 0+500x40}
      - {series: 'calibrant_batches_total{instance="b"}', values: 0+500x40}
      - {series: 'calibrant_refused_batches_total{instance="a"}', values: 0+9x20 200+20x19}
      - {series: 'calibrant_refused_batches_total{instance="b"}', values: 0x40}
    alert_rule_test:
      - {alertname: CalibrantBatchesRefused, eval_time: 20m, exp_alerts: []}
      - {alertname: CalibrantBatchesRefused, eval_time: 30m, exp_alerts: []}
      - alertname: CalibrantBatchesRefused
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: 2% of batches are refused.}

  - name: surveys stop on a, and take 10 minutes each on b
    interval: 1m
    input_series:
      - {series: 'calibrant_survey_timestamp_seconds{instance="a"}', values: 0x40}
      - {series: 'calibrant_survey_timestamp_seconds{instance="b"}', values: 0x19 600x9 1200x9}
    alert_rule_test:
      - {alertname: CalibrantSurveyStale, eval_time: 35m, exp_alerts: []}
      - alertname: CalibrantSurveyStale
        eval_time: 36m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: The scopes' metrics from a are over 30 minutes old.}

  - name: both replicas leave names out
    interval: 1m
    input_series:
      - {series: 'calibrant_series_capped{instance="a", kind="tensor"}', values: 1x15}
      - {series: 'calibrant_series_capped{instance="b", kind="tensor"}', values: 1x15}
      - {series: 'calibrant_series_capped{instance="a", kind="scope"}', values: 0x15}
    alert_rule_test:
      - {alertname: CalibrantSeriesCapped, eval_time: 14m, exp_alerts: []}
      - alertname: CalibrantSeriesCapped
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: info, kind: tensor}
            exp_annotations: {summary: --max-tensor-series leaves some series out.}

  - name: the survey outgrows its share of memory
    interval: 1m
    input_series:
      - {series: 'calibrant_series_capped{instance="a", kind="survey"}', values: 1x15}
    alert_rule_test:
      - alertname: CalibrantSeriesCapped
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: info, kind: survey}
            exp_annotations: {summary: --max-memory-bytes leaves some series out.}

  - name: two replicas report a bad scope that ends at once, and one at the thresholds that goes on
    interval: 1m
    input_series:
      - series: calibrant_scope_last_seen_timestamp_seconds{instance="a", scope="bad"}
        values: 0x60
      - series: calibrant_scope_last_seen_timestamp_seconds{instance="b", scope="bad"}
        values: 0x60
      - series: calibrant_scope_last_seen_timestamp_seconds{instance="a", scope="good"}
        values: 0+60x60
      - {series: 'calibrant_scope_non_finite_values{instance="a", scope="bad"}', values: 0 3x59}
      - {series: 'calibrant_scope_non_finite_values{instance="b", scope="bad"}', values: 0 3x59}
      - {series: 'calibrant_scope_non_finite_values{instance="a", scope="good"}', values: 0x60}
      - {series: 'calibrant_scope_worst_drift_ratio{instance="a", scope="bad"}', values: 0.11x60}
      - {series: 'calibrant_scope_worst_drift_ratio{instance="b", scope="bad"}', values: 0.11x60}
      - {series: 'calibrant_scope_worst_drift_ratio{instance="a", scope="good"}', values: 0.1x60}
      - {series: 'calibrant_scope_worst_drift_ratio{instance="b", scope="good"}', values: 0.1x60}
      - {series: 'calibrant_scope_worst_clipped_ratio{instance="a", scope="bad"}', values: 0.06x60}
      - {series: 'calibrant_scope_worst_clipped_ratio{instance="b", scope="bad"}', values: 0.06x60}
      - {series: 'calibrant_scope_worst_clipped_ratio{instance="a", scope="good"}', values: 0.05x60}
      - {series: 'calibrant_scope_worst_clipped_ratio{instance="b", scope="good"}', values: 0.05x60}
    alert_rule_test:
      - {alertname: CalibrantNonFiniteValues, eval_time: 0m, exp_alerts: []}
      - alertname: CalibrantNonFiniteValues
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, scope: bad}
            exp_annotations: {summary: "bad/ has NaN or infinite values: 3."}
      - {alertname: CalibrantNonFiniteValues, eval_time: 60m, exp_alerts: []}
      - {alertname: CalibrantDrift, eval_time: 14m, exp_alerts: []}
      - alertname: CalibrantDrift
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, scope: bad}
            exp_annotations: {summary: A name in bad/ is 0.11 from its snapshot.}
      - {alertname: CalibrantDrift, eval_time: 60m, exp_alerts: []}
      - {alertname: CalibrantClipping, eval_time: 14m, exp_alerts: []}
      - alertname: CalibrantClipping
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, scope: bad}
            exp_annotations: {summary: A name in bad/ clips 6%.}
      - {alertname: CalibrantClipping, eval_time: 60m, exp_alerts: []}

  - name: names without a scope alert too
    interval: 1m
    input_series:
      - {series: 'calibrant_scope_last_seen_timestamp_seconds{instance="a"}', values: 0x1}
      - {series: 'calibrant_scope_non_finite_values{instance="a"}', values: 1x1}
    alert_rule_test:
      - alertname: CalibrantNonFiniteValues
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "/ has NaN or infinite values: 1."}

  - name: two replicas report one incident, which links to its page
    interval: 1m
    external_labels: {calibrant_url: "https://calibrant.example"}
    input_series:
      - series: >-
          calibrant_incident_timestamp_seconds{instance="a", scope="run7", kind="spike",
          tensor="run7/mlp#1", step="83", source="host=n1 rank=2"}
        values: 0x60
      - series: >-
          calibrant_incident_timestamp_seconds{instance="b", scope="run7", kind="spike",
          tensor="run7/mlp#1", step="83", source="host=n1 rank=2"}
        values: 0x60
    alert_rule_test:
      - alertname: CalibrantIncident
        eval_time: 0m
        exp_alerts:
          - exp_labels:
              severity: warning
              scope: run7
              kind: spike
              tensor: run7/mlp#1
              step: "83"
              source: host=n1 rank=2
            exp_annotations:
              summary: spike in run7/mlp#1 at step 83 on host=n1 rank=2.
              dashboard_url: https://calibrant.example/incident?name=run7%2Fmlp%231&step=83
      - {alertname: CalibrantIncident, eval_time: 60m, exp_alerts: []}
