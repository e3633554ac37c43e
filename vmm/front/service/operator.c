#include "vmm/front/service/operator.h"

#include <errno.h>
#include <sys/socket.h>

#include "vmm/base/document.h"
#include "vmm/base/frame.h"
#include "vmm/base/unix_socket.h"

enum {
    ANSWER_POOLS = 1,
    ANSWER_FAILURE,
    QUESTION_MILLISECONDS = 10000,
    ANSWER_MILLISECONDS = 120000,
};

int operator_listen(const struct runtime *runtime, struct error *error)
{
    scoped_free char *path = service_socket_path(runtime);
    return unix_socket_listen(path, error);
}

static bool send_text(int stream, uint32_t type, const char *text, struct error *error)
{
    scoped_writer struct wire_writer payload = {0};
    wire_put_text(&payload, text);
    return frame_send(stream, type, &payload, error);
}

void operator_answer(struct service *service, int listener)
{
    scoped_fd int stream = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    scoped_writer struct wire_writer buffer = {0};
    struct frame question;
    struct error error, gone;
    if (stream < 0 || !frame_receive(stream, QUESTION_MILLISECONDS, &buffer, &question, &gone))
        return;
    const char *name = wire_get_text(&question.payload);
    if (question.type == OPERATOR_REFRESH_POOL &&
        !service_refresh_pools(service, name[0] ? name : NULL, &error)) {
        send_text(stream, ANSWER_FAILURE, error.message, &gone);
        return;
    }
    scoped_json json_t *pools = service_describe_pools(service);
    scoped_free char *text = json_dumps(pools, JSON_COMPACT);
    send_text(stream, ANSWER_POOLS, text, &gone);
}

json_t *operator_ask(const struct runtime *runtime, enum operator_question question,
                     const char *name, struct error *error)
{
    scoped_free char *path = service_socket_path(runtime);
    scoped_fd int stream = unix_socket_connect(path, 0, error);
    if (stream < 0 && (error->code == ENOENT || error->code == ECONNREFUSED))
        error_set(error, "no service is running on %s; start one with `cordon serve`",
                  runtime->locations.home);
    if (stream < 0)
        return NULL;
    scoped_writer struct wire_writer buffer = {0};
    struct frame answer;
    if (!send_text(stream, question, name, error) ||
        !frame_receive(stream, ANSWER_MILLISECONDS, &buffer, &answer, error)) {
        error_prefix(error, "the service did not answer");
        return NULL;
    }
    const char *text = wire_get_text(&answer.payload);
    json_t *pools = answer.type == ANSWER_POOLS ? json_loads(text, 0, NULL) : NULL;
    if (!pools)
        error_set(error, "%s", text);
    return pools;
}
