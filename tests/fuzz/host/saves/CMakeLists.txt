target_link_libraries(host_saves_fuzz_support PUBLIC monitor_saving confined_archive)
target_link_options(fuzz_snapshot PRIVATE
    LINKER:--wrap=checksum_bytes,--wrap=checksum_file_range,--wrap=platform_check_saved
    LINKER:--wrap=digest_extend,--wrap=unpacker_start,--wrap=unpacker_finish
    LINKER:--wrap=unpacker_explain,--wrap=unpacker_abandon,--undefined=__wrap_unpacker_start)
