/* The reader's side of each question in vmm/shared/review/questions.h. */
#pragma once

#include "vmm/shared/review/conduit.h"
#include "vmm/shared/review/git_names.h"
#include "vmm/shared/review/questions.h"

struct answering {
    struct packs *packs;
    struct wire_reader question; /* from trusted code, though the bytes in it may be a guest's */
    struct wire_writer answer;
    struct error error;
    bool failed;

    /* What lasts from one question to the next. */
    bool has_library;
    struct git_hashsig **signatures;
    size_t signature_count;
    uint64_t loaded_log_bytes;
};

/*
 * Answers until `socket` is closed. `account` is the stream for ASK_CHANGES, which it takes over.
 * `directory` holds the packs.
 */
bool answers_serve(int socket, int account, const char *directory, struct error *error);

/* changes.c. It sends its own messages, and fails only if it cannot. */
bool answer_changes(int socket, int account, struct error *error);

/* texts.c */
void answer_hunks(struct answering *answering);
void answer_binary_patch(struct answering *answering);
void answer_merge(struct answering *answering);
void answer_signature(struct answering *answering);
void answer_similarity(struct answering *answering);
void answering_forget_texts(struct answering *answering);

/* refs.c */
void answer_refs(struct answering *answering);
void answer_packed_refs_without(struct answering *answering);
void answer_shallow_union(struct answering *answering);
void answer_hash_format(struct answering *answering);
void answer_git_pointer(struct answering *answering);
void answer_lfs_pointer(struct answering *answering);

/* staged.c */
void answer_staged_same(struct answering *answering);
void answer_staged_as_listed(struct answering *answering);
void answer_index_for_owner(struct answering *answering);

/* objects.c */
void answer_lacking_objects(struct answering *answering);

/* doubts.c */
void answer_mended_ref(struct answering *answering);
