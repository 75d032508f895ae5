# Shoal's collectives against OpenMPI's.

find_package(PkgConfig QUIET)
if(PKG_CONFIG_FOUND)
    pkg_check_modules(SHOAL_OPENMPI QUIET IMPORTED_TARGET ompi-c)
endif()
find_program(SHOAL_MPIRUN NAMES mpirun.openmpi mpirun)
if(NOT SHOAL_OPENMPI_FOUND OR NOT SHOAL_MPIRUN)
    shoal_leave_out("the comparison with OpenMPI" "libopenmpi-dev and openmpi-bin")
    return()
endif()

add_executable(test_openmpi compare.c)
target_link_libraries(test_openmpi PRIVATE shoal_internal PkgConfig::SHOAL_OPENMPI)
set_target_properties(test_openmpi PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")

foreach(ranks 2 3 5 8)
    shoal_add_test(openmpi/${ranks} LABELS full COMMAND
        "${CMAKE_CURRENT_SOURCE_DIR}/run.sh" "${SHOAL_MPIRUN}" ${ranks} $<TARGET_FILE:test_openmpi>)
endforeach()
