# The folders mirror the source's. Every test_*.c is one program, linked with the library of the
# folder that it mirrors and with the other .c files beside it.
file(GLOB_RECURSE tests CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} test_*.c)

# arm64's boot needs no KVM, so every host tests it.
add_library(monitor_machine_x86_64 ALIAS monitor_machine)
add_library(monitor_machine_arm64 STATIC
    ${PROJECT_SOURCE_DIR}/vmm/monitor/machine/arm64/device_tree.c
    ${PROJECT_SOURCE_DIR}/vmm/monitor/machine/arm64/image.c)
target_link_libraries(monitor_machine_arm64 PUBLIC monitor_machine fdt)
if(NOT CORDON_ARCHITECTURE STREQUAL x86_64)
    list(FILTER tests EXCLUDE REGEX /x86_64/)
endif()

add_library(unit_frame STATIC scratch.c)
target_link_libraries(unit_frame PUBLIC base cmocka)

foreach(test ${tests})
    cmake_path(GET test PARENT_PATH folder)
    cmake_path(GET test STEM stem)
    cordon_library_name(${folder} library)
    if(NOT TARGET ${library}_support)
        cordon_library(${library}_support FOLDERS ${folder} EXCEPT "/test_[^/]*$"
            USES ${library} unit_frame)
    endif()
    add_executable(${library}_${stem} ${test})
    target_link_libraries(${library}_${stem} PRIVATE ${library}_support)
    add_test(NAME ${library}_${stem} COMMAND ${library}_${stem})
    set_tests_properties(${library}_${stem} PROPERTIES TIMEOUT 120)
endforeach()

# What some tests need besides: the other side of a protocol, or the maker of what they read.
function(tests_also_use library)
    get_target_property(type ${library}_support TYPE)
    string(REPLACE STATIC_LIBRARY PUBLIC scope ${type})
    string(REPLACE _LIBRARY "" scope ${scope})
    target_link_libraries(${library}_support ${scope} ${ARGN})
endfunction()
tests_also_use(devices monitor)
tests_also_use(host_saves confined_archive)
tests_also_use(devices_fs host_project)
tests_also_use(shared_layers monitor_saving)
tests_also_use(shared_paths devices_fs_support)
tests_also_use(host_review confined_review confined_review_quarantine guest_init_branch)
tests_also_use(confined_proxy_credentials host_proxy)
