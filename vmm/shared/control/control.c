#include "vmm/shared/control/control.h"

#include <string.h>

#include "vmm/base/frame.h"

/* Generous: saving writes every dirty page. It only keeps a wedged monitor from trapping us. */
enum {
    ANSWER_MILLISECONDS = 30 * 60 * 1000
};

static void encode_files(const struct fs_server_config *files, struct wire_writer *payload)
{
    wire_put_text_list(payload, &files->hidden_paths);
    wire_put_u64(payload, files->write_limit);
    wire_put_u32(payload, files->share_count);
    for (size_t index = 0; index < files->share_count; index++) {
        const struct fs_share *share = &files->shares[index];
        wire_put_text(payload, share->name);
        wire_put_text(payload, share->host_path);
        wire_put_text(payload, share->guest_path);
        wire_put_u32(payload, share->mode);
        wire_put_text_list(payload, &share->rules.deny);
        wire_put_text_list(payload, &share->rules.protect);
        wire_put_text_list(payload, &share->rules.unprotect);
        wire_put_text_list(payload, &share->reveal);
        wire_put_text_list(payload, &share->tracked);
        wire_put_text(payload, share->baseline_path);
        wire_put_text(payload, share->pinned_path);
    }
}

static const char *get_optional_text(struct wire_reader *payload)
{
    const char *text = wire_get_text(payload);
    return text[0] ? text : NULL;
}

static void decode_files(struct wire_reader *payload, struct fs_server_config *files)
{
    wire_get_text_list(payload, &files->hidden_paths);
    files->write_limit = wire_get_u64(payload);
    files->share_count = wire_get_u32(payload);
    payload->failed |= files->share_count > FS_SHARE_LIMIT;
    struct fs_share *shares = allocate(payload->failed ? 0 : files->share_count, sizeof *shares);
    files->shares = shares;
    for (size_t index = 0; index < files->share_count && !payload->failed; index++) {
        struct fs_share *share = &shares[index];
        share->name = wire_get_text(payload);
        share->host_path = get_optional_text(payload);
        share->guest_path = wire_get_text(payload);
        share->mode = wire_get_u32(payload);
        wire_get_text_list(payload, &share->rules.deny);
        wire_get_text_list(payload, &share->rules.protect);
        wire_get_text_list(payload, &share->rules.unprotect);
        wire_get_text_list(payload, &share->reveal);
        wire_get_text_list(payload, &share->tracked);
        share->baseline_path = get_optional_text(payload);
        share->pinned_path = get_optional_text(payload);
    }
}

void control_encode_launch(const struct launch *launch, struct wire_writer *payload)
{
    wire_put_text(payload, CORDON_VERSION);
    wire_put_text(payload, launch->directory);
    wire_put_text(payload, launch->initramfs);
    wire_put_u64(payload, launch->memory_size);
    wire_put_u32(payload, launch->vcpu_count);
    wire_put_u8(payload, launch->durable);
    wire_put_u64(payload, launch->deadline);
    wire_put_u32(payload, launch->required_layers);
    encode_files(&launch->live_files, payload);
    encode_files(&launch->base_files, payload);
    wire_put_u8(payload, launch->copies);
    wire_put_u8(payload, launch->cpu_baseline);
    wire_put_u32(payload, launch->flush_milliseconds);
    wire_put_u8(payload, launch->is_rarely_saved);
    wire_put_bytes(payload, launch->copied_pages.data, launch->copied_pages.size);
}

bool control_decode_launch(struct wire_reader *payload, struct launch *launch, struct error *error)
{
    if (!text_equal(wire_get_text(payload), CORDON_VERSION))
        return failure(error, "cordon and cordon-vmm are of different versions; reinstall Cordon");
    launch->directory = wire_get_text(payload);
    launch->initramfs = wire_get_text(payload);
    launch->memory_size = wire_get_u64(payload);
    launch->vcpu_count = wire_get_u32(payload);
    launch->durable = wire_get_u8(payload);
    launch->deadline = (int64_t)wire_get_u64(payload);
    launch->required_layers = wire_get_u32(payload);
    decode_files(payload, &launch->live_files);
    decode_files(payload, &launch->base_files);
    launch->copies = wire_get_u8(payload);
    launch->cpu_baseline = wire_get_u8(payload);
    launch->flush_milliseconds = wire_get_u32(payload);
    launch->is_rarely_saved = wire_get_u8(payload);
    launch->copied_pages = wire_get_bytes(payload);
    return (wire_finished(payload) && launch->cpu_baseline < CPU_BASELINE_COUNT) ||
           failure(error, "the launch request is malformed");
}

bool control_call(int stream, enum control_message request, const struct wire_writer *payload,
                  struct wire_writer *reply, struct error *error)
{
    scoped_writer struct wire_writer buffer = {0};
    struct frame answer;
    if (!frame_send(stream, request, payload, error) ||
        !frame_receive(stream, ANSWER_MILLISECONDS, reply ? reply : &buffer, &answer, error))
        return failure_within(error, "the monitor did not answer");
    if (answer.type == CONTROL_DONE)
        return true;
    const char *message = wire_get_text(&answer.payload);
    scoped_free char *printable = text_printable(message, strlen(message), false);
    return failure(error, "%s", printable);
}
