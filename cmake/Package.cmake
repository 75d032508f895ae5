# `cpack` makes one .deb of all that `cmake --install` installs. Configure with the prefix /usr, so
# that the libraries go to the architecture's own folder.

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Shoal Authors")
set(CPACK_PACKAGE_DESCRIPTION
    "The shoal command, and the C library with its headers: shared and static,\nfor CMake and pkg-config.")
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libs)
set(CPACK_DEBIAN_COMPRESSION_TYPE xz)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
# Only a static link needs these.
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "libjansson-dev, libnuma-dev, liburing-dev")

include(CPack)
