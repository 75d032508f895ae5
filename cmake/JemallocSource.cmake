# Finds jemalloc's release tarball. Whatever its origin, it is used only if its hash is right.

set(SHOAL_JEMALLOC_VERSION 5.3.0)
set(SHOAL_JEMALLOC_SHA256 2db82d1e7119df3e71b7640219b6dfe84789bc0537983c3b7ac4f7189aecfeaa)
set(SHOAL_JEMALLOC_NAME jemalloc-${SHOAL_JEMALLOC_VERSION})

set(SHOAL_JEMALLOC_TARBALL "$ENV{SHOAL_JEMALLOC_TARBALL}" CACHE FILEPATH
    "A local ${SHOAL_JEMALLOC_NAME}.tar.bz2, for builds without a network")
set(SHOAL_JEMALLOC_URL
    "https://github.com/jemalloc/jemalloc/releases/download/${SHOAL_JEMALLOC_VERSION}/${SHOAL_JEMALLOC_NAME}.tar.bz2"
    CACHE STRING "Where to download jemalloc from when the distribution does not have it")

# Only a source distribution has this file: it is never committed.
set(SHOAL_JEMALLOC_CARRIED "${PROJECT_SOURCE_DIR}/third_party/${SHOAL_JEMALLOC_NAME}.tar.bz2")

# Sets `result` to the user's cache, or to a folder of this build if that cannot be written.
function(shoal_cache_directory result)
    set(cache "$ENV{HOME}/.cache/shoal")
    if(IS_ABSOLUTE "$ENV{XDG_CACHE_HOME}")
        set(cache "$ENV{XDG_CACHE_HOME}/shoal")
    endif()
    execute_process(COMMAND sh -c [[mkdir -p "$0" && test -w "$0"]] "${cache}"
                    RESULT_VARIABLE failed ERROR_QUIET)
    if(failed)
        set(cache "${PROJECT_BINARY_DIR}/cache")
    endif()
    set(${result} "${cache}" PARENT_SCOPE)
endfunction()

function(shoal_is_jemalloc_tarball path result)
    set(hash "")
    if(EXISTS "${path}" AND NOT IS_DIRECTORY "${path}")
        file(SHA256 "${path}" hash)
    endif()
    string(COMPARE EQUAL "${hash}" ${SHOAL_JEMALLOC_SHA256} same)
    set(${result} ${same} PARENT_SCOPE)
endfunction()

# Sets `result` to the path of a checked tarball. `scratch` is an empty directory.
function(shoal_find_jemalloc_tarball cache scratch result)
    if(SHOAL_JEMALLOC_TARBALL)
        shoal_is_jemalloc_tarball("${SHOAL_JEMALLOC_TARBALL}" good)
        if(NOT good)
            file(REMOVE_RECURSE "${scratch}")
            message(FATAL_ERROR "SHOAL_JEMALLOC_TARBALL: ${SHOAL_JEMALLOC_TARBALL} is missing, or is "
                "not ${SHOAL_JEMALLOC_NAME}.tar.bz2 (SHA-256 ${SHOAL_JEMALLOC_SHA256})")
        endif()
        set(${result} "${SHOAL_JEMALLOC_TARBALL}" PARENT_SCOPE)
        return()
    endif()

    set(tarball "${cache}/${SHOAL_JEMALLOC_NAME}.tar.bz2")
    foreach(candidate "${SHOAL_JEMALLOC_CARRIED}" "${tarball}")
        set(${result} "${candidate}" PARENT_SCOPE)
        shoal_is_jemalloc_tarball("${candidate}" good)
        if(good)
            return()
        endif()
    endforeach()

    message(STATUS "Fetching the distribution's source package of jemalloc")
    execute_process(COMMAND sh "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/apt-source.sh" jemalloc
                    WORKING_DIRECTORY "${scratch}" TIMEOUT 300
                    OUTPUT_VARIABLE apt_log ERROR_VARIABLE apt_log)
    set(download "${scratch}/jemalloc_${SHOAL_JEMALLOC_VERSION}.orig.tar.bz2")
    shoal_is_jemalloc_tarball("${download}" good)

    if(NOT good)
        message(STATUS "Fetching ${SHOAL_JEMALLOC_URL}")
        file(DOWNLOAD "${SHOAL_JEMALLOC_URL}" "${download}" STATUS status TLS_VERIFY ON
             INACTIVITY_TIMEOUT 60)
        shoal_is_jemalloc_tarball("${download}" good)
    endif()
    if(NOT good)
        list(POP_FRONT status code reason)
        if(code EQUAL 0)
            set(reason "the file has the wrong SHA-256")
        endif()
        file(REMOVE_RECURSE "${scratch}")
        message(FATAL_ERROR "Cannot get ${SHOAL_JEMALLOC_NAME}.tar.bz2. Download it yourself and set "
            "SHOAL_JEMALLOC_TARBALL to its path.\n${SHOAL_JEMALLOC_URL}: ${reason}\napt: ${apt_log}")
    endif()
    file(COPY_FILE "${download}" "${tarball}")
endfunction()

# Puts the tarball into the source tree, for a source distribution to take along.
function(shoal_carry_jemalloc)
    set(scratch "${PROJECT_BINARY_DIR}/jemalloc-download")
    cmake_path(GET SHOAL_JEMALLOC_CARRIED PARENT_PATH folder)
    file(MAKE_DIRECTORY "${scratch}" "${folder}")
    shoal_cache_directory(cache)
    file(LOCK "${cache}/jemalloc.lock" GUARD FUNCTION)
    shoal_find_jemalloc_tarball("${cache}" "${scratch}" tarball)
    file(COPY_FILE "${tarball}" "${SHOAL_JEMALLOC_CARRIED}" ONLY_IF_DIFFERENT)
endfunction()
