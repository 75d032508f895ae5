# What all the examples use: the data set reader, the network's arithmetic, and plumbing.
add_library(shoal_examples STATIC arguments.c children.c dataset.c idx.c network.c program.c)
target_include_directories(shoal_examples PUBLIC . PRIVATE "${SHOAL_LIBXXHASH_INCLUDE_DIR}")
target_compile_definitions(shoal_examples PRIVATE XXH_INLINE_ALL=)
if(SHOAL_SANITIZE)
    target_compile_definitions(shoal_examples PRIVATE SANITIZED)
endif()
# These let the compiler vectorise the loops over pixels and weights. None changes a result.
target_compile_options(shoal_examples PRIVATE
    $<$<NOT:$<CONFIG:Debug>>:-O3> -fno-math-errno -fno-trapping-math -ffp-contract=off)
target_link_libraries(shoal_examples
    PUBLIC shoal::shoal m PRIVATE PkgConfig::SHOAL_OPENBLAS ZLIB::ZLIB)
