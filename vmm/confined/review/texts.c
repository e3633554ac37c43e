/* Comparing and merging the contents of files. Nothing else in Cordon uses libgit2. */
#include <errno.h>
#include <git2.h>
#include <git2/sys/hashsig.h>
#include <stdlib.h>
#include <string.h>

#include "vmm/confined/review/answers.h"

static void start_library(struct answering *answering)
{
    if (!answering->has_library)
        git_libgit2_init();
    answering->has_library = true;
    errno = 0;
}

void answering_forget_texts(struct answering *answering)
{
    for (size_t index = 0; index < answering->signature_count; index++)
        git_hashsig_free(answering->signatures[index]);
    free(answering->signatures);
}

/* Out of memory, libgit2 may report success and no hunks. So end as `allocate` does. */
static bool check(struct answering *answering, int result)
{
    if (errno == ENOMEM)
        abort();
    const git_error *last = result < 0 ? git_error_last() : NULL;
    if (result < 0)
        error_set(&answering->error, "libgit2 failed: %s", last ? last->message : "no reason");
    answering->failed |= result < 0;
    return result >= 0;
}

static void release_patch(git_patch **patch)
{
    git_patch_free(*patch);
}

static bool compare(struct answering *answering, uint32_t flags, git_patch **patch)
{
    const struct wire_reader old = wire_get_bytes(&answering->question);
    const struct wire_reader new = wire_get_bytes(&answering->question);
    git_diff_options options;
    start_library(answering);
    git_diff_options_init(&options, GIT_DIFF_OPTIONS_VERSION);
    options.flags = flags;
    return check(answering, git_patch_from_buffers(patch, old.data, old.size, "file", new.data,
                                                   new.size, "file", &options));
}

/* What follows the ranges in "@@ -1,2 +1,2 @@ heading\n". */
static void put_heading(struct wire_writer *answer, const git_diff_hunk *hunk)
{
    const char *heading = strstr(hunk->header, " @@") + strlen(" @@");
    const char *end = hunk->header + hunk->header_len;
    wire_put_bytes(answer, heading, end - heading - (end[-1] == '\n'));
}

/* Against an empty side every line differs, and libgit2 would index them all to find that. */
static bool answer_whole_file(struct answering *answering)
{
    struct wire_reader question = answering->question;
    const struct wire_reader old = wire_get_bytes(&question);
    const struct wire_reader new = wire_get_bytes(&question);
    if ((old.size == 0) == (new.size == 0))
        return false;
    const struct wire_reader text = old.size ? old : new;
    size_t lines = 1;
    for (const uint8_t *at = text.data, *last = at + text.size - 1;
         (at = memchr(at, '\n', last - at)); at++)
        lines++;
    wire_put_u32(&answering->answer, 0);
    wire_put_bytes(&answering->answer, "", 0);
    wire_put_u32(&answering->answer, lines);
    memset(wire_extend(&answering->answer, lines), old.size ? '-' : '+', lines);
    return true;
}

void answer_hunks(struct answering *answering)
{
    scoped(release_patch) git_patch *patch = NULL;
    scoped_writer struct wire_writer signs = {0};
    const git_diff_hunk *hunk;
    const git_diff_line *line;
    int passed = 0;
    if (answer_whole_file(answering) || !compare(answering, GIT_DIFF_FORCE_TEXT, &patch))
        return;
    for (size_t index = 0, count = git_patch_num_hunks(patch); index < count; index++) {
        size_t line_count;
        git_patch_get_hunk(&hunk, &line_count, patch, index);
        signs.size = 0;
        for (size_t at = 0; at < line_count; at++) {
            git_patch_get_line_in_hunk(&line, patch, index, at);
            if (strchr(" +-", line->origin))
                wire_put_u8(&signs, line->origin);
        }
        int start = hunk->old_start - (hunk->old_lines > 0);
        wire_put_u32(&answering->answer, start - passed);
        put_heading(&answering->answer, hunk);
        wire_put_bytes(&answering->answer, signs.data, signs.size);
        passed = start + hunk->old_lines;
    }
}

void answer_binary_patch(struct answering *answering)
{
    scoped(release_patch) git_patch *patch = NULL;
    scoped(git_buf_dispose) git_buf printed = {0};
    if (!compare(answering, GIT_DIFF_SHOW_BINARY, &patch) ||
        !check(answering, git_patch_to_buf(&printed, patch)))
        return;
    const char *body = strstr(printed.ptr, "\nGIT binary patch\n");
    if (body)
        wire_put_raw(&answering->answer, body + 1, strlen(body + 1));
}

static git_merge_file_input input_of(const void *bytes, size_t size)
{
    return (git_merge_file_input){GIT_MERGE_FILE_INPUT_VERSION, bytes, size, "file", 0100644};
}

static git_merge_file_input take_input(struct wire_reader *question)
{
    const struct wire_reader bytes = wire_get_bytes(question);
    return input_of(bytes.data, bytes.size);
}

void answer_merge(struct answering *answering)
{
    struct wire_reader *question = &answering->question;
    const git_merge_file_input ancestor = take_input(question);
    const git_merge_file_input ours = take_input(question);
    const git_merge_file_input theirs = take_input(question);
    git_merge_file_options options = {.version = GIT_MERGE_FILE_OPTIONS_VERSION};
    options.our_label = wire_get_text(question);
    options.their_label = wire_get_text(question);
    bool favours_theirs = wire_get_u8(question);

    scoped(git_merge_file_result_free) git_merge_file_result merged = {0}, second = {0};
    start_library(answering);
    if (!check(answering, git_merge_file(&merged, &ancestor, &ours, &theirs, &options)))
        return;
    const git_merge_file_result *result = &merged;
    const git_merge_file_input both = input_of(merged.ptr, merged.len);
    bool undoes_ours = false;
    if (merged.automergeable) {
        check(answering, git_merge_file(&second, &theirs, &both, &ancestor, &options));
        undoes_ours = second.automergeable &&
                      (second.len != ours.size ||
                       (ours.size > 0 && memcmp(second.ptr, ours.ptr, ours.size) != 0));
    } else if (favours_theirs) {
        options.favor = GIT_MERGE_FILE_FAVOR_THEIRS;
        check(answering, git_merge_file(&second, &ancestor, &ours, &theirs, &options));
        result = &second;
    }
    wire_put_u8(&answering->answer, !merged.automergeable);
    wire_put_u8(&answering->answer, undoes_ours);
    wire_put_bytes(&answering->answer, result->ptr, result->len);
}

void answer_signature(struct answering *answering)
{
    git_hashsig *signature = NULL;
    start_library(answering);
    bool made = git_hashsig_create(&signature, (const char *)answering->question.data,
                                   answering->question.size, GIT_HASHSIG_ALLOW_SMALL_FILES) == 0;
    if (made)
        /* NOLINTNEXTLINE(bugprone-sizeof-expression): the elements are pointers */
        *array_append(answering->signatures, answering->signature_count) = signature;
    wire_put_u32(&answering->answer, made ? answering->signature_count : 0);
}

void answer_similarity(struct answering *answering)
{
    struct wire_reader *question = &answering->question;
    const git_hashsig *original = answering->signatures[wire_get_u32(question) - 1];
    while (question->size > 0) {
        const git_hashsig *other = answering->signatures[wire_get_u32(question) - 1];
        wire_put_u8(&answering->answer, git_hashsig_compare(original, other));
    }
}
