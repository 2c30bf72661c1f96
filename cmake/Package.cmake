# The Debian package: both programs and a systemd service. scripts/deb builds it.

if(NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()

# These suit no prefix but /usr, so a plain install leaves them out.
set(debian ${PROJECT_SOURCE_DIR}/deploy/debian)
install(FILES ${debian}/calibrant.service DESTINATION lib/systemd/system
        COMPONENT service EXCLUDE_FROM_ALL)
# Only root reads it, since it may hold a password.
install(FILES ${debian}/calibrant.default DESTINATION /etc/default RENAME calibrant
        PERMISSIONS OWNER_READ OWNER_WRITE COMPONENT service EXCLUDE_FROM_ALL)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_NAME calibrant)
set(CPACK_PACKAGE_CONTACT "The Calibrant project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "gRPC service that finds quantization ranges")
set(CPACK_PACKAGE_DESCRIPTION "\
Calibrant keeps statistics of the tensors that workers stream to it, and
answers with quantization ranges and fake-quantized tensors. This package
holds the server and the command.")
set(CPACK_INSTALL_CMAKE_PROJECTS
    ${PROJECT_BINARY_DIR} ${PROJECT_NAME} programs /
    ${PROJECT_BINARY_DIR} ${PROJECT_NAME} service /)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_STRIP_FILES ON)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_DEPENDS passwd)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA
    ${debian}/conffiles ${debian}/postinst ${debian}/postrm ${debian}/prerm)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
include(CPack)
