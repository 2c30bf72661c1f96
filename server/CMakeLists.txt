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
  devices/open.cc
  devices/race.cc
  exports/entries.cc
  exports/export.cc
  exports/formats.cc
  exports/members.cc
  exports/parameters.cc
  exports/safetensors_writer.cc
  exports/warnings.cc
  fleet/health.cc
  fleet/scope_view.cc
  fleet/survey.cc
  fleet/survey_thread.cc
  fleet/surveyor.cc
  ingest/held_tensor.cc
  ingest/incoming_batch.cc
  ingest/incoming_merge.cc
  ingest/sent_summary.cc
  ingest/session.cc
  limits/quota.cc
  limits/stall_watch.cc
  registry/batch.cc
  registry/merge.cc
  registry/reading.cc
  registry/reads.cc
  registry/registry.cc
  registry/scopes.cc
  registry/source_table.cc
  registry/tensor_cache.cc
  registry/tensor_state.cc
  registry/tensor_table.cc
  registry/tensor_table_sync.cc
  registry/tracer.cc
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

find_file(CHART_JS chart.min.js PATHS /usr/share/javascript/chart.js NO_DEFAULT_PATH REQUIRED)
file(GLOB pages CONFIGURE_DEPENDS http/static/*)
list(APPEND pages ${CHART_JS})
set(embed ${PROJECT_SOURCE_DIR}/cmake/Embed.cmake)
add_custom_command(
  OUTPUT embedded.cc
  COMMAND ${CMAKE_COMMAND} "-DFILES=${pages}" -DOUTPUT=embedded.cc -P ${embed}
  DEPENDS ${pages} ${embed}
  VERBATIM)

add_library(calibrant_serving
  embedded.cc
  endpoint.cc
  http/api.cc
  http/fleet_json.cc
  http/http_server.cc
  http/query.cc
  http/static_files.cc
  metrics/fleet_metrics.cc
  metrics/metrics.cc
  rpc/backup_reactors.cc
  rpc/service.cc
  rpc/stream_reactor.cc
  rpc/worker_pool.cc
  server.cc)
set_source_files_properties(embedded.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(calibrant_serving
  PUBLIC calibrant_core
  PRIVATE absl::strings calibrant_grpc calibrant_json ${GRPC_REFLECTION} PkgConfig::gnutls
          PkgConfig::microhttpd PkgConfig::prometheus spdlog::spdlog)

add_executable(calibrant-server flags.cc main.cc)
target_compile_definitions(calibrant-server PRIVATE CALIBRANT_VERSION="${PROJECT_VERSION}")
target_link_libraries(calibrant-server
  PRIVATE calibrant_serving absl::synchronization absl::time CLI11::CLI11 spdlog::spdlog)
