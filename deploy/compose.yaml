# Two servers on one PostgreSQL, with Prometheus and Grafana. Run make-secrets first.
name: calibrant

x-confined: &confined
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-server: &server
  <<: *confined
  build:
    context: ..
    args: {BASE: cpu}
  # libpq refuses a password file that others may read, as they may a Compose secret.
  entrypoint:
    - sh
    - -c
    - PGPASSWORD=$$(cat /run/secrets/postgres.password) exec calibrant-server "$$@"
    - calibrant-server
  environment:
    CALIBRANT_STORE: postgresql://calibrant@postgres/calibrant
    CALIBRANT_TLS_CERT: /run/secrets/server.crt
    CALIBRANT_TLS_KEY: /run/secrets/server.key
    CALIBRANT_TOKENS: /run/secrets/tokens.json
    CALIBRANT_MAX_MEMORY_BYTES: 8GiB
    # Without a value, it is taken from the shell if it is set there.
    CALIBRANT_TENSOR_METRICS:
  mem_limit: 12g
  secrets: [postgres.password, server.crt, server.key, tokens.json]
  read_only: true
  # Backups spool the whole store here, so it is on disk.
  volumes: [/tmp]
  networks: [default, database]
  stop_grace_period: 20s
  depends_on:
    postgres: {condition: service_healthy}

services:
  calibrant-1:
    <<: *server
    ports: ["127.0.0.1:7807:7807", "127.0.0.1:7808:7808"]

  calibrant-2:
    <<: *server
    ports: ["127.0.0.1:7817:7807", "127.0.0.1:7818:7808"]

  postgres:
    <<: *confined
    image: postgres:17
    user: postgres
    environment:
      POSTGRES_USER: calibrant
      POSTGRES_PASSWORD_FILE: /run/secrets/postgres.password
    secrets: [postgres.password]
    volumes: ["postgres:/var/lib/postgresql/data"]
    networks: [database]
    shm_size: 256m
    healthcheck:
      # Over TCP, because the server that sets up a new database listens on a socket alone.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=calibrant]
      interval: 5s
      start_period: 60s

  # It asks for no password, so its port is not published.
  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    secrets: [ca.crt, metrics.token]
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  grafana:
    <<: *confined
    image: grafana/grafana:12.1.1
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /run/secrets/grafana.password
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    secrets: [grafana.password]
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/datasource.yaml:ro
      - ./grafana/provider.yaml:/etc/grafana/provisioning/dashboards/provider.yaml:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]

networks:
  database: {internal: true}

volumes:
  grafana:
  postgres:
  prometheus:

secrets:
  ca.crt: {file: secrets/ca.crt}
  grafana.password: {file: secrets/grafana.password}
  metrics.token: {file: secrets/metrics.token}
  postgres.password: {file: secrets/postgres.password}
  server.crt: {file: secrets/server.crt}
  server.key: {file: secrets/server.key}
  tokens.json: {file: secrets/tokens.json}
