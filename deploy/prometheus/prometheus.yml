global:
  scrape_interval: 15s
  evaluation_interval: 15s
  external_labels:
    calibrant_url: https://localhost:7808  # Where an incident's alert links to.

rule_files: [rules.yml]

scrape_configs:
  - job_name: calibrant
    scheme: https
    tls_config:
      ca_file: /run/secrets/ca.crt
    authorization:
      credentials_file: /run/secrets/metrics.token
    static_configs:
      - targets: ["calibrant-1:7808", "calibrant-2:7808"]
