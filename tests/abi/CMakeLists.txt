if(SHOAL_SANITIZE OR CMAKE_CROSSCOMPILING)
    return()
endif()

shoal_add_test(abi/null LABELS full
               COMMAND python3 "${CMAKE_CURRENT_SOURCE_DIR}/test_null.py" $<TARGET_FILE:shoal>)

# The records are of gcc's debug information.
if(NOT CMAKE_C_COMPILER_ID STREQUAL "GNU" OR NOT CMAKE_BUILD_TYPE MATCHES "Deb")
    return()
endif()

find_program(SHOAL_ABIDIFF abidiff)
if(NOT SHOAL_ABIDIFF)
    shoal_leave_out("the check of the ABI" abigail-tools)
    return()
endif()

shoal_add_test(abi/released LABELS full
               COMMAND python3 "${CMAKE_CURRENT_SOURCE_DIR}/check.py" $<TARGET_FILE:shoal>)
shoal_add_test(abi/check LABELS full COMMAND python3 -B "${CMAKE_CURRENT_SOURCE_DIR}/test_check.py")
