# Every host tries this, with arm64's part of KVM's interface and a counter of a fixed rate.
set(headers ${CMAKE_CURRENT_BINARY_DIR}/arm64-headers)
foreach(header kvm.h ptrace.h hwcap.h sve_context.h)
    configure_file(/usr/aarch64-linux-gnu/include/asm/${header} ${headers}/asm/${header} COPYONLY)
endforeach()
file(CONFIGURE OUTPUT ${headers}/vmm/shared/kvm/arm64/counter.h
    CONTENT "#define counter_frequency() 62500000U\n")
set(sources ${PROJECT_SOURCE_DIR}/vmm/monitor/machine/arm64)
target_sources(fuzz_state_arm64 PRIVATE ${sources}/state.c ${sources}/registers.c ${sources}/gic.c)
target_include_directories(fuzz_state_arm64 BEFORE PRIVATE ${headers})
# The host's own architecture defines this too.
target_compile_definitions(fuzz_state_arm64 PRIVATE architecture_try_kvm=arm64_try_kvm)
target_link_options(fuzz_state_arm64 PRIVATE LINKER:--wrap=ioctl)
