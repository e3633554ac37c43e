/* cordon-review: the commands that need libgit2. Only `cordon` runs it. */
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

#include "vmm/cli/output.h"
#include "vmm/cli/parts.h"
#include "vmm/review/library.h"
#include "vmm/review/patch.h"
#include "vmm/review/report.h"
#include "vmm/review/review.h"

enum {
    EXIT_UNAPPLIED = 3
};

static struct review_request request_of(const struct invocation *invocation)
{
    return (struct review_request){.name = invocation->operands.items[0],
                                   .ignored = invocation->ignored,
                                   .git_directory = invocation->git_directory,
                                   .force = invocation->force};
}

/* Where both streams go to one place, a note should come after what it is about. */
static void notify_in_order(const char *message)
{
    fflush(stdout);
    output_notice(message);
}

static struct report report_of(const struct invocation *invocation, const struct review *review)
{
    bool terminal = isatty(STDOUT_FILENO);
    bool suits = terminal && !getenv("NO_COLOR") && !text_equal(getenv("TERM"), "dumb");
    bool color = text_equal(invocation->color, "always") ||
                 (suits && !text_equal(invocation->color, "never"));
    /* Colours are only ever meant for a terminal, if by way of a pager. */
    return (struct report){&review->comparison, stdout, terminal || color, color, notify_in_order};
}

static bool print_json(const struct review *review, bool with_patches, struct error *error)
{
    json_auto_t *description = review_describe(review, with_patches, error);
    if (!description)
        return false;
    output_json(description);
    return true;
}

static bool print_review(const struct invocation *invocation, const struct review *review,
                         bool with_patches, struct error *error)
{
    if (invocation->json)
        return print_json(review, with_patches, error);
    struct report report = report_of(invocation, review);
    if (!with_patches)
        report_summary(&report);
    else if (!report_patch(&report, error))
        return false;
    report_notes(&report);
    if (review->has_commits) {
        scoped_free char *note =
            text_format("it has new commits; `cordon apply %s --git-branch NAME` brings them over",
                        invocation->operands.items[0]);
        notify_in_order(note);
    }
    return true;
}

static int command_diff(struct invocation *invocation, struct error *error)
{
    struct review_request request = request_of(invocation);
    const char *other = invocation->operands.items[1];
    scoped_review struct review review = {0};
    bool made = other ? review_compare(&review, &invocation->runtime, &request, other, error)
                      : review_show(&review, &invocation->runtime, &request, error);
    if (!made ||
        ((invocation->stat || invocation->json) && !patch_measure(&review.comparison, error)))
        return -1;
    /* Nothing is held any longer, so a reader that has seen enough may end us quietly. */
    signal(SIGPIPE, SIG_DFL);
    return print_review(invocation, &review, !invocation->stat, error) ? 0 : -1;
}

static int apply_commits(struct invocation *invocation, struct error *error)
{
    if (invocation->operands.count > 1 || invocation->ignored || invocation->git_directory) {
        output_notice("--git-branch takes commits, not files; leave out paths, --ignored and "
                      "--git-dir");
        return EXIT_MISUSED;
    }
    struct review_request request = request_of(invocation);
    const char *branch = invocation->git_branch;
    size_t count = 0;
    if (!review_apply_commits(&invocation->runtime, &request, branch, &count, error))
        return -1;
    scoped_free char *name = path_printable(branch);
    json_auto_t *result = json_pack("{ss sI}", "branch", name, "commits", (json_int_t)count);
    if (invocation->json)
        output_json(result);
    else
        printf("brought %zu commit%s to the branch %s\n", count, count == 1 ? "" : "s", name);
    return 0;
}

static int command_apply(struct invocation *invocation, struct error *error)
{
    if (invocation->git_branch)
        return apply_commits(invocation, error);
    struct review_request request = request_of(invocation);
    request.paths =
        (struct text_list){invocation->operands.items + 1, invocation->operands.count - 1};
    scoped_review struct review review = {0};
    if (!review_apply(&review, &invocation->runtime, &request, error))
        return -1;
    if (!invocation->json && review.applied.count == 0)
        output_notice("there is nothing to apply");
    return print_review(invocation, &review, false, error) ? 0 : -1;
}

static int command_unapplied(struct invocation *invocation, struct error *error)
{
    bool unapplied = false;
    if (!review_find_unapplied(&invocation->runtime, invocation->operands.items[0], &unapplied,
                               error))
        return -1;
    return unapplied ? EXIT_UNAPPLIED : 0;
}

static int command_recover(struct invocation *invocation, struct error *error)
{
    return review_recover(&invocation->runtime, error) ? 0 : -1;
}

// clang-format off
static const struct command commands[] = {
    {"diff", "SANDBOX [OTHER]", "Show a branch's changes as a patch, or compare two branches",
     OPTIONS_DIFF | OPTIONS_HIDDEN | OPTIONS_JSON, 1, 2, false, command_diff, NULL},
    {"apply", "SANDBOX [PATH...]", "Write the changes that were last shown to the workspace",
     OPTIONS_APPLY | OPTIONS_HIDDEN | OPTIONS_JSON, 1, SIZE_MAX, false, command_apply, NULL},
    {"unapplied", "SANDBOX", "Exit with 3 if removing a sandbox would lose work",
     0, 1, 1, false, command_unapplied, NULL},
    {"recover", "", "Finish or undo an interrupted apply",
     0, 0, 0, false, command_recover, NULL},
};
// clang-format on

int main(int count, char **arguments)
{
    library_start();
    return parts_main(commands, ARRAY_LENGTH(commands), count, arguments);
}
