find_package(Protobuf REQUIRED)
if(CALIBRANT_BUNDLED_LIBRARIES)
  # pkg-config takes minutes over the dependencies of a current Abseil.
  find_package(gRPC CONFIG REQUIRED GLOBAL)
  set(CALIBRANT_GRPC_LIBRARY gRPC::grpc++ CACHE INTERNAL "")
else()
  pkg_check_modules(grpcpp REQUIRED IMPORTED_TARGET GLOBAL grpc++)
  set(CALIBRANT_GRPC_LIBRARY PkgConfig::grpcpp CACHE INTERNAL "")
endif()
find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)

set(protos backup calibrant incident moments ops recipe scope stats stream tensor trace)
set(out ${CMAKE_CURRENT_BINARY_DIR})
list(TRANSFORM protos PREPEND calibrant/v1/)
list(TRANSFORM protos APPEND .proto OUTPUT_VARIABLE inputs)
list(TRANSFORM protos REPLACE ".+" "${out}/\\0.pb.cc" OUTPUT_VARIABLE sources)
list(TRANSFORM protos REPLACE ".+" "${out}/\\0.pb.h" OUTPUT_VARIABLE headers)
set(service ${out}/calibrant/v1/calibrant.grpc.pb)

add_custom_command(
  OUTPUT ${sources} ${headers} ${service}.cc ${service}.h
  COMMAND protobuf::protoc -I. --cpp_out=${out} ${inputs}
  COMMAND protobuf::protoc -I. --grpc_out=${out} --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN}
          calibrant/v1/calibrant.proto
  DEPENDS ${inputs}
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})

set(piece ${out}/calibrant/store/piece.pb)
add_custom_command(
  OUTPUT ${piece}.cc ${piece}.h
  COMMAND protobuf::protoc -I. --cpp_out=${out} calibrant/store/piece.proto
  DEPENDS calibrant/store/piece.proto ${inputs}
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})

add_custom_target(calibrant_generated DEPENDS ${headers} ${service}.h ${piece}.h)

# protoc gives the same names to things in each file.
set(CMAKE_UNITY_BUILD OFF)

# The messages apart from the service, so that most code never sees gRPC.
add_library(calibrant_protos ${sources} ${headers})
target_include_directories(calibrant_protos SYSTEM PUBLIC $<BUILD_INTERFACE:${out}>)
target_link_libraries(calibrant_protos PUBLIC protobuf::libprotobuf)
add_dependencies(calibrant_protos calibrant_generated)

add_library(calibrant_grpc ${service}.cc)
if(NOT CALIBRANT_QUICK)
  target_compile_options(calibrant_grpc PRIVATE -O1)  # The stubs only pass each call on to gRPC.
endif()
target_link_libraries(calibrant_grpc PUBLIC calibrant_protos ${CALIBRANT_GRPC_LIBRARY})

# What only the server's store holds.
add_library(calibrant_store_protos ${piece}.cc ${piece}.h)
target_link_libraries(calibrant_store_protos PUBLIC calibrant_protos)
