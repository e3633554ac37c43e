/* Starting a command's main process. Whatever may block is done in the child. */
#pragma once

#include <sys/ioctl.h>
#include <sys/types.h>

#include "guest-init/system/cgroups.h"
#include "vmm/base/error.h"
#include "vmm/base/text.h"

struct spawn_request {
    struct text_list arguments;
    struct text_list environment;
    const char *user;      /* as for user_find */
    const char *directory; /* relative to the default one; may be empty */
    bool has_workspace;
    bool terminal;
    bool merge_output;
    struct winsize size;
};

/* Our ends of the child's descriptors: non-blocking, or -1. */
struct spawned {
    pid_t process;
    int streams[3]; /* a terminal's master is the first two; merged output has no third */
    int terminal;   /* its other side, held so that the master outlasts a gap between opens */
    int report;     /* readable once the child has executed the command or given up */
};

/* Starts it in a new cgroup. Unless this fails, `cgroup` must be released. */
bool spawn_process(const struct spawn_request *request, struct cgroups *cgroups, uint64_t *cgroup,
                   struct spawned *spawned, struct error *error);

struct spawn_report {
    bool gave_up;
    int status; /* 126, 127, or 0 if it is Cordon that failed */
    int code;   /* EUSERS if the user is unknown, otherwise EINVAL */
    char complaint[1024];
};

/* Leaves `report` zeroed unless the child gave up. */
void spawn_read_report(int fd, struct spawn_report *report);
