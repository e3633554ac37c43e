# As with the unit tests, the folders mirror the source's. Every fuzz_*.c is one target, linked with
# the other .c files beside it and with the unit tests' helpers.
file(GLOB_RECURSE targets CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} fuzz_*.c)
if(NOT CORDON_ARCHITECTURE STREQUAL x86_64)
    list(FILTER targets EXCLUDE REGEX /x86_64/)
endif()

if(CORDON_FUZZ)
    add_library(fuzz_frame STATIC fuzz.c script.c libfuzzer.c)
    target_link_options(fuzz_frame INTERFACE -fsanitize=fuzzer)
else()
    add_library(fuzz_frame STATIC fuzz.c script.c replay.c)
    # Unused here, but this gives clang-tidy its flags.
    add_library(fuzz_libfuzzer OBJECT EXCLUDE_FROM_ALL libfuzzer.c)
endif()
target_link_libraries(fuzz_frame PUBLIC base)

# For the targets whose inputs are text. What expands them is not under test, and is kept out of
# what guides the fuzzer.
target_sources(fuzz_frame PRIVATE notation.c tools.c)
set_source_files_properties(notation.c tools.c PROPERTIES
    COMPILE_DEFINITIONS FUZZ_SOURCES="${CMAKE_CURRENT_SOURCE_DIR}"
    COMPILE_OPTIONS $<$<BOOL:${CORDON_FUZZ}>:-fno-sanitize=fuzzer-no-link>)

foreach(target ${targets})
    cmake_path(GET target PARENT_PATH folder)
    cordon_library_name(${folder} library)
    cmake_path(GET target STEM name)
    if(NOT TARGET ${library}_fuzz_support)
        cordon_library(${library}_fuzz_support FOLDERS ${folder} EXCEPT "/fuzz_[^/]*$"
            USES $<TARGET_NAME_IF_EXISTS:${library}_support> $<TARGET_NAME_IF_EXISTS:${library}>
                 fuzz_frame)
    endif()
    add_executable(${name} ${target})
    target_link_libraries(${name} PRIVATE ${library}_fuzz_support)
    if(NOT CORDON_FUZZ)
        add_test(NAME ${name} COMMAND ${name})
        set_tests_properties(${name} PROPERTIES TIMEOUT 120)
    endif()
endforeach()

# A folder whose targets need more says so in a CMakeLists.txt of its own.
file(GLOB_RECURSE additions CONFIGURE_DEPENDS CMakeLists.txt)
list(REMOVE_ITEM additions ${CMAKE_CURRENT_LIST_FILE})
foreach(addition ${additions})
    include(${addition})
endforeach()
