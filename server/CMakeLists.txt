find_package(CLI11 REQUIRED)
find_package(spdlog REQUIRED)
find_package(SQLite3 REQUIRED)
pkg_check_modules(microhttpd REQUIRED IMPORTED_TARGET libmicrohttpd)
pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET prometheus-cpp-core)
find_library(GRPC_REFLECTION grpc++_reflection REQUIRED)

# The state and its rules, without a network.
add_library(calibrant_core
  device.cc
  exports/export.cc
  exports/formats.cc
  exports/safetensors_writer.cc
  ingest/held_tensor.cc
  ingest/incoming_batch.cc
  ingest/incoming_merge.cc
  ingest/session.cc
  registry/batch.cc
  registry/merge.cc
  registry/reading.cc
  registry/registry.cc
  registry/snapshots.cc
  registry/tensor_state.cc
  registry/tensor_table.cc
  registry/writer_table.cc
  store/file_lock.cc
  store/sqlite_connection.cc
  store/sqlite_schema.cc
  store/sqlite_store.cc)
target_link_libraries(calibrant_core
  PUBLIC calibrant_common calibrant_kernels
  PRIVATE calibrant_json spdlog::spdlog SQLite::SQLite3)

add_library(calibrant_serving
  endpoint.cc
  http/http_server.cc
  metrics/metrics.cc
  rpc/handlers.cc
  rpc/service.cc
  rpc/stream_reactor.cc
  rpc/tensor_handlers.cc
  rpc/worker_pool.cc
  server.cc)
target_link_libraries(calibrant_serving
  PUBLIC calibrant_core
  PRIVATE calibrant_grpc ${GRPC_REFLECTION} PkgConfig::microhttpd PkgConfig::prometheus spdlog::spdlog)

add_executable(calibrant-server main.cc)
target_compile_definitions(calibrant-server PRIVATE CALIBRANT_VERSION="${PROJECT_VERSION}")
target_link_libraries(calibrant-server PRIVATE calibrant_serving absl::synchronization CLI11::CLI11 spdlog::spdlog)
