cordon_library(emulator_agent FOLDERS agent USES emulator)
cordon_library(emulator_supervisor FOLDERS supervisor USES emulator)

cordon_program(cordon-emulator-agent agent ${CORDON_RESOURCES}/emulator emulator_agent STATIC)
cordon_program(cordon-emulator supervisor ${CORDON_RESOURCES}/emulator emulator_supervisor)
