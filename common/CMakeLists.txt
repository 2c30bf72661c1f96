add_library(calibrant_common
  accumulator.cc
  answers.cc
  assembler.cc
  background_drain.cc
  batch_view.cc
  chunks.cc
  description.cc
  fake_quantize.cc
  gpu_summary.cc
  incident.cc
  name.cc
  protos.cc
  settings.cc
  stats_table.cc
  tensor_source.cc
  trace.cc
  trace_protos.cc)
target_link_libraries(calibrant_common PUBLIC calibrant_protos calibrant_kernels)

find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)
find_library(CSV_LIBRARY csv REQUIRED)
pkg_check_modules(zip REQUIRED IMPORTED_TARGET libzip)

add_library(calibrant_json json.cc)
target_link_libraries(calibrant_json PUBLIC calibrant_common nlohmann_json::nlohmann_json)

add_library(calibrant_files
  files/checkpoint.cc
  files/file.cc
  files/fp8.cc
  files/gzip.cc
  files/npy.cc
  files/npz.cc
  files/safetensors.cc
  files/tensor_file.cc
  files/text.cc
  files/text_layout.cc
  files/text_rows.cc)
target_link_libraries(calibrant_files
  PUBLIC calibrant_common
  PRIVATE absl::strings nlohmann_json::nlohmann_json PkgConfig::zip ZLIB::ZLIB ${CSV_LIBRARY})
