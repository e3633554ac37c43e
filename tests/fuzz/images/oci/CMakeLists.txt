target_link_options(fuzz_registry PRIVATE
    LINKER:--wrap=curl_easy_init,--wrap=curl_easy_cleanup,--wrap=curl_easy_setopt
    LINKER:--wrap=curl_easy_perform,--wrap=curl_easy_getinfo,--wrap=curl_easy_header
    LINKER:--wrap=digest_check_bytes,--wrap=login_find)
