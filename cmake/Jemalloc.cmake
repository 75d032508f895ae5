# Shoal's private jemalloc, as the target shoal_jemalloc.
#
# A distribution's jemalloc will not do: it replaces the host's malloc, and its initial-exec TLS
# makes dlopen fail. This one is built while configuring, once for each compiler, target and set of
# options, and is kept in the user's cache for other build directories.

include(ProcessorCount)
include("${CMAKE_CURRENT_LIST_DIR}/JemallocSource.cmake")

# Sets `result` to the arguments of jemalloc's configure script.
function(shoal_jemalloc_options result)
    execute_process(COMMAND ${SHOAL_CC} -dumpmachine OUTPUT_VARIABLE triple
                    OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
    list(JOIN SHOAL_CC " " cc)
    set(options
        --with-jemalloc-prefix=sje_ --with-private-namespace=sje_private_
        --disable-initial-exec-tls --disable-cache-oblivious --disable-cxx --disable-libdl
        --with-malloc-conf=retain:false,narenas:1,tcache:false
        --host=${triple} "CC=${cc}" "AR=${CMAKE_AR}" "NM=${CMAKE_NM}"
        # Empty, so that the environment cannot change what the cache key stands for.
        CFLAGS= CPPFLAGS= LDFLAGS= EXTRA_CFLAGS=-g0)
    if(NOT CMAKE_CROSSCOMPILING)
        list(APPEND options --build=${triple})
    endif()
    if(triple MATCHES "^(aarch64|arm64)")
        # jemalloc refuses a kernel whose pages are larger than its own, and arm64 goes to 64 KiB.
        list(APPEND options --with-lg-page=16)
    endif()
    set(${result} "${options}" PARENT_SCOPE)
endfunction()

function(shoal_run_jemalloc_step scratch)
    execute_process(COMMAND "${CMAKE_COMMAND}" -E env --unset=MAKEFLAGS ${ARGN}
                    WORKING_DIRECTORY "${scratch}/${SHOAL_JEMALLOC_NAME}"
                    OUTPUT_FILE "${scratch}/log" ERROR_FILE "${scratch}/log" RESULT_VARIABLE failed)
    if(failed)
        message(FATAL_ERROR "Building jemalloc failed; see ${scratch}/log")
    endif()
endfunction()

# Builds the archive and its header into `entry`, which appears whole or not at all.
function(shoal_build_jemalloc cache entry options)
    find_program(SHOAL_MAKE NAMES gmake make REQUIRED NO_CMAKE_FIND_ROOT_PATH)
    # jemalloc's makefile cannot work under a path with a space, as the cache's may be.
    execute_process(COMMAND mktemp -d -t shoal-jemalloc.XXXXXX OUTPUT_VARIABLE scratch
                    OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
    shoal_find_jemalloc_tarball("${cache}" "${scratch}" tarball)
    file(ARCHIVE_EXTRACT INPUT "${tarball}" DESTINATION "${scratch}")

    message(STATUS "Building ${SHOAL_JEMALLOC_NAME}, once; this takes about a minute")
    ProcessorCount(jobs)
    if(jobs EQUAL 0)
        set(jobs 1)
    endif()
    shoal_run_jemalloc_step("${scratch}" sh ./configure ${options})
    shoal_run_jemalloc_step("${scratch}" "${SHOAL_MAKE}" -j${jobs} lib/libjemalloc_pic.a)

    set(tree "${scratch}/${SHOAL_JEMALLOC_NAME}")
    file(REMOVE_RECURSE "${entry}" "${entry}.new")
    file(COPY "${tree}/lib/libjemalloc_pic.a" DESTINATION "${entry}.new")
    file(COPY "${tree}/include/jemalloc/jemalloc.h" DESTINATION "${entry}.new/include/jemalloc")
    file(RENAME "${entry}.new" "${entry}")
    file(REMOVE_RECURSE "${scratch}")
endfunction()

function(shoal_add_jemalloc)
    shoal_jemalloc_options(options)
    string(SHA256 key
        "${SHOAL_JEMALLOC_SHA256} ${CMAKE_C_COMPILER_ID} ${CMAKE_C_COMPILER_VERSION} ${options}")
    string(SUBSTRING ${key} 0 16 key)
    set(name ${SHOAL_JEMALLOC_NAME}-${key})

    # The build directory has its own copy, so the cache can be deleted at any time.
    set(copy "${PROJECT_BINARY_DIR}/${name}")
    if(NOT EXISTS "${copy}")
        shoal_cache_directory(cache)
        set(entry "${cache}/${name}")
        file(LOCK "${cache}/jemalloc.lock" GUARD FUNCTION)
        if(NOT EXISTS "${entry}/libjemalloc_pic.a" OR NOT EXISTS "${entry}/include/jemalloc/jemalloc.h")
            shoal_build_jemalloc("${cache}" "${entry}" "${options}")
        endif()
        file(REMOVE_RECURSE "${copy}.new")
        file(COPY "${entry}/" DESTINATION "${copy}.new")
        file(RENAME "${copy}.new" "${copy}")
    endif()

    add_library(shoal_jemalloc STATIC IMPORTED GLOBAL)
    set_target_properties(shoal_jemalloc PROPERTIES
        IMPORTED_LOCATION "${copy}/libjemalloc_pic.a"
        INTERFACE_INCLUDE_DIRECTORIES "${copy}/include")
endfunction()

shoal_add_jemalloc()
