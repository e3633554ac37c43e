cordon_library(credentials FOLDERS ${CMAKE_CURRENT_SOURCE_DIR}
    USES sandbox cryptography curl ssl http_parser)
# A program of its own, so that cordon can have the authority made without linking TLS.
cordon_program(cordon-authority ${CMAKE_CURRENT_SOURCE_DIR} ${CORDON_RESOURCES} credentials)
