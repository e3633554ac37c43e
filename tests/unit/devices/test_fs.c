/* The file device keeps the requests that its server has put off. */
#include "tests/unit/devices/driver.h"

#include <fcntl.h>
#include <linux/fuse.h>
#include <string.h>
#include <unistd.h>

#include "devices/fs/core/session.h"
#include "devices/fs/transport/virtio_fs.h"

enum {
    REQUESTS = 1,
    CACHE_MILLISECONDS = 1,
};

struct reply {
    struct fuse_out_header header;
    struct fuse_entry_out entry;
};

static void ignore_errand(void *context, uint32_t milliseconds)
{
    (void)context, (void)milliseconds;
}

static struct fs_server *plug_in(struct driver *driver)
{
    const struct fs_server_config config = {
        .shares = &(struct fs_share){.name = "share", .host_path = "."},
        .share_count = 1,
        .listener.errand = ignore_errand,
        .live_cache_milliseconds = CACHE_MILLISECONDS,
    };
    struct error error;
    struct fs_server *server = fs_server_create(&config, &error);
    assert_succeeds(server);
    assert_succeeds(driver->device = virtio_fs_create(&driver->wiring, "tag", server, &error));
    return server;
}

/* The reply's length stays 0 until it is answered. */
static const struct reply *ask(struct driver *driver, uint32_t opcode, uint64_t node,
                               const void *body, uint32_t size)
{
    const struct fuse_in_header header = {.opcode = opcode, .nodeid = node, .pid = 2};
    const struct buffer buffers[] = {
        driver_readable(driver, &header, sizeof header),
        driver_readable(driver, body, size),
        driver_writable(driver, sizeof(struct reply)),
    };
    usleep(2 * CACHE_MILLISECONDS * 1000);
    driver_offer(driver, REQUESTS, buffers, ARRAY_LENGTH(buffers));
    memset(buffers[2].bytes, 0, buffers[2].size);
    driver_run(driver);
    return (const struct reply *)buffers[2].bytes;
}

static size_t count_answers(struct driver *driver)
{
    size_t count = 0;
    for (struct vring_used_elem used; driver_take(driver, REQUESTS, &used);)
        count++;
    return count;
}

static void a_request_that_is_put_off_delays_no_other_and_outlives_a_restore(unused_state)
{
    assert_int_equal(mknod("file", S_IFREG | 0644, 0), 0);
    scoped(fs_server_cleanup) struct fs_server *first = NULL, *second = NULL;
    scoped_driver struct driver driver;
    driver_open(&driver);
    first = plug_in(&driver);
    driver_start(&driver, 0);
    const struct fuse_init_in init = {.major = 7, .minor = 41};
    ask(&driver, FUSE_INIT, 0, &init, sizeof init);
    first->errands.proven = true;
    uint64_t share = ask(&driver, FUSE_LOOKUP, FUSE_ROOT_ID, "share", 6)->entry.nodeid;
    assert_true(ask(&driver, FUSE_LOOKUP, share, "file", 5)->entry.attr_valid > 0);
    assert_int_equal(count_answers(&driver), 3);

    assert_int_equal(unlink("file"), 0);
    const struct reply *waiting = ask(&driver, FUSE_GETATTR, share, "", 1);
    assert_true(ask(&driver, FUSE_GETATTR, FUSE_ROOT_ID, "", 1)->header.len > 0);
    assert_int_equal(count_answers(&driver), 1);

    scoped_writer struct wire_writer saved = {0};
    struct error error;
    driver_unplug(&driver, &saved);
    second = plug_in(&driver);
    assert_succeeds(driver_restore(&driver, saved.data, saved.size, &error));
    driver_run(&driver);
    assert_int_equal(count_answers(&driver), 0);

    static struct fs_errand errand;
    assert_true(fs_server_take_errand(second, &errand));
    fs_server_end_errand(second, true);
    virtio_wake((struct virtio *)driver.device);
    driver_run(&driver);
    assert_int_equal(count_answers(&driver), 1);
    assert_true(waiting->header.len > 0 && waiting->header.error == 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(a_request_that_is_put_off_delays_no_other_and_outlives_a_restore),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
