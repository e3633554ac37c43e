# How to link the libraries that differ between distributions, so that one build runs on them all.

# cordon_find_static(VARIABLE NAME): the static library, or the shared one where none is packaged.
function(cordon_find_static variable name)
    find_library(${variable} NAMES lib${name}.a ${name} REQUIRED)
endfunction()

# Each release of a distribution has another soname for these, or does not have them at all.
cordon_find_static(CORDON_HTTP_PARSER http_parser)
cordon_find_static(CORDON_NETTLE nettle)
cordon_find_static(CORDON_GIT2 git2)
# GnuTLS, which the service loads, must go on using the Nettle that it was built with.
add_link_options(LINKER:--exclude-libs,libnettle.a)

# Cordon never calls libgit2's transports, but they come with it. Those for SSH and Kerberos get
# stand-ins that do nothing, since loading the real ones would take longer than most readings. What
# else they need depends on how the distribution configured it, and the linker leaves out the rest.
set(git2_libraries ${CORDON_GIT2})
if(CORDON_GIT2 MATCHES "\\.a$")
    execute_process(COMMAND ${CMAKE_NM} --undefined-only ${CORDON_GIT2}
        OUTPUT_VARIABLE symbols ERROR_QUIET COMMAND_ERROR_IS_FATAL ANY)
    string(REGEX MATCHALL " (libssh2|gss|GSS)_[A-Za-z0-9_]+" symbols "${symbols}")
    list(REMOVE_DUPLICATES symbols)
    list(TRANSFORM symbols REPLACE ".+" "STAND_IN(\\0)\n")
    string(JOIN "" symbols ${symbols})
    file(CONFIGURE OUTPUT git2/transports.c
        CONTENT "#define STAND_IN(name) int name(void) { return 0; }\n${symbols}")
    add_library(git2_transports STATIC ${PROJECT_BINARY_DIR}/git2/transports.c)
    target_compile_options(git2_transports PRIVATE -w)
    list(APPEND git2_libraries git2_transports)
    foreach(file libmbedtls.a libmbedx509.a libmbedcrypto.a libpcre2-8.a libllhttp.a)
        find_library(CORDON_GIT2_${file} ${file})
        if(CORDON_GIT2_${file})
            list(APPEND git2_libraries ${CORDON_GIT2_${file}})
        endif()
    endforeach()
    list(APPEND git2_libraries ${CORDON_HTTP_PARSER} ssl crypto z)
endif()

# Debian gives libcurl's symbols a version. Where they have none, the loader would complain each
# time that a program starts. So programs are linked against a stand-in that has only the names.
find_library(CORDON_CURL curl REQUIRED)
execute_process(COMMAND ${CMAKE_NM} --dynamic --defined-only ${CORDON_CURL}
    OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " curl_[a-z0-9_]+" symbols "${symbols}")
list(TRANSFORM symbols REPLACE ".+" "void\\0(void) {}\n")
string(JOIN "" symbols ${symbols})
file(CONFIGURE OUTPUT curl/names.c CONTENT "${symbols}")
add_library(curl_names SHARED ${PROJECT_BINARY_DIR}/curl/names.c)
target_compile_options(curl_names PRIVATE -w)
set_target_properties(curl_names PROPERTIES
    OUTPUT_NAME curl SOVERSION 4 LIBRARY_OUTPUT_DIRECTORY curl)
# No program may find the stand-in when it runs.
set(CMAKE_SKIP_RPATH ON)
