cmake_minimum_required(VERSION 3.22)
project(cordon VERSION 0.2.0 LANGUAGES C)

option(CORDON_SANITIZE "Build the unit tests, with ASan and UBSan, instead of the product" OFF)
option(CORDON_RACES "With CORDON_SANITIZE: use ThreadSanitizer instead" OFF)
option(CORDON_FUZZ "With CORDON_SANITIZE and clang: link the fuzz targets with libFuzzer" OFF)

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE RelWithDebInfo)
endif()
set(CMAKE_C_STANDARD 17)
set(CMAKE_C_EXTENSIONS ON)
set(CMAKE_C_FLAGS_RELWITHDEBINFO "-O2 -g")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_definitions(_GNU_SOURCE CORDON_VERSION="${PROJECT_VERSION}")
add_compile_options(
    -Wall -Wextra -Werror -Wshadow -Wformat=2 -Wundef -Wvla -Wimplicit-fallthrough
    -Wstrict-prototypes -Wmissing-prototypes -Wwrite-strings
    -fPIE -fstack-protector-strong -fstack-clash-protection -fno-strict-aliasing
    -ftrivial-auto-var-init=zero -ffunction-sections -fdata-sections)
add_link_options(LINKER:-z,relro,-z,now,-z,noexecstack,--gc-sections,--as-needed)
if(CORDON_RACES)
    # gcc warns that TSan ignores fences. Ours order only the guest's accesses against the device's.
    add_compile_options(-O1 -fsanitize=thread -Wno-tsan)
    add_link_options(-fsanitize=thread)
elseif(CORDON_SANITIZE)
    add_compile_options(-O1 -fsanitize=address,undefined -fno-sanitize-recover=all)
    add_link_options(-fsanitize=address,undefined)
else()
    add_compile_options(-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=3)
endif()
if(CORDON_FUZZ)
    # Warnings are gcc's business.
    add_compile_options(-w -fsanitize=fuzzer-no-link -fprofile-instr-generate -fcoverage-mapping)
    add_link_options(-fprofile-instr-generate)
    if(CMAKE_C_COMPILER_VERSION VERSION_LESS 16)
        add_compile_options(
            -enable-trivial-auto-var-init-zero-knowing-it-will-be-removed-from-clang)
    endif()
endif()
include_directories(${PROJECT_SOURCE_DIR})

# CORDON_ARCHITECTURE names folders of sources. CORDON_PLATFORM is the name that users see.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
    set(CORDON_ARCHITECTURE x86_64)
    set(CORDON_PLATFORM amd64)
elseif(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
    set(CORDON_ARCHITECTURE arm64)
    set(CORDON_PLATFORM arm64)
    set(machine_libraries libfdt.a)
else()
    message(FATAL_ERROR "Cordon runs on x86-64 and arm64, not on ${CMAKE_SYSTEM_PROCESSOR}")
endif()
set_source_files_properties(vmm/base/platform.c
    PROPERTIES COMPILE_DEFINITIONS CORDON_PLATFORM="${CORDON_PLATFORM}")

# What the command finds relative to itself: see vmm/base/locations.h.
set(CORDON_RESOURCES ${PROJECT_BINARY_DIR}/lib/cordon)

# cordon_library(NAME FOLDERS folder... [EXCEPT regex] [USES library...]):
# every .c file but main.c.
function(cordon_library name)
    cmake_parse_arguments(PARSE_ARGV 1 library "" EXCEPT "FOLDERS;USES")
    list(TRANSFORM library_FOLDERS APPEND /*.c)
    file(GLOB sources CONFIGURE_DEPENDS ${library_FOLDERS})
    list(FILTER sources EXCLUDE REGEX "/main\\.c$")
    if(library_EXCEPT)
        list(FILTER sources EXCLUDE REGEX ${library_EXCEPT})
    endif()
    if(sources)
        add_library(${name} STATIC ${sources})
        target_link_libraries(${name} PUBLIC ${library_USES})
    else()
        add_library(${name} INTERFACE)
        target_link_libraries(${name} INTERFACE ${library_USES})
    endif()
endfunction()

# cordon_program(NAME FOLDER DESTINATION LIBRARY [STATIC]): FOLDER/main.c linked with LIBRARY.
function(cordon_program name folder destination library)
    cmake_parse_arguments(PARSE_ARGV 4 program STATIC "" "")
    file(GLOB main CONFIGURE_DEPENDS ${folder}/main.c)
    if(CORDON_SANITIZE OR NOT main)
        return()
    endif()
    add_executable(${name} ${main})
    target_link_libraries(${name} PRIVATE ${library})
    target_link_options(${name} PRIVATE $<IF:$<BOOL:${program_STATIC}>,-static-pie,-pie>)
    set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${destination})
    # Otherwise CMake follows a static library with -Bdynamic, and the shared libc gets in.
    set_target_properties(${name} PROPERTIES LINK_SEARCH_END_STATIC ${program_STATIC})
endfunction()

cordon_library(base FOLDERS vmm/base)
cordon_library(cryptography FOLDERS vmm/crypto USES base crypto)
cordon_library(snapshot FOLDERS vmm/snapshot USES base)
cordon_library(pack FOLDERS vmm/pack USES base libmd.a)
cordon_library(fs FOLDERS devices/fs USES pack)
cordon_library(devices
    FOLDERS devices/virtio devices/blk devices/vsock devices/balloon devices/serial
            devices/fs/transport
    USES fs snapshot)
cordon_library(machine FOLDERS vmm/machine vmm/machine/${CORDON_ARCHITECTURE}
    USES snapshot ${machine_libraries})
add_subdirectory(vmm/jail)
cordon_library(monitor FOLDERS vmm/monitor USES machine devices jail)
cordon_library(guest FOLDERS vmm/guest USES pack)
cordon_library(emulator FOLDERS vmm/emulator USES base)
cordon_library(workspace FOLDERS vmm/workspace USES fs snapshot)
# Static, because loading a shared library costs a good part of a restore.
cordon_library(egress FOLDERS vmm/egress USES base libjansson.a)
cordon_library(policy FOLDERS vmm/policy USES egress fs snapshot libyaml.a)
cordon_library(watch FOLDERS vmm/watch USES base)
cordon_library(sandbox FOLDERS vmm/sandbox
    USES monitor guest emulator workspace policy egress watch libjansson.a libzstd.a)
cordon_library(cli FOLDERS vmm/cli USES sandbox)

cordon_program(cordon vmm/cli ${PROJECT_BINARY_DIR} cli)
cordon_program(cordon-vmm vmm/monitor ${CORDON_RESOURCES} monitor STATIC)
cordon_program(cordon-watch vmm/watch ${CORDON_RESOURCES} watch STATIC)

add_subdirectory(guest-init)
add_subdirectory(vmm/emulator)
add_subdirectory(vmm/review)
add_subdirectory(vmm/proxy)
add_subdirectory(vmm/service)
add_subdirectory(vmm/mcp)
add_subdirectory(images/oci)
add_subdirectory(images/package)
add_subdirectory(tests/fixtures)
add_subdirectory(tests/fuse)
add_subdirectory(tests/bench)
add_subdirectory(tests/faults)
cordon_program(courier tests/courier ${PROJECT_BINARY_DIR}/tests sandbox)
if(CORDON_SANITIZE)
    enable_testing()
    add_subdirectory(tests/unit)
    add_subdirectory(tests/fuzz)
endif()
