# Only this generator links libseccomp; the monitor gets the filter that it compiled.
add_executable(cordon-jail-filter filter/main.c)
target_link_libraries(cordon-jail-filter PRIVATE machine libseccomp.a)
add_custom_command(OUTPUT filter.c COMMAND cordon-jail-filter filter.c DEPENDS cordon-jail-filter)

cordon_library(jail FOLDERS . USES base)
target_sources(jail PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/filter.c)
