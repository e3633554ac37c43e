# Each folder is named after the library it tests. Every test_*.c in it is one program, linked
# with the folder's other .c files.
file(GLOB tests CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */test_*.c)

# Two folders test one architecture's part of the machine. arm64's boot needs no KVM.
add_library(x86_64 ALIAS machine)
add_library(arm64 STATIC ${PROJECT_SOURCE_DIR}/vmm/machine/arm64/device_tree.c
    ${PROJECT_SOURCE_DIR}/vmm/machine/arm64/image.c)
target_link_libraries(arm64 PUBLIC machine fdt)
if(NOT CORDON_ARCHITECTURE STREQUAL x86_64)
    list(FILTER tests EXCLUDE REGEX ^x86_64/)
endif()

foreach(test ${tests})
    cmake_path(GET test PARENT_PATH library)
    cmake_path(GET test STEM stem)
    if(NOT TARGET ${library}_support)
        file(GLOB support CONFIGURE_DEPENDS ${library}/*.c)
        list(FILTER support EXCLUDE REGEX "/test_[^/]*$")
        add_library(${library}_support STATIC scratch.c ${support})
        target_link_libraries(${library}_support PUBLIC ${library} cmocka)
    endif()
    add_executable(${library}_${stem} ${test})
    target_link_libraries(${library}_${stem} PRIVATE ${library}_support)
    add_test(NAME ${library}_${stem} COMMAND ${library}_${stem})
    set_tests_properties(${library}_${stem} PROPERTIES TIMEOUT 120)
endforeach()

# The file server only reads pinned trees, and its tests must make them.
target_link_libraries(fs_support PUBLIC workspace)
