# In a wheel the command stands alone.
set(library shoal::shoal)
if(SKBUILD)
    set(library shoal::static)
endif()

add_executable(shoal_cli
    check.c checkpoint.c common.c doctor.c gc.c json.c ls.c main.c run.c stat.c top.c
    watch/findings.c watch/prometheus.c watch/sample.c watch/screen.c
    bench/chart.c bench/command.c bench/host.c bench/json.c bench/link.c bench/measure.c
    bench/options.c bench/pair.c bench/report.c bench/samples.c bench/table.c bench/text.c
    launch/environment.c launch/gpu.c launch/keeper.c launch/placement.c launch/relay.c launch/supervise.c
    launch/sweep.c)
set_target_properties(shoal_cli PROPERTIES OUTPUT_NAME shoal)
target_include_directories(shoal_cli PRIVATE "${PROJECT_SOURCE_DIR}" "${SHOAL_LIBJANSSON_INCLUDE_DIR}")
target_link_libraries(shoal_cli PRIVATE ${library} Threads::Threads m "${SHOAL_LIBJANSSON_LIBRARY}")
