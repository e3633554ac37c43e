#include "vmm/front/review/dialogue.h"

#include "vmm/base/path.h"
#include <ctype.h>
#include <string.h>

static int read_answer(FILE *stream, const char *path, const struct hunk_question *question)
{
    scoped_free char *line = NULL;
    for (size_t capacity = 0;;) {
        fprintf(stream, "(%zu/%zu) Apply this to %s [y,n,a,d,q,?]? ", question->index + 1,
                question->count, path);
        if (getline(&line, &capacity, stdin) < 0) {
            fputc('\n', stream);
            return 'q';
        }
        int letter = tolower((unsigned char)line[strspn(line, " \t")]);
        if (letter && strchr("ynadq", letter))
            return letter;
        fputs("y, n: apply this hunk, or do not\n"
              "a, d: the same for the rest of this file too\n"
              "q: ask no more, and apply what was chosen\n",
              stream);
    }
}

bool dialogue_ask(void *context, const struct hunk_question *question)
{
    struct dialogue *dialogue = context;
    dialogue->decided &= question->index > 0;
    if (dialogue->has_quit || dialogue->decided)
        return !dialogue->has_quit && dialogue->answer;

    FILE *stream = dialogue->report.stream;
    scoped_free char *path = path_printable(question->path);
    report_text(&dialogue->report, question->text);
    if (question->hazard)
        fprintf(stream, "caution: %s (%s)\n", path, question->hazard);
    int letter = read_answer(stream, path, question);
    dialogue->has_quit = letter == 'q';
    dialogue->decided = letter == 'a' || letter == 'd';
    dialogue->answer = letter == 'y' || letter == 'a';
    return dialogue->answer;
}
