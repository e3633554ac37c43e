#include <arpa/inet.h>
#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/unit/unit.h"
#include "vmm/base/cleanup.h"
#include "vmm/host/commands/loopback.h"

/* Returns the accepted end. */
static int connect_from(int client, int family)
{
    struct sockaddr_in address = {AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    scoped_fd int listener = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(bind(listener, (struct sockaddr *)&address, size), 0);
    assert_int_equal(listen(listener, 1), 0);
    assert_int_equal(getsockname(listener, (struct sockaddr *)&address, &size), 0);
    struct sockaddr_in6 mapped = {.sin6_family = AF_INET6, .sin6_port = address.sin_port};
    inet_pton(AF_INET6, "::ffff:127.0.0.1", &mapped.sin6_addr);
    assert_int_equal(family == AF_INET ? connect(client, (struct sockaddr *)&address, size)
                                       : connect(client, (struct sockaddr *)&mapped, sizeof mapped),
                     0);
    return accept(listener, NULL, NULL);
}

static void a_client_is_known_until_it_closes(unused_state)
{
    static const int families[] = {AF_INET, AF_INET6};
    for (size_t index = 0; index < ARRAY_LENGTH(families); index++) {
        scoped_fd int client = socket(families[index], SOCK_STREAM, 0);
        if (client < 0 && errno == EAFNOSUPPORT)
            continue;
        scoped_fd int accepted = connect_from(client, families[index]);
        struct error error;
        uid_t user = -1;
        assert_int_equal(shutdown(client, SHUT_WR), 0);
        assert_succeeds(loopback_find_peer(accepted, &user, &error));
        assert_int_equal(user, geteuid());

        close_fd(&client);
        assert_false(loopback_find_peer(accepted, &user, &error));
        assert_int_equal(error.code, ENOENT);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_client_is_known_until_it_closes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
