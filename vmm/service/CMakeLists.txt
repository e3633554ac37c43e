cordon_library(service FOLDERS ${CMAKE_CURRENT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/envd
    USES review microhttpd crypto http_parser z)
cordon_program(cordon-serve ${CMAKE_CURRENT_SOURCE_DIR} ${CORDON_RESOURCES} service)
