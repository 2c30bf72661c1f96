find_package(GTest REQUIRED)
find_package(PostgreSQL REQUIRED)
find_package(SQLite3 REQUIRED)
include(GoogleTest)

# Tests spend their time in the libraries, and compile much faster unoptimized.
function(calibrant_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  target_compile_options(${name} PRIVATE -O0)
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} GTest::gmock GTest::gtest_main)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  gtest_discover_tests(${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} DISCOVERY_MODE PRE_TEST
                       NO_PRETTY_VALUES PROPERTIES LABELS ${name} TIMEOUT 300)
endfunction()

calibrant_test(kernels_test
  SOURCES
    kernels/backend_quantize_test.cc
    kernels/backend_suite.cc
    kernels/backend_summarize_test.cc
    kernels/cpu/cpu_backend_test.cc
    kernels/cuda/emulated_backend.cc
    kernels/ranges/range_test.cc
    kernels/scalar/convert_test.cc
    kernels/self_check_test.cc
    kernels/summary/encoding_test.cc
    kernels/summary/histogram_test.cc
    kernels/summary/window_test.cc
    kernels/tensor/selection_test.cc
    kernels/tensor/tensor_test.cc
  LIBRARIES calibrant_kernels)
# The device code has `#pragma unroll`.
set_source_files_properties(kernels/cuda/emulated_backend.cc
                            PROPERTIES COMPILE_OPTIONS -Wno-unknown-pragmas)

calibrant_test(core_test
  SOURCES
    common/name_test.cc
    server/device_test.cc
    server/fleet/surveyor_test.cc
    server/ingest/incoming_merge_test.cc
    server/ingest/session_test.cc
    server/limits/quota_test.cc
    server/registry/registry_test.cc
    server/registry/replicas_test.cc
    server/registry/tracer_test.cc
    server/store/disk_faults_test.cc
    server/store/store_test.cc
    support/faulty_disk.cc
  LIBRARIES calibrant_core PostgreSQL::PostgreSQL SQLite::SQLite3)
# An `if` before an assertion is plain enough.
target_compile_options(core_test PRIVATE -Wno-dangling-else)

calibrant_test(client_test
  SOURCES
    client/cpp/cases_test.cc
    client/cpp/client_test.cc
    client/cpp/collector_test.cc
    client/cpp/compute_test.cc
    client/cpp/resend_test.cc
    client/cpp/snapshot_test.cc
    support/cutting_proxy.cc
  LIBRARIES calibrant_client calibrant_serving)

find_package(spdlog REQUIRED)
add_executable(faulty_server support/cutting_proxy.cc support/faulty_server.cc)
target_compile_options(faulty_server PRIVATE -O0)
target_link_libraries(faulty_server PRIVATE calibrant_serving GTest::gtest spdlog::spdlog)
set_target_properties(faulty_server PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_subdirectory(fuzz)
