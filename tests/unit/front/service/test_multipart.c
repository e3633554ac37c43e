#include <errno.h>
#include <string.h>
#include <sys/param.h>

#include "tests/unit/unit.h"
#include "vmm/front/service/envd/multipart.h"

#define TYPE "multipart/form-data; charset=utf-8; boundary=\"edge\""
#define PART(parameters) "--edge\r\nContent-Disposition: form-data; " parameters "\r\n\r\n"

struct trickle {
    struct wire_reader rest;
    size_t step;
};

static ssize_t trickle_read(void *context, void *buffer, size_t size, struct error *error)
{
    (void)error;
    struct trickle *trickle = context;
    size = MIN(MIN(size, trickle->step), trickle->rest.size);
    wire_get_raw(&trickle->rest, buffer, size);
    return (ssize_t)size;
}

/* Writes each part as [FILENAME]CONTENTS. */
static bool summarise(const char *type, const char *body, size_t step, struct wire_writer *summary,
                      struct error *error)
{
    struct trickle trickle = {wire_reader_of(body, strlen(body)), step};
    scoped_multipart struct multipart form = {0};
    if (!multipart_open(&form, type, trickle_read, &trickle, error))
        return false;
    for (bool found; multipart_next(&form, &found, error);) {
        if (!found) {
            wire_put_u8(summary, '\0');
            return true;
        }
        const char *filename = form.filename ?: "";
        wire_put_u8(summary, '[');
        wire_put_raw(summary, filename, strlen(filename));
        wire_put_u8(summary, ']');
        for (struct wire_reader piece = {.size = 1}; piece.size > 0;) {
            if (!multipart_read(&form, &piece, error))
                return false;
            wire_put_raw(summary, piece.data, piece.size);
        }
    }
    return false;
}

static void parts_are_the_same_however_they_arrive(unused_state)
{
    static const char body[] = "preamble\r\n" PART("name=file; filename=a") "x\r\n--edg\r\n-\r\n" //
        PART("name=\"a;filename=no\"") "\r\n"                                                     //
        PART("filename=\"%22\\\\\\\"\\n; é\"; name=\"file\"") "\r\n\r\n--edge--";
    for (size_t step = 1; step < sizeof body; step++) {
        struct error error;
        scoped_writer struct wire_writer summary = {0};
        assert_succeeds(summarise(TYPE, body, step, &summary, &error));
        assert_string_equal((char *)summary.data, "[a]x\r\n--edg\r\n-[][\"\\\"\\n; é]\r\n");
    }
}

static void assert_malformed(const char *type, const char *body, const char *reason)
{
    struct error error;
    scoped_writer struct wire_writer summary = {0};
    assert_false(summarise(type, body, 1000, &summary, &error));
    assert_int_equal(error.code, EINVAL);
    assert_non_null(strstr(error.message, reason));
}

static void a_body_that_is_cut_anywhere_is_refused(unused_state)
{
    for (char body[] = PART("name=file") "contents\r\n--edge--"; body[0];) {
        body[strlen(body) - 1] = '\0';
        assert_malformed(TYPE, body, "ends before");
    }
}

static void bad_heads_are_refused(unused_state)
{
    assert_malformed("multipart/form-data; boundary=", "", "no boundary");
    assert_malformed(TYPE, "--edge\r\n\r\nx\r\n--edge--", "no Content-Disposition");
    char endless[40000] = "--edge\r\n";
    memset(endless + strlen(endless), 'x', sizeof endless / 2);
    assert_malformed(TYPE, endless, "too long");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(parts_are_the_same_however_they_arrive),
        cmocka_unit_test(a_body_that_is_cut_anywhere_is_refused),
        cmocka_unit_test(bad_heads_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
