# Each test_*.py is one ctest test: torch/test_loader.py is python/torch/loader.

if(NOT TARGET shoal_python)
    shoal_leave_out("the Python tests" "SHOAL_PYTHON, which ./dev sets")
    return()
endif()

set(environment "PYTHONPATH=path_list_prepend:${PROJECT_BINARY_DIR}/python"
                "PATH=path_list_prepend:${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" test_*.py)

# The interpreter is not built with the sanitizer, so that is loaded first, and told that what
# Python keeps until it exits is no leak. PyTorch is too slow under it.
if(SHOAL_SANITIZE MATCHES "address" AND CMAKE_C_COMPILER_ID STREQUAL "GNU")
    execute_process(COMMAND ${SHOAL_CC} -print-file-name=libasan.so OUTPUT_VARIABLE runtime
                    OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
    list(APPEND environment "LD_PRELOAD=set:${runtime}" "PYTHONMALLOC=set:malloc"
                            "ASAN_OPTIONS=string_prepend:detect_leaks=0:malloc_context_size=0:quarantine_size_mb=16:")
    list(FILTER files EXCLUDE REGEX "torch|docs|wheel|leaks|layers|stubs")
elseif(SHOAL_SANITIZE)
    return()
endif()

foreach(file IN LISTS files)
    string(REGEX REPLACE "test_([^/]*)\\.py$" "\\1" name "python/${file}")
    shoal_add_test(${name} TIMEOUT 900
                   COMMAND "${SHOAL_PYTHON}" -m pytest -q "${CMAKE_CURRENT_SOURCE_DIR}/${file}")
    set_tests_properties(${name} PROPERTIES ENVIRONMENT_MODIFICATION "${environment}")
endforeach()
