find_package(ZLIB QUIET)
find_package(PkgConfig QUIET)
if(PKG_CONFIG_FOUND)
    pkg_check_modules(SHOAL_OPENBLAS QUIET IMPORTED_TARGET openblas)
endif()
if(NOT ZLIB_FOUND OR NOT SHOAL_OPENBLAS_FOUND)
    shoal_leave_out(shoal-train "zlib1g-dev libopenblas-serial-dev pkg-config")
    return()
endif()

add_executable(shoal-train
    dataset.c flags.c idx.c job.c main.c network.c progress.c ranks.c resume.c workers.c)
target_include_directories(shoal-train PRIVATE "${SHOAL_LIBXXHASH_INCLUDE_DIR}")
target_compile_definitions(shoal-train PRIVATE XXH_INLINE_ALL=)
# These let the compiler vectorise the loops over pixels and weights. None changes a result.
target_compile_options(shoal-train PRIVATE
    $<$<NOT:$<CONFIG:Debug>>:-O3> -fno-math-errno -fno-trapping-math)
target_link_libraries(shoal-train PRIVATE shoal::shoal PkgConfig::SHOAL_OPENBLAS ZLIB::ZLIB m)
