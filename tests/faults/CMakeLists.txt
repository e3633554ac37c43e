# Static, because one runs on the emulated host and the other in a guest.
cordon_library(stepping FOLDERS stepper USES base)
cordon_program(stepper ${CMAKE_CURRENT_SOURCE_DIR}/stepper ${PROJECT_BINARY_DIR}/tests stepping STATIC)
cordon_program(flooder ${CMAKE_CURRENT_SOURCE_DIR}/flooder ${PROJECT_BINARY_DIR}/tests base STATIC)

if(NOT CORDON_SANITIZE)
    add_library(intruder MODULE intruder/intruder.c)
    target_compile_options(intruder PRIVATE -fPIC)
    set_target_properties(intruder PROPERTIES
        PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endif()
