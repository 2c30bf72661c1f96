add_library(calibrant_client
  answer_reader.cc
  backup.cc
  batch_ledger.cc
  batch_stream.cc
  block_pool.cc
  client.cc
  collector.cc
  connection.cc
  host_copy.cc
  known_settings.cc
  observe.cc
  observe_call.cc
  ops.cc
  outgoing_batch.cc
  replicas.cc
  resend_queue.cc
  retries.cc
  scope_calls.cc
  stream_loop.cc)
target_include_directories(calibrant_client PUBLIC $<INSTALL_INTERFACE:include>)
target_link_libraries(calibrant_client
  PUBLIC calibrant_types
  PRIVATE calibrant_common calibrant_grpc Threads::Threads)
set_target_properties(calibrant_client PROPERTIES EXPORT_NAME client)
add_library(Calibrant::client ALIAS calibrant_client)
