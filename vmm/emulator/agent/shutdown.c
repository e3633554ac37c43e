#include "vmm/emulator/agent/shutdown.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/files.h"

/* By name, as a command that runs here may have started some of its own. */
static bool is_monitor(const char *process)
{
    scoped_free char *path = text_format("/proc/%s/stat", process);
    scoped_writer struct wire_writer status = {0};
    struct error gone;
    return files_read(path, 4096, &status, &gone) &&
           strstr((char *)status.data, " (cordon-vmm) ") && !strstr((char *)status.data, ") Z ");
}

size_t shutdown_signal_monitors(void)
{
    scoped_text_list struct text_list names = {0};
    struct error ignored;
    size_t count = 0;
    files_list("/proc", &names, &ignored);
    for (size_t index = 0; index < names.count; index++) {
        pid_t process = (pid_t)strtol(names.items[index], NULL, 10);
        count += process > 1 && is_monitor(names.items[index]) && kill(process, SIGTERM) == 0;
    }
    return count;
}
