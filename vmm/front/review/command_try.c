#include "vmm/front/review/command_try.h"

#include <inttypes.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "vmm/base/document.h"
#include "vmm/front/arguments/output.h"

static const int interrupting[] = {SIGINT, SIGTERM, SIGHUP};
static int interruption = -1;
static pid_t interruptible;
static volatile sig_atomic_t interrupted_by;

static void interrupt(int number)
{
    /* A checkpoint's worker inherits this handler, and may have another file at that number. */
    if (getpid() != interruptible) {
        raise(number);
        return;
    }
    int saved = errno;
    interrupted_by = number;
    eventfd_write(interruption, 1);
    errno = saved;
}

/* The first such signal ends the attempts, and still gets its table. A second ends us. */
static bool catch_interruptions(struct error *error)
{
    interruptible = getpid();
    interruption = eventfd(0, EFD_CLOEXEC);
    if (interruption < 0)
        return failure_errno(error, "cannot watch for signals");
    const struct sigaction action = {.sa_handler = interrupt,
                                     .sa_flags = (int)(SA_RESTART | SA_RESETHAND)};
    for (size_t index = 0; index < ARRAY_LENGTH(interrupting); index++) {
        struct sigaction inherited;
        if (sigaction(interrupting[index], NULL, &inherited) == 0 &&
            inherited.sa_handler != SIG_IGN)
            sigaction(interrupting[index], &action, NULL);
    }
    return true;
}

static void announce_forks(const struct text_list *names)
{
    bool several = names->count > 1;
    scoped_free char *notice = text_format(
        "trying in %s%s%s; `cordon logs %s` shows its output so far", names->items[0],
        several ? " to " : "", several ? names->items[names->count - 1] : "", names->items[0]);
    output_notice(notice);
}

static void announce_end(json_t *attempt)
{
    scoped_free char *status = try_describe_status(attempt);
    scoped_free char *notice =
        text_format("%s: %s", document_get_string(attempt, "sandbox"), status);
    if (!interrupted_by)
        output_notice(notice);
}

static char *format_time(int64_t milliseconds)
{
    int64_t seconds = milliseconds / 1000;
    return seconds < 60 ? text_format("%" PRId64 ".%" PRId64 "s", seconds, milliseconds / 100 % 10)
                        : text_format("%" PRId64 "m%02" PRId64 "s", seconds / 60, seconds % 60);
}

static void add_row(struct text_list *cells, json_t *attempt, const char *winner)
{
    const char *name = document_get_string(attempt, "sandbox");
    json_t *changes = json_object_get(attempt, "changes");
    int64_t milliseconds = document_get_integer(attempt, "duration_ms");
    scoped_free char *status = try_describe_status(attempt);
    text_list_add(cells, name ?: "-");
    text_list_take(cells,
                   text_format("%s%s", status, name && text_equal(name, winner) ? ", best" : ""));
    text_list_take(cells, name ? format_time(milliseconds) : text_copy("-"));
    if (!json_is_object(changes)) {
        text_list_extend(cells, &TEXT_LIST("-", "-"));
        return;
    }
    text_list_take(cells, text_format("%" PRId64, document_get_integer(changes, "files")));
    text_list_take(cells, text_format("+%" PRId64 " -%" PRId64,
                                      document_get_integer(changes, "insertions"),
                                      document_get_integer(changes, "deletions")));
}

static void advise_on_winner(json_t *report, json_t *attempt, const char *parent)
{
    const char *name = document_get_string(attempt, "sandbox");
    json_t *changes = json_object_get(attempt, "changes");
    int64_t inherited = document_get_integer(report, "inherited_files");
    bool can_apply = document_get_flag(report, "can_apply");
    bool is_counted = json_is_object(changes);
    if (is_counted ? document_get_integer(changes, "files") == 0 : !can_apply) {
        printf("\nThe best is %s%s. To go on in it:\n  cordon exec %s -- COMMAND\n", name,
               is_counted ? ", which changed no files" : "", name);
        return;
    }
    printf("\nTo see %sthe best:\n  cordon diff %s\n", can_apply ? "and apply " : "", name);
    if (can_apply)
        printf("  cordon apply %s\n", name);
    if (inherited > 0)
        printf("That includes changes to %" PRId64 " file%s from %s, which the table leaves out.\n",
               inherited, inherited == 1 ? "" : "s", parent);
}

static void print_report(json_t *report, const char *parent)
{
    const char *winner = document_get_string(report, "winner");
    json_t *attempts = json_object_get(report, "attempts");
    json_t *best = NULL;
    scoped_text_list struct text_list cells = {0};
    scoped_free char *others = NULL;
    text_list_extend(&cells, &TEXT_LIST("NAME", "STATUS", "TIME", "FILES", "LINES"));
    size_t columns = cells.count;
    document_each (attempt, attempts) {
        const char *name = document_get_string(attempt, "sandbox");
        add_row(&cells, attempt, winner);
        if (name && text_equal(name, winner))
            best = attempt;
        else if (name)
            text_append(&others, " %s", name);
    }
    output_table(&cells, columns);

    if (best)
        advise_on_winner(report, best, parent);
    else
        puts("\nNo attempt passed.");
    printf("To see an attempt's output:\n  cordon logs %s\n",
           winner ?: document_get_string(json_array_get(attempts, 0), "sandbox"));
    if (others)
        printf("To remove %s:\n  cordon rm -f%s\n", winner ? "the others" : "the forks", others);
}

int command_try(struct invocation *invocation, struct error *error)
{
    const char *parent = invocation->operands.items[0];
    const struct text_list check = TEXT_LIST("sh", "-c", invocation->check);
    struct try_request request = {.forks = invocation->request,
                                  .command = invocation->command,
                                  .check = invocation->check ? check : (struct text_list){0},
                                  .interruption = &interruption,
                                  .forked = announce_forks,
                                  .ended = announce_end};
    request.check_wrapping = check.count - 1;
    request.command.user = take_pointer(&request.forks.user);
    if (!catch_interruptions(error))
        return -1;
    scoped_json json_t *report = cordon_try(&invocation->runtime, parent, &request, error);
    if (!report)
        return -1;
    if (invocation->json)
        output_json(report);
    else
        print_report(report, parent);
    if (interrupted_by)
        return 128 + interrupted_by;
    return document_get_string(report, "winner") ? 0 : EXIT_FAILED;
}
