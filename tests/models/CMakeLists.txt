# Models of the lock-free protocols. Each check comes with seeded defects that it must catch.

if(CMAKE_CROSSCOMPILING OR SHOAL_SANITIZE)
    return()
endif()

# Promela: every schedule, with deaths anywhere, under sequential consistency. See peers.pml.
function(shoal_add_search name expected model)
    list(JOIN SHOAL_CC " " cc)
    shoal_add_test(models/${model}/${name} LABELS full
                   COMMAND bash "${CMAKE_CURRENT_SOURCE_DIR}/search.sh" ${expected}
                           "${CMAKE_CURRENT_SOURCE_DIR}/${model}.pml" ${ARGN})
    set_tests_properties(models/${model}/${name} PROPERTIES
                         ENVIRONMENT "CC=${cc};SPIN=${SHOAL_SPIN}")
endfunction()

# One scenario must be sound as it is, and broken with each of the defects.
function(shoal_add_scenario model name)
    cmake_parse_arguments(PARSE_ARGV 2 scenario "" "" CATCHES)
    shoal_add_search(${name} sound ${model} ${scenario_UNPARSED_ARGUMENTS})
    foreach(defect IN LISTS scenario_CATCHES)
        string(TOLOWER ${defect} label)
        shoal_add_search(${name}/${label} broken ${model} ${scenario_UNPARSED_ARGUMENTS} ${defect})
    endforeach()
endfunction()

find_program(SHOAL_SPIN spin)
if(SHOAL_SPIN)
    shoal_add_scenario(ring one_cell TRAFFIC CAPACITY=1 DEATHS=1
                       CATCHES NO_VERSION_BUMP PUBLISH_BEFORE_OFFER CLEAR_BEFORE_TAKE)
    shoal_add_scenario(ring traffic TRAFFIC CAPACITY=2 DEATHS=1 CATCHES NO_SECOND_LOOK)
    shoal_add_search(traffic/only_taker_clears wedged ring
                     TRAFFIC CAPACITY=2 DEATHS=0 ONLY_TAKER_CLEARS)
    shoal_add_scenario(ring senders SENDERS CAPACITY=2 DEATHS=1)
    shoal_add_scenario(ring rescue RESCUE_IN_TRAFFIC CAPACITY=2 DEATHS=2
                       CATCHES SCAN_BETWEEN_HINTS NO_SETTLING NO_HOLD_RECOVERY)
    shoal_add_scenario(ring rescuers RESCUERS CAPACITY=2 DEATHS=2 CATCHES RECOVERY_MATCHES_SLOT)

    shoal_add_scenario(holds reuse REUSE HOPS DEATHS=1
                       CATCHES RETAIN_BUMPS_FIRST RETAIN_WITHOUT_BUMP RETAIN_TRUSTS_SOURCE
                               IDLE_TEST_REVERSED BUSY_BEFORE_HOLDER)
    shoal_add_scenario(holds rescue RESCUE HOPS DEATHS=2 CATCHES RECOVERY_LEAVES_SHARED)
    shoal_add_scenario(holds orphan RESCUE ORPHAN DEATHS=1 CATCHES VACATE_LEAVES_SHARED)
    shoal_add_scenario(holds rescuers RESCUERS ORPHAN DEATHS=0 CATCHES RECOVERY_KEEPS_QUIET)

    shoal_add_scenario(leases takers TAKERS DEATHS=1
                       CATCHES TICKET_STAYS CURSOR_BEFORE_POSITION TAKER_SKIPS_CONFIRM
                               SURVEY_SKIPS_CONFIRM RECOVERY_SKIPS_CONFIRM RECOVERY_KEEPS_LEASES)
    shoal_add_scenario(leases rescuers RESCUERS DEATHS=2 CATCHES RECOVERY_MATCHES_SLOT)

    shoal_add_scenario(channels two_keys TWO_KEYS CHANNELS=1 DEATHS=1
                       CATCHES NO_SEAL UNSEAL_BEFORE_BUMP LOOKUP_TRUSTS_BUCKET RECOVERY_KEEPS_OWNER
                               CONFIRM_IGNORES_GENERATION UNLIST_IGNORES_GENERATION
                               DISOWN_BEFORE_PUSH)
    shoal_add_scenario(channels one_new_key ONE_NEW_KEY CHANNELS=2 DEATHS=1)
else()
    shoal_leave_out("the Promela models" spin)
endif()

# Relacy: seeded schedules under the weak memory model. See atomics.hpp.
include(CheckLanguage)
check_language(CXX)
find_path(SHOAL_RELACY_INCLUDE_DIR relacy/relacy.hpp)
if(NOT CMAKE_CXX_COMPILER OR NOT SHOAL_RELACY_INCLUDE_DIR)
    shoal_leave_out("the checks of memory order" "g++ and relacy-dev")
    return()
endif()
enable_language(CXX)

add_executable(test_models_orders orders.cpp)
target_include_directories(test_models_orders PRIVATE "${PROJECT_SOURCE_DIR}")
target_include_directories(test_models_orders SYSTEM PRIVATE "${SHOAL_RELACY_INCLUDE_DIR}")
# Relacy switches stacks with longjmp(), which the fortified one refuses. The rest builds faster.
target_compile_options(test_models_orders PRIVATE -U_FORTIFY_SOURCE -O1 -g0)
set_target_properties(test_models_orders PROPERTIES CXX_EXTENSIONS OFF
                      RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")

# A pattern must pass as it is, and fail with each of the weakenings.
function(shoal_add_pattern pattern)
    shoal_add_test(models/orders/${pattern} LABELS full COMMAND test_models_orders ${pattern})
    foreach(weakening IN LISTS ARGN)
        shoal_add_test(models/orders/${pattern}/${weakening} LABELS full
                       COMMAND test_models_orders ${pattern} ${weakening})
    endforeach()
endfunction()

shoal_add_pattern(spsc head_look head_move tail_look tail_move)
shoal_add_pattern(mpmc cell_look cell_fill cell_clear buffer_end)
shoal_add_pattern(poppers cell_look cell_fill)
shoal_add_pattern(hints hint_read hint_write)
shoal_add_pattern(holds hand_over cell_look hold_end sharing_scan sharing_end idle_test)
shoal_add_pattern(lock take release first_nap)
shoal_add_pattern(entry name_write publish first_look entry_read name_read)
shoal_add_pattern(bucket rekey unseal list bucket_read look_up cell_look)
shoal_add_pattern(event first_nap nap_after_rearming)
shoal_add_pattern(baton leave pass)
