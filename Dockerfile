# docker build -t calibrant .                         with CUDA
# docker build -t calibrant --build-arg BASE=cpu .    without
ARG BASE=cuda
ARG CUDA_VERSION=13.0.1

FROM nvidia/cuda:${CUDA_VERSION}-devel-ubuntu24.04 AS build-cuda
# The server links no CUDA library, so the smallest variant will do.
FROM nvidia/cuda:${CUDA_VERSION}-base-ubuntu24.04 AS runtime-cuda
FROM mambaorg/micromamba:2.3.3 AS micromamba
FROM debian:12-slim AS build-cpu
FROM debian:12-slim AS runtime-cpu

# hadolint ignore=DL3006
FROM build-${BASE} AS build
# The image faces the network, so it has a current gRPC and not the distribution's.
COPY --from=micromamba /bin/micromamba /usr/local/bin/micromamba
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/root/.cache/ccache \
    package=$(scripts/deb --current-grpc) && mv "$package" /calibrant.deb

# hadolint ignore=DL3006
FROM runtime-${BASE}
COPY --from=build /calibrant.deb /tmp/calibrant.deb
# The user comes before the package, to have a fixed number for volumes and for Kubernetes.
# Versions are not pinned, because a distribution withdraws those that it has replaced.
# hadolint ignore=DL3008
RUN groupadd --gid 10001 calibrant \
    && useradd --uid 10001 --gid 10001 --no-log-init --home-dir /var/lib/calibrant \
        --shell /usr/sbin/nologin calibrant \
    && install -d -o calibrant -g calibrant -m 750 /var/lib/calibrant \
    && apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates curl /tmp/calibrant.deb \
    && rm -rf /tmp/calibrant.deb /var/lib/apt/lists/*
COPY --chmod=755 deploy/health-check /usr/local/bin/calibrant-health-check

ENV CALIBRANT_LISTEN=0.0.0.0:7807 \
    CALIBRANT_HTTP=0.0.0.0:7808 \
    CALIBRANT_STORE=/var/lib/calibrant/calibrant.db
USER 10001:10001
WORKDIR /var/lib/calibrant
EXPOSE 7807 7808
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD ["calibrant-health-check"]
ENTRYPOINT ["calibrant-server"]
