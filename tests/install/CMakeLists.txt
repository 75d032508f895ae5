# Shoal as another project meets it. Each case installs into a temporary prefix of its own.

if(NOT SHOAL_INSTALL OR CMAKE_CROSSCOMPILING)
    return()
endif()

include(CheckLanguage)
check_language(CXX)
find_package(PkgConfig QUIET)
if(NOT CMAKE_CXX_COMPILER OR NOT PKG_CONFIG_FOUND)
    shoal_leave_out("the install tests" "g++ and pkg-config")
    return()
endif()

set(flags "")
if(SHOAL_SANITIZE)
    set(flags -fsanitize=${SHOAL_SANITIZE})
endif()
list(JOIN SHOAL_CC " " cc)
set(environment
    "BUILD=${PROJECT_BINARY_DIR}" "CONFIG=$<CONFIG>" "VERSION=${PROJECT_VERSION}"
    "BINDIR=${CMAKE_INSTALL_BINDIR}" "LIBDIR=${CMAKE_INSTALL_LIBDIR}"
    "INCLUDEDIR=${CMAKE_INSTALL_INCLUDEDIR}" "DATADIR=${CMAKE_INSTALL_DATAROOTDIR}"
    "CMAKE=${CMAKE_COMMAND}" "PKG_CONFIG=${PKG_CONFIG_EXECUTABLE}"
    "CC=${cc}" "CXX=${CMAKE_CXX_COMPILER}" "CFLAGS=${flags}")

function(shoal_add_install_test case)
    shoal_add_test(install/${case} COMMAND bash "${CMAKE_CURRENT_SOURCE_DIR}/check.sh" ${case} ${ARGN})
    set_tests_properties(install/${case} PROPERTIES ENVIRONMENT "${environment}")
endfunction()

foreach(case pkg_config_shared pkg_config_static cmake_package symbols dlopen headers licences)
    shoal_add_install_test(${case})
endforeach()
if(TARGET shoal_cli)
    shoal_add_install_test(command)
endif()
shoal_add_install_test(declared LABELS full)
if(NOT SHOAL_SANITIZE)
    shoal_add_install_test(fully_static)
    shoal_add_install_test(subdirectory LABELS full TIMEOUT 900)
endif()
