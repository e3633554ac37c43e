#include "vmm/front/cli/guidance.h"

#include <string.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/spelling.h"
#include "vmm/front/arguments/output.h"

struct pair {
    const char *key;
    const char *value;
};

/* Each goes above the command that opens its part of the list. */
static const struct pair headings[] = {
    {"run", "Sandboxes"},     {"fork", "Branches"},    {"pause", "Saving"},    {"policy", "Rules"},
    {"image pull", "Images"}, {"serve", "For agents"}, {"gc", "This machine"}, {0},
};

/* What other tools call our commands. */
static const struct pair synonyms[] = {
    {"list", "ls"},
    {"ps", "ls"},
    {"remove", "rm"},
    {"delete", "rm"},
    {"kill", "rm"},
    {"stop", "pause"},
    {"start", "resume"},
    {"copy", "cp"},
    {"shell", "exec"},
    {"images", "image ls"},
    {"snapshots", "snapshot ls"},
    {"pull", "image pull"},
    {0},
};

static const char *look_up(const struct pair *pairs, const char *key)
{
    while (pairs->key && !text_equal(pairs->key, key))
        pairs++;
    return pairs->value;
}

bool guidance_is_asked(const char *word)
{
    return text_equal(word, "help") || text_equal(word, "--help") || text_equal(word, "-h");
}

/* `group` is empty, or a word and a space, such as "snapshot ". */
static void print_commands(FILE *stream, const struct command *commands, size_t count,
                           const char *group)
{
    fprintf(stream, "usage: cordon %sCOMMAND [OPTIONS] [ARGUMENTS]\n\n", group);
    if (!group[0])
        fputs("Runs agents and untrusted commands in microVMs. To begin, in a project:\n"
              "`cordon doctor`, then `cordon run -- ls`.\n",
              stream);
    for (size_t index = 0; index < count; index++) {
        const char *heading = look_up(headings, commands[index].name);
        if (heading && !group[0])
            fprintf(stream, "\n%s:\n", heading);
        if (text_starts_with(commands[index].name, group))
            fprintf(stream, "  %-16s %s\n", commands[index].name, commands[index].summary);
    }
    fprintf(stream, "\n`cordon %sCOMMAND --help` lists a command's options.\n", group);
}

/* Adds the words that can follow `group`. */
static void list_next_words(const struct command *commands, size_t count, const char *group,
                            struct text_list *words)
{
    for (size_t index = 0; index < count; index++) {
        if (!text_starts_with(commands[index].name, group))
            continue;
        const char *rest = commands[index].name + strlen(group);
        text_list_take(words, text_format("%.*s", (int)strcspn(rest, " "), rest));
    }
}

static char *explain_unknown(const char *group, const char *word, const struct text_list *valid)
{
    if (word[0] == '-')
        return text_format("%s needs a command before it; see `cordon %s--help`", word, group);
    const char *meant = look_up(synonyms, word);
    if (!meant || (group[0] && !text_list_contains(valid, meant)))
        meant = spelling_likely(word, valid);
    if (meant)
        return text_format("there is no command '%s%s'; did you mean `cordon %s%s`?", group, word,
                           group, meant);
    return text_format("there is no command '%s%s'; see `cordon %s--help`", group, word, group);
}

int guidance_answer(const struct command *commands, size_t count, char *const *words)
{
    if (text_equal(words[0], "--version") || text_equal(words[0], "version"))
        return puts("cordon " CORDON_VERSION) < 0;
    bool asked = guidance_is_asked(words[0]);
    words += asked;

    scoped_free char *prefix = text_format("%s ", words[0] ?: "");
    scoped_text_list struct text_list valid = {0};
    list_next_words(commands, count, prefix, &valid);
    const char *group = valid.count > 0 ? prefix : "";
    const char *word = words[valid.count > 0];
    if (guidance_is_asked(word) ||
        (asked && (!word || word[0] == '-' || text_equal(word, "version")))) {
        print_commands(stdout, commands, count, group);
        return 0;
    }
    if (!word) {
        print_commands(stderr, commands, count, group);
        return EXIT_MISUSED;
    }
    if (!group[0])
        list_next_words(commands, count, "", &valid);
    scoped_free char *message = explain_unknown(group, word, &valid);
    return output_misuse(message);
}
