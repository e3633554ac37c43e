/*
 * Makes one request about a sandbox's branch, for tests/system/courier.py.
 *
 *   courier SANDBOX list [STAMP | /PATH]...     prints the stream; a path makes it selective
 *   courier SANDBOX refresh [PATH]...
 *   courier SANDBOX deliver IDENTIFIER MANNER [KIND PATH MODE TIME EXPECTED SOURCE]...
 *
 * MANNER is plain, idle, unfinished (leave before the end) or unheard (leave right after it).
 * A failure exits with its code, or with 1.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "vmm/host/guest/delivery.h"
#include "vmm/host/guest/request.h"
#include "vmm/host/launch/guest_update.h"

enum {
    WORDS_PER_STEP = 6
};

static uint64_t number(const char *text)
{
    return strtoull(text, NULL, 10);
}

static bool list(int stream, char **words, struct error *error)
{
    scoped_free uint64_t *known = NULL;
    scoped_text_list struct text_list paths = {0};
    size_t count = 0;
    for (; *words; words++) {
        if (**words == '/')
            text_list_add(&paths, *words + 1);
        else
            *array_append(known, count) = number(*words);
    }
    const struct changes_wish wish = {known, count, paths.count > 0, paths};
    scoped_writer struct wire_writer buffer = {0};
    if (!guest_list_branch(stream, &wish, error))
        return false;
    for (struct frame frame = {0}; frame.type != CHANGES_END;) {
        if (!frame_receive(stream, -1, &buffer, &frame, error) ||
            !frame_send(STDOUT_FILENO, frame.type, &buffer, error))
            return false;
    }
    return true;
}

static bool refresh(int stream, char **words, struct error *error)
{
    scoped_text_list struct text_list paths = {0};
    for (; *words; words++)
        text_list_add(&paths, *words);
    return guest_refresh_branch(stream, &paths, error);
}

static bool add(struct delivery *delivery, char **words, struct error *error)
{
    const struct delivery_step step = {number(words[0]), words[1], number(words[2]),
                                       (int64_t)number(words[3]), number(words[4])};
    scoped_fd int source = open(words[5], O_RDONLY | O_CLOEXEC);
    scoped_blocks struct blocks contents = blocks_of_file(source, 0, lseek(source, 0, SEEK_END));
    return delivery_add(delivery, &step, source < 0 ? NULL : &contents, error);
}

static bool deliver(int stream, char **words, struct error *error)
{
    const char *manner = words[1];
    const struct delivery_options options = {number(words[0]), text_equal(manner, "idle")};
    scoped(delivery_clear) struct delivery delivery = {.stream = stream};
    if (!delivery_begin(&delivery, &options, error))
        return false;
    for (words += 2; *words; words += WORDS_PER_STEP) {
        if (!add(&delivery, words, error))
            return false;
    }
    if (text_equal(manner, "unheard"))
        frame_put(&delivery.outbox, INIT_DONE, NULL, 0);
    if (text_starts_with(manner, "un"))
        return request_flush(stream, &delivery.outbox, error);
    scoped_free uint64_t *stamps = allocate(delivery.count + 1, sizeof *stamps);
    if (!delivery_finish(&delivery, stamps, error))
        return false;
    for (size_t index = 0; index < delivery.count; index++)
        printf("%" PRIu64 "\n", stamps[index]);
    return true;
}

static void ignore(const char *message)
{
    (void)message;
}

static bool run(char **words, struct error *error)
{
    struct runtime runtime = {.notify = ignore};
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    if (!locations_find(&runtime.locations, error) ||
        !sandbox_open(&sandbox, &runtime, words[0], SANDBOX_USE, error))
        return false;
    scoped_fd int stream = guest_update_connect(&sandbox, error);
    return stream >= 0 && (text_equal(words[1], "list")      ? list
                           : text_equal(words[1], "refresh") ? refresh
                                                             : deliver)(stream, words + 2, error);
}

int main(int count, char **arguments)
{
    signal(SIGPIPE, SIG_IGN);
    struct error error;
    if (count < 3)
        return 2;
    if (run(arguments + 1, &error))
        return 0;
    fprintf(stderr, "%s\n", error.message);
    return error.code ?: 1;
}
