# A project that uses Shoal, installed or, if SHOAL_SOURCE is given, as a subdirectory by FetchContent.
cmake_minimum_required(VERSION 3.22)
project(consumer C)

if(SHOAL_SOURCE)
    include(FetchContent)
    FetchContent_Declare(shoal SOURCE_DIR "${SHOAL_SOURCE}" BINARY_DIR "${PROJECT_BINARY_DIR}/shoal")
    FetchContent_MakeAvailable(shoal)
else()
    find_package(shoal ${WANTED_VERSION} EXACT REQUIRED)
endif()

add_executable(exchange_shared exchange.c)
target_link_libraries(exchange_shared PRIVATE shoal::shoal)

add_executable(exchange_static exchange.c)
target_link_libraries(exchange_static PRIVATE shoal::static)

# The archive can go into a shared library, such as a language's extension.
add_library(plugin MODULE exchange.c)
target_link_libraries(plugin PRIVATE shoal::static)
