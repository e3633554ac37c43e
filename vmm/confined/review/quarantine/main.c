#include "vmm/confined/review/quarantine/quarantine.h"
#include "vmm/jail/survey.h"

int main(int count, char **arguments)
{
    jail_survey_if_asked(JAIL_PROGRAM, count, arguments);
    return count < 7 ? 2 : quarantine_run(arguments);
}
