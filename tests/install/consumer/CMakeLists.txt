# A project that uses Shoal, installed or, if SHOAL_SOURCE is given, as a subdirectory.
cmake_minimum_required(VERSION 3.22)
project(consumer C)

if(SHOAL_SOURCE)
    add_subdirectory("${SHOAL_SOURCE}" shoal)
else()
    find_package(shoal ${WANTED_VERSION} EXACT REQUIRED)
endif()

add_executable(exchange_shared exchange.c)
target_link_libraries(exchange_shared PRIVATE shoal::shoal)

add_executable(exchange_static exchange.c)
target_link_libraries(exchange_static PRIVATE shoal::static)
