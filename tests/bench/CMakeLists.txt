# Only x86-64 has a folder here, since the program holds its guest's machine code.
cordon_program(restore-timer ${CMAKE_CURRENT_SOURCE_DIR}/${CORDON_ARCHITECTURE}
    ${PROJECT_BINARY_DIR}/tests monitor_machine STATIC)
if(TARGET restore-timer)
    target_link_options(restore-timer PRIVATE LINKER:--wrap=ioctl,--wrap=architecture_check_host)
endif()
