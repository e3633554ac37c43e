cordon_library(service FOLDERS ${CMAKE_CURRENT_SOURCE_DIR} USES review)
cordon_program(cordon-serve ${CMAKE_CURRENT_SOURCE_DIR} ${CORDON_RESOURCES} service)
