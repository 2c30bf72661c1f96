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
  core/upkeep.cc
  detection/incidents.cc
  detection/monitor.cc
  detection/other_sources.cc
  detection/own_past.cc
  detection/spread.cc
  detection/step_history.cc
  detection/symptom.cc
  devices/open.cc
  devices/race.cc
  exports/entries.cc
  exports/export.cc
  exports/formats.cc
  exports/imatrix.cc
  exports/members.cc
  exports/parameters.cc
  exports/safetensors_writer.cc
  exports/warnings.cc
  fleet/census.cc
  fleet/health.cc
  fleet/scope_view.cc
  fleet/survey.cc
  fleet/survey_thread.cc
  fleet/surveyor.cc
  ingest/answer.cc
  ingest/held_tensor.cc
  ingest/incoming_batch.cc
  ingest/incoming_merge.cc
  ingest/sent_summary.cc
  ingest/session.cc
  journal/delta.cc
  journal/group.cc
  journal/journal.cc
  journal/source_table.cc
  journal/store_health.cc
  journal/writer.cc
  limits/pace.cc
  limits/quota.cc
  limits/stall_watch.cc
  queries/describe.cc
  queries/queries.cc
  rpc/handlers.cc
  rpc/tensor_handlers.cc
  rpc/worker_pool.cc
  scopes/scopes.cc
  state/field_coding.cc
  state/monitor_coding.cc
  state/outline.cc
  state/piece_reading.cc
  state/piece_writing.cc
  state/record.cc
  state/tiles.cc
  state/tracer.cc
  store/backup.cc
  store/client_rows.cc
  store/commit.cc
  store/connection_pool.cc
  store/file_lock.cc
  store/fold_rows.cc
  store/postgres_connection.cc
  store/postgres_session.cc
  store/schema.cc
  store/scope_rows.cc
  store/snapshot_rows.cc
  store/sqlite_connection.cc
  store/store.cc
  store/sweep_rows.cc
  store/tensor_rows.cc
  store/version_1.cc
  tensors/batch.cc
  tensors/editor.cc
  tensors/editor_merge.cc
  tensors/folder.cc
  tensors/live_tensor.cc
  tensors/loader.cc
  tensors/merge.cc
  tensors/stored_tiles.cc
  tensors/tensor_cache.cc)
target_link_libraries(calibrant_core
  PUBLIC calibrant_common
  PRIVATE absl::strings calibrant_json calibrant_store_protos PkgConfig::gnutls
          PostgreSQL::PostgreSQL spdlog::spdlog SQLite::SQLite3)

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
  access/endpoint.cc
  app/server.cc
  http/api.cc
  http/choices.cc
  http/fleet_json.cc
  http/heat_maps.cc
  http/http_server.cc
  http/incident_api.cc
  http/query.cc
  http/scope_api.cc
  http/static_files.cc
  http/tensor_api.cc
  metrics/fleet_metrics.cc
  metrics/metrics.cc
  rpc/backup_reactors.cc
  rpc/service.cc
  rpc/stream_reactor.cc)
set_source_files_properties(embedded.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(calibrant_serving
  PUBLIC calibrant_core
  PRIVATE absl::strings calibrant_grpc calibrant_json ${GRPC_REFLECTION} PkgConfig::gnutls
          PkgConfig::microhttpd PkgConfig::prometheus spdlog::spdlog)

add_executable(calibrant-server app/flags.cc app/main.cc)
target_compile_definitions(calibrant-server PRIVATE CALIBRANT_VERSION="${PROJECT_VERSION}")
target_link_libraries(calibrant-server
  PRIVATE calibrant_serving absl::synchronization absl::time CLI11::CLI11 spdlog::spdlog)
