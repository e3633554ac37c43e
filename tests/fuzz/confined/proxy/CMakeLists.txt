target_link_options(fuzz_proxy PRIVATE LINKER:--wrap=channel_send)
