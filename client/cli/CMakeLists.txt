find_package(CLI11 REQUIRED)


add_executable(calibrant
  arguments.cc
  inputs.cc
  json.cc
  main.cc
  progress.cc
  quantize.cc
  recipe_flags.cc
  report.cc
  sketch.cc
  tables.cc)
set_source_files_properties(arguments.cc
  PROPERTIES COMPILE_DEFINITIONS CALIBRANT_VERSION="${PROJECT_VERSION}")
target_link_libraries(calibrant
  PRIVATE calibrant_client calibrant_files calibrant_json CLI11::CLI11)
