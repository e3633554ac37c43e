cordon_library(service FOLDERS ${CMAKE_CURRENT_SOURCE_DIR} envd core
    USES review cryptography microhttpd http_parser z)
cordon_program(cordon-serve ${CMAKE_CURRENT_SOURCE_DIR} ${CORDON_RESOURCES} service)

# The service answers with this file, which the assembler includes.
set(openapi ${PROJECT_SOURCE_DIR}/docs/openapi.json)
set_source_files_properties(api_additions.c PROPERTIES
    COMPILE_DEFINITIONS OPENAPI_PATH="${openapi}" OBJECT_DEPENDS ${openapi})
