# A libcuda.so.1 that runs the kernels on the CPU. Put its directory on LD_LIBRARY_PATH to use it.
add_library(stand_in SHARED driver.cc emulated_kernels.cc)
if(CALIBRANT_SANITIZE MATCHES thread)
  target_sources(stand_in PRIVATE block_on_threads.cc)
else()
  target_sources(stand_in PRIVATE block_on_fibers.cc)
  # Only there for clang-tidy.
  add_library(block_on_threads OBJECT EXCLUDE_FROM_ALL block_on_threads.cc)
  target_include_directories(block_on_threads PRIVATE ${PROJECT_SOURCE_DIR})
endif()
target_include_directories(stand_in PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(stand_in PRIVATE Threads::Threads)
set_target_properties(stand_in PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
# Device code has `#pragma unroll`, and reads values through vectors of words.
set_source_files_properties(emulated_kernels.cc PROPERTIES
                            COMPILE_OPTIONS "-O1;-Wno-unknown-pragmas;-fno-strict-aliasing")
