# A program of its own, so that cordon never pays for loading libcurl, TLS or libarchive.
cordon_library(oci FOLDERS ${CMAKE_CURRENT_SOURCE_DIR}
    USES cli cryptography archive ext2fs com_err curl)
cordon_program(cordon-image ${CMAKE_CURRENT_SOURCE_DIR} ${CORDON_RESOURCES} oci)
