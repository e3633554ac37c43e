# A program of its own, so that cordon never pays for loading libcurl and TLS.
add_subdirectory(credentials)
cordon_library(proxy FOLDERS ${CMAKE_CURRENT_SOURCE_DIR} USES credentials sandbox curl)
cordon_program(cordon-proxy ${CMAKE_CURRENT_SOURCE_DIR} ${CORDON_RESOURCES} proxy)
