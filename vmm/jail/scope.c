#include "vmm/jail/scope.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/clock.h"
#include "vmm/base/unix_socket.h"
#include "vmm/base/wire.h"

enum {
    PATIENCE_MILLISECONDS = 25000,
    MESSAGE_LIMIT = 16 << 20,

    /* From the D-Bus specification. */
    FIXED_HEADER_SIZE = 16,
    TYPE_CALL = 1,
    TYPE_ERROR = 3,
    TYPE_SIGNAL = 4,
    FIELD_PATH = 1,
    FIELD_INTERFACE = 2,
    FIELD_MEMBER = 3,
    FIELD_DESTINATION = 6,
    FIELD_SIGNATURE = 8,
};

int scope_connect(const char *socket_path, struct error *error)
{
    scoped_fd int manager =
        access(socket_path, W_OK) < 0 ? -1 : unix_socket_connect(socket_path, SOCK_NONBLOCK, error);
    struct ucred peer;
    if (manager < 0 ||
        getsockopt(manager, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) < 0) {
        error_set_errno(error, "cannot reach systemd at %s", socket_path);
        error_append(error, "; run `sudo loginctl enable-linger $USER`, which starts it");
        return -1;
    }
    /* It would take our process identifiers for those of other processes. */
    if (peer.pid == 0) {
        error_set(error, "systemd is outside Cordon's PID namespace; run Cordon outside it too");
        return -1;
    }
    return take_fd(&manager);
}

static void align(struct wire_writer *message, size_t boundary)
{
    while (message->size % boundary)
        wire_put_u8(message, 0);
}

static void put_number(struct wire_writer *message, uint32_t number)
{
    align(message, 4);
    wire_put_u32(message, number);
}

static void put_string(struct wire_writer *message, const char *text)
{
    put_number(message, strlen(text));
    wire_put_raw(message, text, strlen(text) + 1);
}

static void put_signature(struct wire_writer *message, const char *signature)
{
    wire_put_u8(message, strlen(signature));
    wire_put_raw(message, signature, strlen(signature) + 1);
}

/* An array of structures, or the header's fields. Its length leaves out the padding. */
static void put_array(struct wire_writer *message, const struct wire_writer *members)
{
    put_number(message, members->size);
    align(message, 8);
    if (members->size > 0)
        wire_put_raw(message, members->data, members->size);
}

static void put_field(struct wire_writer *fields, uint8_t code, const char *type, const char *text)
{
    align(fields, 8);
    wire_put_u8(fields, code);
    put_signature(fields, type);
    (code == FIELD_SIGNATURE ? put_signature : put_string)(fields, text);
}

static void begin_property(struct wire_writer *properties, const char *name, const char *type)
{
    align(properties, 8);
    put_string(properties, name);
    put_signature(properties, type);
}

static void put_text_property(struct wire_writer *properties, const char *name, const char *text)
{
    begin_property(properties, name, "s");
    put_string(properties, text);
}

static void put_limit(struct wire_writer *properties, const char *name, uint64_t limit)
{
    begin_property(properties, name, "t");
    align(properties, 8);
    wire_put_u64(properties, limit);
}

static void put_arguments(struct wire_writer *body, const struct scope *scope)
{
    scoped_writer struct wire_writer properties = {0};
    put_text_property(&properties, "Description", "A jailed process of a Cordon sandbox");
    put_text_property(&properties, "Slice", scope->slice);
    put_text_property(&properties, "CollectMode", "inactive-or-failed");
    put_limit(&properties, "CPUQuotaPerSecUSec", scope->limits.cpus * UINT64_C(1000000));
    put_limit(&properties, "MemoryMax", scope->limits.memory);
    put_limit(&properties, "TasksMax", scope->limits.threads);
    begin_property(&properties, "PIDs", "au");
    put_number(&properties, sizeof(uint32_t));
    put_number(&properties, scope->process);

    put_string(body, scope->name);
    put_string(body, "fail"); /* if there is a job for that name already */
    put_array(body, &properties);
    put_array(body, &(struct wire_writer){0}); /* other units to start with it */
}

