/* What every operation on sandboxes needs, and the host that monitors run on. */
#pragma once

#include <sys/types.h>

#include "vmm/base/error.h"
#include "vmm/base/locations.h"
#include "vmm/base/text.h"

enum accelerator {
    ACCELERATOR_KVM,
    ACCELERATOR_EMULATED
};

/* Threads may share one. The process must ignore SIGPIPE, and leave SIGCHLD as it is. */
struct runtime {
    struct locations locations;
    /* For what is started from now on. A running sandbox is reached wherever it runs. */
    enum accelerator accelerator;
    bool accelerator_chosen; /* by the user, not by default */
    bool emulation_announced;
    /* The directory in which a person typed the command; NULL for an agent or a client. */
    const char *typed_in;
    /* Progress and warnings, a line at a time. */
    void (*notify)(const char *message);
    /* Optional, and for one thread. It too is given what runtime_tell has to say. */
    struct text_list *following_notices;
};

bool accelerator_parse(const char *name, enum accelerator *accelerator, struct error *error);
const char *accelerator_name(enum accelerator accelerator);

printf_like(2) void runtime_notify(const struct runtime *runtime, const char *format, ...);

/* For what whoever asked for a command needs to know, even a model. Takes `notice` over. */
void runtime_tell(const struct runtime *runtime, char *notice);

/* True for the emulated host, of which it reminds the user once. */
bool runtime_announce(struct runtime *runtime, enum accelerator accelerator);

/* Fails at once, with the remedy, where guests cannot run. */
bool runtime_check_host(struct runtime *runtime, enum accelerator accelerator, struct error *error);

/* Starts cordon-vmm, and returns a stream to its stdin and stdout. */
int runtime_spawn_monitor(struct runtime *runtime, enum accelerator accelerator,
                          struct error *error);

/* Connects to a monitor's socket. */
int runtime_connect(struct runtime *runtime, enum accelerator accelerator, const char *path,
                    struct error *error);

void runtime_kill_monitor(struct runtime *runtime, enum accelerator accelerator, pid_t monitor);

/* Has a monitor make the checks of this host's KVM that are too slow for every start. */
bool runtime_try_kvm(struct runtime *runtime, struct error *error);
