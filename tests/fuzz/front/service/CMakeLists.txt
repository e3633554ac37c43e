# See peers.c.
foreach(replaced MHD_lookup_connection_value MHD_get_connection_values MHD_get_connection_info
        coroutine_yield lease_open_running lease_hold sandbox_relock send io_wait audit_record
        network_note_lookups)
    target_link_options(fuzz_connect PRIVATE LINKER:--wrap=${replaced})
endforeach()
