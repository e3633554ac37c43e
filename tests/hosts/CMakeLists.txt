# Static, because it runs in a guest. Only x86-64 has a folder here.
cordon_program(vectors ${CMAKE_CURRENT_SOURCE_DIR}/${CORDON_ARCHITECTURE}
    ${PROJECT_BINARY_DIR}/tests base STATIC)
