# find_package(shoal) gives shoal::shoal, the shared library, and shoal::static.
include("${CMAKE_CURRENT_LIST_DIR}/shoal-targets.cmake")
