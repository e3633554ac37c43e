if(TARGET fuzz_state_x86_64)
    target_link_options(fuzz_state_x86_64 PRIVATE LINKER:--wrap=ioctl)
endif()
