# Install rules. The installed tree can be moved: its files find each other by relative paths.

include(CMakePackageConfigHelpers)

install(TARGETS shoal shoal_static EXPORT shoal)
install(DIRECTORY include/shoal TYPE INCLUDE FILES_MATCHING PATTERN "*.h")
install(FILES LICENSE NOTICE DESTINATION "${CMAKE_INSTALL_DATAROOTDIR}/doc/shoal")

if(TARGET shoal_cli)
    file(RELATIVE_PATH bin_to_lib "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
    set_target_properties(shoal_cli PROPERTIES INSTALL_RPATH "$ORIGIN/${bin_to_lib}")
    install(TARGETS shoal_cli)
    install(FILES cli/shoal.1 DESTINATION "${CMAKE_INSTALL_MANDIR}/man1")
    install(FILES cli/shoal.bash RENAME shoal
            DESTINATION "${CMAKE_INSTALL_DATAROOTDIR}/bash-completion/completions")
endif()

set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/shoal")
install(EXPORT shoal NAMESPACE shoal:: FILE shoal-targets.cmake DESTINATION "${package_dir}")
write_basic_package_version_file(shoal-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/shoal-config.cmake "${PROJECT_BINARY_DIR}/shoal-config-version.cmake"
        DESTINATION "${package_dir}")

file(RELATIVE_PATH pc_to_prefix "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_PREFIX}")
string(REGEX REPLACE "/$" "" pc_to_prefix "${pc_to_prefix}")
file(RELATIVE_PATH pc_libdir "${CMAKE_INSTALL_PREFIX}" "${CMAKE_INSTALL_FULL_LIBDIR}")
file(RELATIVE_PATH pc_includedir "${CMAKE_INSTALL_PREFIX}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
list(JOIN SHOAL_STATIC_LINK_FLAGS " " pc_private_libs)
configure_file(cmake/shoal.pc.in shoal.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/shoal.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
