#include "vmm/confined/review/answers.h"

#include <errno.h>

static void (*const answerers[READER_QUESTION_COUNT])(struct answering *) = {
    [ASK_HUNKS] = answer_hunks,
    [ASK_BINARY_PATCH] = answer_binary_patch,
    [ASK_MERGE] = answer_merge,
    [ASK_SIGNATURE] = answer_signature,
    [ASK_SIMILARITY] = answer_similarity,
    [ASK_REFS] = answer_refs,
    [ASK_PACKED_REFS_WITHOUT] = answer_packed_refs_without,
    [ASK_SHALLOW_UNION] = answer_shallow_union,
    [ASK_HASH_FORMAT] = answer_hash_format,
    [ASK_GIT_POINTER] = answer_git_pointer,
    [ASK_STAGED_SAME] = answer_staged_same,
    [ASK_STAGED_AS_LISTED] = answer_staged_as_listed,
    [ASK_INDEX_FOR_OWNER] = answer_index_for_owner,
    [ASK_LACKING_OBJECTS] = answer_lacking_objects,
    [ASK_MENDED_REF] = answer_mended_ref,
    [ASK_LFS_POINTER] = answer_lfs_pointer,
};

static void answering_clear(struct answering *answering)
{
    answering_forget_texts(answering);
    wire_writer_clear(&answering->answer);
    packs_cleanup(&answering->packs);
}

static bool answer(struct answering *answering, const struct conduit *conduit,
                   const struct frame *question, struct error *error)
{
    answering->question = question->payload;
    answering->answer.size = 0;
    answering->failed = false;
    answerers[question->type](answering);
    if (answering->failed) {
        answering->answer.size = 0;
        wire_put_u8(&answering->answer, false);
        wire_put_text(&answering->answer, answering->error.message);
    }
    return conduit_send(conduit, answering->failed ? READER_FAILURE : READER_ANSWER,
                        &answering->answer, 0, error);
}

bool answers_serve(int socket, int account, const char *directory, struct error *error)
{
    scoped_fd int stream = account;
    scoped(conduit_clear) struct conduit conduit = {.fd = socket};
    scoped(answering_clear) struct answering answering = {.packs = packs_open(directory, error)};
    struct frame question;
    if (!answering.packs)
        return false;
    while (conduit_receive(&conduit, READER_MESSAGE_LIMIT, 0, &question, error)) {
        if (!(question.type == ASK_CHANGES ? answer_changes(socket, take_fd(&stream), error)
                                           : answer(&answering, &conduit, &question, error)))
            return false;
    }
    return error->code == EPIPE;
}
