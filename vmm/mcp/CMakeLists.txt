cordon_library(mcp FOLDERS ${CMAKE_CURRENT_SOURCE_DIR} USES review)
cordon_program(cordon-mcp ${CMAKE_CURRENT_SOURCE_DIR} ${CORDON_RESOURCES} mcp)
