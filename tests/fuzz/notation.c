#include "tests/fuzz/notation.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/files.h"
#include "vmm/base/units.h"

enum {
    DEPTH_LIMIT = 32
};

static void append(struct wire_writer *output, const void *bytes, size_t size)
{
    wire_put_raw(output, bytes, MIN(size, NOTATION_LIMIT - output->size));
}

static uint8_t take_escape(const char **text)
{
    char letter = *(*text)++;
    if (letter == 'x' && isxdigit((uint8_t)(*text)[0]) && isxdigit((uint8_t)(*text)[1])) {
        const char digits[] = {(*text)[0], (*text)[1], '\0'};
        *text += 2;
        return strtoul(digits, NULL, 16);
    }
    return letter == 'n' ? '\n' : letter == 'r' ? '\r' : letter == 't' ? '\t' : letter;
}

static void expand_quoted(const char **text, const char *end, char quote,
                          struct wire_writer *output)
{
    while (*text < end) {
        uint8_t byte = *(*text)++;
        if (byte == (uint8_t)quote)
            break;
        if (byte == '\\' && *text < end)
            byte = take_escape(text);
        append(output, &byte, 1);
    }
}

static void expand_number(const char **text, struct wire_writer *output)
{
    uint64_t number = strtoull(*text, (char **)text, 0);
    append(output, &number, **text == 'b' ? 1 : **text == 'w' ? 2 : **text == 'q' ? 8 : 4);
}

/* Repeats what `output` holds from `start` on. */
static void repeat(struct wire_writer *output, size_t start, uint64_t count)
{
    size_t size = output->size - start;
    size_t total = MIN(size * MIN(count, NOTATION_LIMIT), NOTATION_LIMIT - start);
    output->size = start;
    uint8_t *copies = wire_extend(output, total);
    for (size_t done = size; done < total; done *= 2)
        memcpy(copies + done, copies, MIN(done, total - done));
}

/* Fills the `width` bytes at `start` with the size of what follows them. */
static void set_length(struct wire_writer *output, size_t start, size_t width, bool big_endian)
{
    for (size_t index = 0; index < width && start + width <= output->size; index++)
        output->data[start + (big_endian ? width - 1 - index : index)] =
            (output->size - start - width) >> 8 * index;
}

/* Up to the first closing bracket that is not matched. There is a NUL at `end`. */
static void expand(const char **text, const char *end, int depth, struct wire_writer *output)
{
    static const uint8_t zeros[4];
    for (size_t last = output->size; *text < end;) {
        size_t start = output->size;
        char letter = *(*text)++;
        if (isdigit((uint8_t)letter) || (letter == '-' && isdigit((uint8_t) * *text))) {
            --*text;
            expand_number(text, output);
        } else if (letter == '\'') {
            expand_quoted(text, end, letter, output);
        } else if (letter == '"') {
            append(output, zeros, sizeof zeros);
            expand_quoted(text, end, letter, output);
            append(output, zeros, 1);
            set_length(output, start, sizeof zeros, false);
        } else if (letter && strchr("({<", letter) && depth < DEPTH_LIMIT) {
            size_t width = letter == '{' ? sizeof zeros : 0;
            if (letter == '<' && **text >= '1' && **text <= '4')
                width = *(*text)++ - '0';
            append(output, zeros, width);
            expand(text, end, depth + 1, output);
            set_length(output, start, width, letter == '<');
        } else if (letter && strchr(")}>", letter) && depth > 0) {
            return;
        } else {
            if (letter == '*' && isdigit((uint8_t) * *text))
                repeat(output, last, strtoull(*text, (char **)text, 0));
            if (letter == '#')
                *text = strchrnul(*text, '\n');
            continue;
        }
        last = start;
    }
}

bool notation_try(notation_trial *trial, const uint8_t *text, size_t size)
{
    scoped_writer struct wire_writer ended = {0};
    scoped_writer struct wire_writer input = {0};
    wire_put_raw(&ended, text, size);
    wire_put_u8(&ended, '\0');
    const char *rest = (const char *)ended.data;
    wire_extend(&input, 0);
    expand(&rest, rest + size, 0, &input);
    return trial(wire_reader_of(input.data, input.size));
}

void notation_add_seeds(struct fuzz_seeds *seeds, const char *name, notation_trial *trial)
{
    static const char heading[] = "\n## ";
    scoped_free char *path = text_format("%s/%s.seeds", FUZZ_SOURCES, name);
    scoped_writer struct wire_writer file = {0};
    struct error error;
    fuzz_succeeds(files_read(path, MEBIBYTE, &file, &error));
    const char *end = (const char *)file.data + file.size;
    for (const char *rest = strstr((const char *)file.data, heading); rest;) {
        const char *title = rest + strlen(heading);
        const char *body = strchrnul(title, '\n');
        scoped_free char *seed = text_format("%.*s", (int)(body - title), title);
        rest = strstr(body, heading);
        size_t size = (rest ?: end) - body;
        bool accepted = notation_try(trial, (const uint8_t *)body, size);
        if (accepted == text_starts_with(seed, "bad-"))
            fuzz_fail("%s: the seed %s was %s", path, seed, accepted ? "accepted" : "refused");
        fuzz_add_seed(seeds, seed, body, size);
    }
}

/* Only under libFuzzer, which then leaves every mutation to the function below. */
__attribute__((weak)) size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);

static size_t draw(uint64_t *state, size_t count)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (*state >> 33) % count;
}

/* Small ones choose among cases, and those around a power of two meet limits. Allocated. */
static char *invent_number(uint64_t *state)
{
    if (draw(state, 2))
        return text_format("%zu", draw(state, draw(state, 2) ? 8 : 128));
    uint64_t power = UINT64_C(1) << draw(state, draw(state, 2) ? 20 : 64);
    return text_format("%lld", (long long)(power + draw(state, 3) - 1));
}

static size_t start_of_line(const uint8_t *data, size_t position)
{
    const uint8_t *newline = memrchr(data, '\n', position);
    return newline ? newline + 1 - data : 0;
}

/* Where the run of characters that are among `set`, or with `!among` are not, ends. */
static size_t skip(const uint8_t *data, size_t size, size_t position, const char *set, bool among)
{
    while (position < size && (data[position] && strchr(set, data[position])) == among)
        position++;
    return position;
}

/* libFuzzer's own mutations know nothing of numbers in text, or of lines. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed)
{
    static const char digits[] = "-0123456789";
    uint64_t state = seed;
    size_t kind = draw(&state, 10);
    if (kind >= 5 || size == 0)
        return LLVMFuzzerMutate(data, size, room);
    size_t position = draw(&state, size);
    size_t start =
        kind < 3 ? skip(data, size, position, digits, false) : start_of_line(data, position);
    size_t end = skip(data, size, start, kind < 3 ? digits : "\n", kind < 3);
    scoped_writer struct wire_writer result = {0};
    wire_put_raw(&result, data, start);
    if (kind < 3) {
        scoped_free char *number = invent_number(&state);
        wire_put_raw(&result, number, strlen(number));
    } else if (kind == 3) {
        /* Another line comes before this one. Otherwise this one just goes. */
        size_t other = start_of_line(data, draw(&state, size));
        wire_put_raw(&result, data + other, skip(data, size, other, "\n", false) - other);
        wire_put_u8(&result, '\n');
        end = start;
    }
    wire_put_raw(&result, data + end, size - end);
    if (result.size == 0 || result.size > room)
        return LLVMFuzzerMutate(data, size, room);
    memcpy(data, result.data, result.size);
    return result.size;
}
