cordon_program(fuse-mount ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_BINARY_DIR}/tests "devices_fs;host_project")
