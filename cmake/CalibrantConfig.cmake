# find_package(Calibrant) gives the target Calibrant::client.
include(CMakeFindDependencyMacro)
find_dependency(absl)
find_dependency(fmt)
find_dependency(hwy)
find_dependency(PkgConfig)
find_dependency(Protobuf)
find_dependency(Threads)
pkg_check_modules(grpcpp REQUIRED QUIET IMPORTED_TARGET grpc++)

include(${CMAKE_CURRENT_LIST_DIR}/CalibrantTargets.cmake)
