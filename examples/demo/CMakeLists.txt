add_executable(calibrant-demo main.cc model.cc)
target_compile_options(calibrant-demo PRIVATE -O3)  # Also in a quick build.
target_link_libraries(calibrant-demo PRIVATE calibrant_client)
