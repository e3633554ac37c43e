#include "vmm/jail/survey.h"

#include <unistd.h>

#include "vmm/base/frame.h"
#include "vmm/jail/jail.h"
#include "vmm/shared/control/control.h"

bool jail_survey(const struct jail_plan *plan, struct jail_report *report, struct error *error)
{
    struct jail jail;
    struct jail_plan lenient = *plan;
    lenient.required = JAIL_ACCEPT_WEAK;
    if (!jail_start(&jail, &lenient, error))
        return false;
    jail_await_limits(&jail);
    *report = jail.report;
    jail_cancel(&jail);
    return true;
}

void jail_survey_if_asked(enum jail_profile profile, int count, char **arguments)
{
    if (count != 2 || !text_equal(arguments[1], JAIL_SURVEY_ARGUMENT))
        return;
    const struct jail_plan plan = {.profile = profile, .limits.memory = UINT32_MAX};
    struct wire_writer request = {0};
    struct wire_writer answer = {0};
    struct jail_report report;
    struct error error;
    bool done = frame_receive(STDIN_FILENO, -1, &request, &(struct frame){0}, &error) &&
                jail_survey(&plan, &report, &error);
    if (done)
        jail_report_encode(&report, &answer);
    else
        wire_put_text(&answer, error.message);
    _exit(!frame_send(STDIN_FILENO, done ? CONTROL_DONE : CONTROL_FAILED, &answer, &error));
}
