# A program of its own, so that cordon never pays for loading libgit2.
cordon_library(review FOLDERS ${CMAKE_CURRENT_SOURCE_DIR} USES cli git2)
cordon_program(cordon-review ${CMAKE_CURRENT_SOURCE_DIR} ${CORDON_RESOURCES} review)
