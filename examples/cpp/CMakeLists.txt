# Builds against an installed Calibrant; see docs/cpp.md.
cmake_minimum_required(VERSION 3.25)
project(CalibrantExample LANGUAGES CXX)

find_package(Calibrant REQUIRED)

add_executable(calibrate calibrate.cc)
target_link_libraries(calibrate PRIVATE Calibrant::client)
