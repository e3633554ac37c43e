#include "tests/unit/unit.h"

#include <sys/eventfd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/loop.h"

struct scene {
    struct loop loop;
    struct loop_watch *watches[2];
    unsigned calls;
    uint32_t events;
};

static void record(void *context, uint32_t events)
{
    struct scene *scene = context;
    scene->calls++;
    scene->events = events;
}

static void record_and_free_both(void *context, uint32_t events)
{
    struct scene *scene = context;
    record(scene, events);
    for (size_t index = 0; index < 2; index++) {
        loop_close_watch(&scene->loop, scene->watches[index]);
        free_pointer(&scene->watches[index]);
    }
}

static void only_the_events_of_interest_are_reported(unused_state)
{
    struct scene scene = {0};
    struct error error;
    assert_succeeds(loop_open(&scene.loop, &error));
    struct loop_watch watch = {eventfd(0, 0), record, &scene, 0};
    const uint32_t interests[] = {EPOLLIN, EPOLLIN | EPOLLOUT, 0, EPOLLOUT};
    for (size_t index = 0; index < ARRAY_LENGTH(interests); index++) {
        scene.events = 0;
        loop_watch(&scene.loop, &watch, interests[index]);
        loop_run_once(&scene.loop, 0);
        assert_int_equal(scene.events, interests[index] & EPOLLOUT);
    }
    loop_close_watch(&scene.loop, &watch);
    loop_close(&scene.loop);
}

static void a_callback_may_free_a_watch_that_is_also_ready(unused_state)
{
    struct scene scene = {0};
    struct error error;
    assert_succeeds(loop_open(&scene.loop, &error));
    for (size_t index = 0; index < 2; index++) {
        scene.watches[index] = allocate(1, sizeof(struct loop_watch));
        *scene.watches[index] = (struct loop_watch){eventfd(1, 0), record_and_free_both, &scene, 0};
        loop_watch(&scene.loop, scene.watches[index], EPOLLIN);
    }
    loop_run_once(&scene.loop, 0);
    assert_int_equal(scene.calls, 1);
    loop_close(&scene.loop);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_events_of_interest_are_reported),
        cmocka_unit_test(a_callback_may_free_a_watch_that_is_also_ready),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
