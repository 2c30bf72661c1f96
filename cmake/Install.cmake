# Installs both programs, and the C++ SDK as the CMake package Calibrant.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

if(CALIBRANT_BUNDLED_LIBRARIES)
  set_target_properties(calibrant calibrant-server PROPERTIES INSTALL_RPATH $ORIGIN/../lib/calibrant)
  install(TARGETS calibrant calibrant-server RUNTIME_DEPENDENCY_SET bundled COMPONENT programs)
  install(RUNTIME_DEPENDENCY_SET bundled DESTINATION lib/calibrant COMPONENT programs
          POST_INCLUDE_REGEXES ^${CALIBRANT_BUNDLED_LIBRARIES}/ POST_EXCLUDE_REGEXES .)
else()
  install(TARGETS calibrant calibrant-server COMPONENT programs)
endif()
install(TARGETS calibrant_client calibrant_common calibrant_cpu calibrant_cuda calibrant_grpc
                calibrant_kernels calibrant_protos calibrant_types
        EXPORT CalibrantTargets)
install(DIRECTORY protos/calibrant/v1 DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/calibrant)

# Installs a header and all that it includes under calibrant/, so that the SDK
# claims no name like common/ in a user's include path.
function(calibrant_install_header header)
  set(source ${PROJECT_SOURCE_DIR}/${header})
  get_property(seen DIRECTORY PROPERTY CMAKE_CONFIGURE_DEPENDS)
  if(source IN_LIST seen)
    return()
  endif()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})

  file(READ ${source} text)
  string(REGEX MATCHALL "\"(client|common|kernels)/[^\"]+" includes "${text}")
  foreach(include IN LISTS includes)
    string(SUBSTRING ${include} 1 -1 include)
    calibrant_install_header(${include})
  endforeach()
  string(REGEX REPLACE "\"(common|kernels)/" "\"calibrant/\\1/" text "${text}")
  string(REPLACE "\"client/cpp/" "\"calibrant/" text "${text}")
  string(REGEX REPLACE "^client/cpp/" "" installed ${header})
  file(WRITE ${PROJECT_BINARY_DIR}/include/calibrant/${installed} "${text}")
endfunction()

calibrant_install_header(client/cpp/client.h)
install(DIRECTORY ${PROJECT_BINARY_DIR}/include/calibrant DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/Calibrant)
install(EXPORT CalibrantTargets NAMESPACE Calibrant:: DESTINATION ${package_dir})
write_basic_package_version_file(CalibrantConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/CalibrantConfig.cmake ${PROJECT_BINARY_DIR}/CalibrantConfigVersion.cmake
        DESTINATION ${package_dir})
