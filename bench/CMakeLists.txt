# shoal-bench. A rival whose library is missing is left out, and reported when its turn comes.

enable_language(CXX)
find_package(PkgConfig QUIET)
if(PKG_CONFIG_FOUND)
    pkg_check_modules(SHOAL_GBENCH QUIET IMPORTED_TARGET benchmark)
    pkg_check_modules(SHOAL_OPENMPI QUIET IMPORTED_TARGET ompi-c)
endif()
if(NOT SHOAL_GBENCH_FOUND)
    shoal_leave_out("the benchmarks" "libbenchmark-dev and pkg-config")
    return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.c python/*.c runner/*.c runner/*.cc shoal/*.c)
add_executable(shoal-bench ${sources} rivals/mailbox.c rivals/mutex.c rivals/network.c
               rivals/plain_io.c
               rivals/socket.c)
target_include_directories(shoal-bench PRIVATE "${PROJECT_SOURCE_DIR}")
target_link_libraries(shoal-bench PRIVATE shoal::shoal shoal_dependencies PkgConfig::SHOAL_GBENCH)
target_compile_definitions(shoal-bench PRIVATE "SCRIPTS=\"${CMAKE_CURRENT_SOURCE_DIR}/python\"")
# The loops that write and check data are timed too, and gcc vectorises them only at -O3.
target_compile_options(shoal-bench PRIVATE $<$<COMPILE_LANGUAGE:C>:-O3>)

# Debian gives the plain name to whichever MPI is the default.
find_program(SHOAL_MPIRUN NAMES mpirun.openmpi mpirun)
if(SHOAL_OPENMPI_FOUND AND SHOAL_MPIRUN)
    target_sources(shoal-bench PRIVATE rivals/openmpi.c)
    target_compile_definitions(shoal-bench PRIVATE "MPIRUN=\"${SHOAL_MPIRUN}\"")
    target_link_libraries(shoal-bench PRIVATE PkgConfig::SHOAL_OPENMPI)
else()
    shoal_leave_out("the rival openmpi" "libopenmpi-dev and openmpi-bin")
endif()

find_package(iceoryx_binding_c QUIET)
if(iceoryx_binding_c_FOUND)
    target_sources(shoal-bench PRIVATE rivals/iceoryx.c)
    target_link_libraries(shoal-bench PRIVATE iceoryx_binding_c::iceoryx_binding_c)
else()
    shoal_leave_out("the rival iceoryx" "iceoryx and libiceoryx-binding-c-dev")
endif()

find_path(SHOAL_CK_INCLUDE_DIR ck_ring.h)
if(SHOAL_CK_INCLUDE_DIR)
    target_sources(shoal-bench PRIVATE rivals/ck_ring.c)
    target_include_directories(shoal-bench SYSTEM PRIVATE "${SHOAL_CK_INCLUDE_DIR}")
else()
    shoal_leave_out("the rival ck_ring" libck-dev)
endif()

find_path(SHOAL_CUCKOO_INCLUDE_DIR libcuckoo/cuckoohash_map.hh)
if(SHOAL_CUCKOO_INCLUDE_DIR)
    target_sources(shoal-bench PRIVATE rivals/libcuckoo.c rivals/libcuckoo_map.cc)
    target_include_directories(shoal-bench SYSTEM PRIVATE "${SHOAL_CUCKOO_INCLUDE_DIR}")
    set_source_files_properties(rivals/libcuckoo_map.cc PROPERTIES COMPILE_OPTIONS -O3)
else()
    shoal_leave_out("the rival libcuckoo" libcuckoo-dev)
endif()
