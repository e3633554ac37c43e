#include "vmm/front/mcp/tool.h"

#include <signal.h>

#include "vmm/host/saves/saving.h"

const char *use_text(const struct use *use, const char *name)
{
    return json_string_value(json_object_get(use->arguments, name));
}

int64_t use_integer(const struct use *use, const char *name, int64_t otherwise)
{
    json_t *value = json_object_get(use->arguments, name);
    return json_is_number(value) ? (int64_t)json_number_value(value) : otherwise;
}

bool use_boolean(const struct use *use, const char *name)
{
    return json_is_true(json_object_get(use->arguments, name));
}

bool use_open_sandbox(struct use *use, struct sandbox *sandbox, struct error *error)
{
    if (!session_open_sandbox(use->session, sandbox, use_text(use, "sandbox"), SANDBOX_USE, error))
        return false;
    answer_set(&use->answer, "sandbox", json_string(sandbox->name));
    if (sandbox_state(sandbox) != SANDBOX_STOPPED)
        return true;
    if (!sandbox_relock(sandbox, SANDBOX_CHANGE, error) || !sandbox_resume(sandbox, false, error))
        return false;
    answer_note(&use->answer, "the sandbox had stopped, and was booted again on its disk, without "
                              "its processes");
    return true;
}

void use_allow_cancelling(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigprocmask(SIG_UNBLOCK, &signals, NULL);
}
