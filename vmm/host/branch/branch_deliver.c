/* Changing what the guest has. */
#include <errno.h>
#include <string.h>

#include "vmm/base/io.h"
#include "vmm/base/path.h"
#include "vmm/host/branch/branch.h"
#include "vmm/host/guest/delivery.h"
#include "vmm/host/launch/guest_update.h"
#include "vmm/host/reader/reader.h"
#include "vmm/host/sandbox/instance.h"
#include "vmm/shared/packs/git_index.h"

/* What the guest really has there. It may be all that is left of some work, unless it is git's. */
static bool find_present(struct base *base, const char *path, struct item *present,
                         struct error *error)
{
    const struct item doubts = doubts_of(base->packs, &base->roots.guest);
    if (!packs_find(base->packs, &doubts, path, present, error))
        return false;
    if (S_ISDIR(present->mode) || !(present->mode || present->flags))
        return packs_find(base->packs, &base->roots.guest, path, present, error);
    if (!present->mode || path_is_in_git(path))
        return true;
    scoped_free char *printable = path_printable(path);
    error_set(error,
              "%.200s may have been half written when the sandbox stopped; write it again, touch "
              "it or remove it there",
              printable);
    error->code = ENOTRECOVERABLE;
    return false;
}

static bool send_step(struct delivery *delivery, struct base *base, const struct edit *edit,
                      const struct overlay_state *state, struct error *error)
{
    const struct item *item = &edit->item;
    struct item present;
    if (!find_present(base, edit->path, &present, error))
        return false;
    const struct delivery_step step = {
        .kind = S_ISREG(item->mode)     ? DELIVERY_FILE
                : S_ISLNK(item->mode)   ? DELIVERY_SYMLINK
                : !item->mode           ? DELIVERY_REMOVAL
                : item_is_through(item) ? DELIVERY_ANCHOR
                                        : DELIVERY_DIRECTORY,
        .path = edit->path,
        .permissions = item->mode & ACCESSPERMS,
        /* Build tools must see a new file. Git judges its index by the time that it has. */
        .modified = path_is_in_git(edit->path) ? item->modified : 0,
        .expected = present.flags & ITEM_GUEST               ? present.inode
                    : present.mode && !S_ISDIR(present.mode) ? DELIVERY_LOWER_STAMP
                                                             : 0,
    };
    if (step.kind != DELIVERY_FILE && step.kind != DELIVERY_SYMLINK)
        return delivery_add(delivery, &step, NULL, error);

    scoped_blocks struct blocks contents = {0};
    scoped_writer struct wire_writer question = {0};
    if (!(item->flags & ITEM_GIT_INDEX) || item->size > GIT_INDEX_SIZE_LIMIT)
        return packs_blocks(base->packs, item, &contents, error) &&
               delivery_add(delivery, &step, &contents, error);
    /* An imported snapshot may have brought it. */
    wire_put_item(&question, item);
    wire_put_u32(&question, state->user);
    wire_put_u32(&question, state->group);
    const struct wire_reader index =
        reader_ask(base->packs, ASK_INDEX_FOR_OWNER, &question, item->size);
    if (!reader_accept(base->packs, index.size == item->size))
        return reader_check(base->packs, error);
    contents = blocks_of_bytes(index.data, index.size);
    return delivery_add(delivery, &step, &contents, error);
}

/* So that the next reading does not fetch back what was delivered. */
static bool note_stamps(struct base *base, const struct edits *steps, const uint64_t *stamps,
                        struct error *error)
{
    scoped_edits struct edits stamped = {0};
    for (size_t index = 0; index < steps->count; index++) {
        struct item item = steps->items[index].item;
        item.inode = stamps[index];
        item.flags = ITEM_GUEST | (item.flags & ITEM_GIT_INDEX);
        if (item.mode && !S_ISDIR(item.mode))
            edits_add(&stamped, steps->items[index].path, &item);
    }
    return edits_apply(&stamped, base->packer, &base->roots.guest, error);
}

bool branch_send_steps(struct sandbox *sandbox, struct base *base, const struct edits *steps,
                       const struct overlay_state *state, bool only_if_idle, struct error *error)
{
    const struct delivery_options options = {base->roots.delivery, only_if_idle};
    scoped_fd int stream = guest_update_connect(sandbox, error);
    scoped(delivery_clear) struct delivery delivery = {.stream = stream};
    bool sent = stream >= 0 && delivery_begin(&delivery, &options, error);
    for (size_t index = 0; sent && index < steps->count; index++)
        sent = send_step(&delivery, base, &steps->items[index], state, error);

    scoped_free uint64_t *stamps = allocate(steps->count, sizeof *stamps);
    if (sent && delivery_finish(&delivery, stamps, error))
        return note_stamps(base, steps, stamps, error);
    instance_explain(sandbox, error);
    return false;
}

bool branch_deliver(struct sandbox *sandbox, struct base *base, const struct edits *steps,
                    const struct overlay_state *state, bool only_if_idle, struct error *error)
{
    struct roots *roots = &base->roots;
    io_random(&roots->delivery, sizeof roots->delivery);
    roots->delivery |= 1;
    if (steps->count > 0 &&
        !(base_write(base, DURABILITY_POWER, error) &&
          branch_send_steps(sandbox, base, steps, state, only_if_idle, error))) {
        struct error left_for_next_reading;
        if (error->code == EAGAIN || error->code == EBUSY || error->code == ENOTRECOVERABLE) {
            roots_conclude_delivery(roots, false);
            base_write(base, DURABILITY_POWER, &left_for_next_reading);
        }
        return false;
    }
    roots_conclude_delivery(roots, true);
    return base_write(base, DURABILITY_POWER, error);
}

bool branch_refresh(struct sandbox *sandbox, const struct text_list *paths, struct error *error)
{
    scoped_fd int stream = guest_update_connect(sandbox, error);
    return stream >= 0 && guest_refresh_branch(stream, paths, error);
}
