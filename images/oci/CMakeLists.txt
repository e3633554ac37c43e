cordon_library(oci FOLDERS ${CMAKE_CURRENT_SOURCE_DIR} USES cli)
cordon_program(cordon-image ${CMAKE_CURRENT_SOURCE_DIR} ${CORDON_RESOURCES} oci)
