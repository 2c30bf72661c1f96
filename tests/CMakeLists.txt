find_package(GTest REQUIRED)
find_package(PostgreSQL REQUIRED)
find_package(SQLite3 REQUIRED)
include(GoogleTest)

add_subdirectory(stand_in)

# Tests spend their time in the libraries, and compile much faster unoptimized.
function(calibrant_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  # An `if` before an assertion is plain enough.
  target_compile_options(${name} PRIVATE -O0 -Wno-dangling-else)
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} GTest::gmock GTest::gtest_main)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  gtest_discover_tests(${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} DISCOVERY_MODE PRE_TEST
                       NO_PRETTY_VALUES PROPERTIES LABELS ${name} TIMEOUT 300)
  # The tests with Cuda in their names skip without a GPU. They run again on the stand-in driver.
  add_dependencies(${name} stand_in)
  gtest_discover_tests(${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} DISCOVERY_MODE PRE_TEST
                       NO_PRETTY_VALUES TEST_FILTER *Cuda* TEST_PREFIX StandIn.
                       PROPERTIES LABELS ${name} TIMEOUT 300
                                  ENVIRONMENT LD_LIBRARY_PATH=${CMAKE_CURRENT_BINARY_DIR}/stand_in)
endfunction()

calibrant_test(kernels_test
  SOURCES
    kernels/backend_blocks_test.cc
    kernels/backend_quantize_test.cc
    kernels/backend_suite.cc
    kernels/backend_summarize_test.cc
    kernels/cpu/cpu_backend_test.cc
    kernels/cuda/device_accumulator_test.cc
    kernels/ranges/range_test.cc
    kernels/scalar/convert_test.cc
    kernels/self_check_test.cc
    kernels/summary/encoding_test.cc
    kernels/summary/histogram_test.cc
    kernels/summary/window_test.cc
    kernels/tensor/selection_test.cc
    kernels/tensor/tensor_test.cc
  LIBRARIES calibrant_kernels)
if(CALIBRANT_CUDA_VERSION)
  find_package(CUDAToolkit REQUIRED)
  target_sources(kernels_test PRIVATE kernels/cuda/driver_test.cc)
  target_include_directories(kernels_test SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
endif()

calibrant_test(core_test
  SOURCES
    common/name_test.cc
    server/core/model_test.cc
    server/core/replicas_test.cc
    server/core/rules_test.cc
    server/core/work_test.cc
    server/detection/monitor_test.cc
    server/devices/open_test.cc
    server/fleet/surveyor_test.cc
    server/ingest/incoming_merge_test.cc
    server/ingest/sent_summary_test.cc
    server/ingest/session_test.cc
    server/limits/pace_test.cc
    server/limits/quota_test.cc
    server/state/tracer_test.cc
    server/store/disk_faults_test.cc
    server/store/store_test.cc
    support/faulty_disk.cc
  LIBRARIES calibrant_core PostgreSQL::PostgreSQL SQLite::SQLite3)

calibrant_test(client_test
  SOURCES
    client/cpp/blocks_test.cc
    client/cpp/cases_test.cc
    client/cpp/client_test.cc
    client/cpp/collector_test.cc
    client/cpp/compute_test.cc
    client/cpp/outage_test.cc
    client/cpp/resend_test.cc
    client/cpp/retries_test.cc
    client/cpp/snapshot_test.cc
    client/cpp/summarize_test.cc
    support/cutting_proxy.cc
  LIBRARIES calibrant_client calibrant_serving)

find_package(spdlog REQUIRED)
add_executable(faulty_server support/cutting_proxy.cc support/faulty_server.cc)
target_compile_options(faulty_server PRIVATE -O0)
target_link_libraries(faulty_server PRIVATE calibrant_serving GTest::gtest spdlog::spdlog)
set_target_properties(faulty_server PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_subdirectory(fuzz)
