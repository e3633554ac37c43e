/* A stand-in for guest-init that plays prepared replies over a socket pair. */
#pragma once

#include "vmm/base/frame.h"
#include "vmm/shared/protocol/protocol.h"

/* Zeroed, it has no replies. */
struct script {
    struct wire_writer replies;
    bool playing;
    int host; /* the end that the code under test uses */
    int guest;
    struct wire_writer heard;
};

void script_clear(struct script *script);
#define scoped_script __attribute__((cleanup(script_clear)))

void script_add_empty(struct script *script, uint32_t type);
void script_add_text(struct script *script, uint32_t type, const char *text);
void script_add_data(struct script *script, uint8_t channel, uint64_t offset, const char *text);
void script_add_acknowledgement(struct script *script, uint8_t channel, uint64_t offset);
void script_add_result(struct script *script, uint8_t status, uint8_t signal, uint8_t flags,
                       const char *complaint);

/* Sends the replies, which must fit the socket, and returns the host's end. */
int script_play(struct script *script);
/* The same, but the guest then has nothing more to say. */
int script_play_and_end(struct script *script);

/* The payload of the host's next frame, which must have that type. Valid until the next call. */
struct wire_reader script_expect(struct script *script, uint32_t type);

void write_file(const char *path, const char *text);
void assert_file_holds(const char *path, const char *text);
void assert_mentions(const struct error *error, const char *text);
