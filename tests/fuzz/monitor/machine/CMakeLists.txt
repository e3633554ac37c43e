# Neither loader needs KVM or its own architecture, so every host tries both.
target_sources(fuzz_kernel PRIVATE
    ${PROJECT_SOURCE_DIR}/vmm/monitor/machine/arm64/image.c
    ${PROJECT_SOURCE_DIR}/vmm/monitor/machine/x86_64/kernel_image.c)
