# Static, because one runs on the emulated host and the other in a guest.
cordon_library(stepping FOLDERS stepper USES base)
cordon_program(stepper ${CMAKE_CURRENT_SOURCE_DIR}/stepper ${PROJECT_BINARY_DIR}/tests stepping STATIC)
cordon_program(flooder ${CMAKE_CURRENT_SOURCE_DIR}/flooder ${PROJECT_BINARY_DIR}/tests base STATIC)