static void put_call(struct wire_writer *message, const struct scope *scope)
{
    scoped_writer struct wire_writer fields = {0};
    put_field(&fields, FIELD_PATH, "o", "/org/freedesktop/systemd1");
    put_field(&fields, FIELD_INTERFACE, "s", "org.freedesktop.systemd1.Manager");
    put_field(&fields, FIELD_MEMBER, "s", "StartTransientUnit");
    put_field(&fields, FIELD_DESTINATION, "s", "org.freedesktop.systemd1");
    put_field(&fields, FIELD_SIGNATURE, "g", "ssa(sv)a(sa(sv))");
    scoped_writer struct wire_writer body = {0};
    put_arguments(&body, scope);

    /* Little-endian, with no flags, in version 1, and with the serial number 1. */
    wire_put_raw(message, (const uint8_t[]){'l', TYPE_CALL, 0, 1}, 4);
    put_number(message, body.size);
    put_number(message, 1);
    put_array(message, &fields);
    align(message, 8);
    wire_put_raw(message, body.data, body.size);
}

struct conversation {
    int manager, lifeline;
    int64_t deadline;
};

static bool tell(const struct conversation *conversation, const void *bytes, size_t size,
                 struct error *error)
{
    return send(conversation->manager, bytes, size, MSG_NOSIGNAL) == (ssize_t)size ||
           failure_errno(error, "cannot write to systemd");
}

static bool receive(const struct conversation *conversation, void *buffer, size_t size,
                    struct error *error)
{
    for (size_t done = 0; done < size;) {
        struct pollfd watched[] = {{.fd = conversation->manager, .events = POLLIN},
                                   {.fd = conversation->lifeline}};
        int64_t left = conversation->deadline - clock_milliseconds();
        if (left <= 0 || poll(watched, ARRAY_LENGTH(watched), (int)left) == 0)
            return failure(error, "systemd does not answer");
        if (watched[1].revents)
            return failure(error, "the process has ended");
        ssize_t count = recv(conversation->manager, (char *)buffer + done, size - done, 0);
        if (count == 0 || (count < 0 && errno != EAGAIN))
            return failure(error, "systemd hung up");
        done += count > 0 ? count : 0;
    }
    return true;
}

/* systemd asks the kernel who we are. It answers the first two lines, with DATA and with OK. */
static bool introduce(const struct conversation *conversation, struct error *error)
{
    static const char greeting[] = "\0AUTH EXTERNAL\r\nDATA\r\nBEGIN\r\n";
    if (!tell(conversation, greeting, sizeof greeting - 1, error))
        return false;
    scoped_writer struct wire_writer answers = {0};
    for (int lines = 0; lines < 2; lines += answers.data[answers.size - 1] == '\n') {
        if (!receive(conversation, wire_extend(&answers, 1), 1, error))
            return false;
    }
    return memmem(answers.data, answers.size, "\nOK ", 4) ||
           failure(error, "systemd does not accept this user");
}

static bool mentions(const struct wire_writer *message, const char *text)
{
    return memmem(message->data, message->size, text, strlen(text) + 1) != NULL;
}

/* On this socket, systemd tells of every unit and job without being asked. */
static bool await_job(const struct conversation *conversation, const char *name,
                      struct error *error)
{
    for (;;) {
        uint8_t fixed[FIXED_HEADER_SIZE];
        if (!receive(conversation, fixed, sizeof fixed, error))
            return false;
        struct wire_reader sizes = wire_reader_of(fixed + 4, sizeof fixed - 4);
        size_t body_size = wire_get_u32(&sizes);
        wire_get_u32(&sizes);
        size_t fields_size = ((size_t)wire_get_u32(&sizes) + 7) / 8 * 8;
        if (fixed[0] != 'l' || fields_size == 0 || fields_size + body_size > MESSAGE_LIMIT)
            return failure(error, "systemd's answer is malformed");
        scoped_writer struct wire_writer rest = {0};
        if (!receive(conversation, wire_extend(&rest, fields_size + body_size),
                     fields_size + body_size, error))
            return false;
        if (fixed[1] == TYPE_SIGNAL && mentions(&rest, "JobRemoved") && mentions(&rest, name))
            return true;
        if (fixed[1] == TYPE_ERROR) {
            struct wire_reader body = wire_reader_of(rest.data + fields_size, body_size);
            const struct wire_reader reason = wire_get_bytes(&body);
            return failure(error, "systemd refused a scope: %.*s", (int)reason.size,
                           reason.size > 0 ? (const char *)reason.data : "");
        }
    }
}

bool scope_start(int manager, const struct scope *scope, int lifeline, struct error *error)
{
    const struct conversation conversation = {manager, lifeline,
                                              clock_milliseconds() + PATIENCE_MILLISECONDS};
    scoped_writer struct wire_writer call = {0};
    put_call(&call, scope);
    return introduce(&conversation, error) && tell(&conversation, call.data, call.size, error) &&
           await_job(&conversation, scope->name, error);
}
