/*
 * usage: cordon-reader DIRECTORY LAYERS
 *
 * Only vmm/host/reader starts it. Questions come on stdin, a socket, and stdout is a guest's
 * account of its changes. This process stays outside the jail, to say on stderr why the child
 * ended.
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "vmm/confined/review/answers.h"
#include "vmm/confined/review/confinement.h"
#include "vmm/jail/survey.h"

static bool serve(void *directory, struct error *error)
{
    return answers_serve(STDIN_FILENO, STDOUT_FILENO, directory, error);
}

int main(int count, char **arguments)
{
    struct error error;
    prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0);
    jail_survey_if_asked(JAIL_READER, count, arguments);
    if (count != 3)
        return 2;
    if (confinement_run_reader(serve, arguments[1], strtoul(arguments[2], NULL, 10), &error))
        return 0;
    fputs(error.message, stderr);
    return 1;
}
