find_package(CLI11 REQUIRED)
find_package(PostgreSQL 14 REQUIRED)
find_package(spdlog REQUIRED)
find_package(SQLite3 REQUIRED)
pkg_check_modules(gnutls REQUIRED IMPORTED_TARGET gnutls)
pkg_check_modules(microhttpd REQUIRED IMPORTED_TARGET libmicrohttpd)
pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET prometheus-cpp-core)
find_library(GRPC_REFLECTION grpc++_reflection REQUIRED)

# The state and its rules, without a network.
add_library(calibrant_core
  access/authorize.cc
  access/credentials.cc
  access/rights.cc
  access/tokens.cc
  device.cc
  exports/export.cc
  exports/formats.cc
  exports/safetensors_writer.cc
  ingest/held_tensor.cc
  ingest/incoming_batch.cc
  ingest/incoming_merge.cc
  ingest/session.cc
  limits/quota.cc
  limits/stall_watch.cc
  registry/batch.cc
  registry/merge.cc
  registry/reading.cc
  registry/reads.cc
  registry/registry.cc
  registry/scopes.cc
  registry/tensor_cache.cc
  registry/tensor_state.cc
  registry/tensor_table.cc
  registry/tensor_table_sync.cc
  registry/writer_table.cc
  rpc/handlers.cc
  rpc/tensor_handlers.cc
  store/backup.cc
  store/commit.cc
  store/file_lock.cc
  store/postgres_connection.cc
  store/schema.cc
  store/scopes.cc
  store/sqlite_connection.cc
  store/store.cc
  store/tensor_loader.cc)
target_link_libraries(calibrant_core
  PUBLIC calibrant_common calibrant_kernels
  PRIVATE absl::strings calibrant_json PkgConfig::gnutls PostgreSQL::PostgreSQL spdlog::spdlog
          SQLite::SQLite3)

add_library(calibrant_serving
  endpoint.cc
  http/http_server.cc
  metrics/metrics.cc
  rpc/backup_reactors.cc
  rpc/service.cc
  rpc/stream_reactor.cc
  rpc/worker_pool.cc
  server.cc)
target_link_libraries(calibrant_serving
  PUBLIC calibrant_core
  PRIVATE calibrant_grpc ${GRPC_REFLECTION} PkgConfig::gnutls PkgConfig::microhttpd
          PkgConfig::prometheus spdlog::spdlog)

add_executable(calibrant-server flags.cc main.cc)
target_compile_definitions(calibrant-server PRIVATE CALIBRANT_VERSION="${PROJECT_VERSION}")
target_link_libraries(calibrant-server
  PRIVATE calibrant_serving absl::synchronization absl::time CLI11::CLI11 spdlog::spdlog)
