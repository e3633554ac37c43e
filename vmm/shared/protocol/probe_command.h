/*
 * The inside half of `cordon verify`, which runs guest-init as an ordinary command so that it
 * needs nothing from the image. Shared with the host.
 *
 *   read PATH SIZE SECONDS NANOSECONDS   open a file that has this size and modification time
 *   write PATH                           open a file for writing, and write nothing
 *   create PATH, remove PATH             an empty file
 *   connect NAME PORT                    send one line by TCP
 *   network-card                         find one
 *   environment                          print it, with a NUL after each variable
 */
#pragma once

#define PROBE_PROGRAM "/proc/1/exe"
#define PROBE_COMMAND "probe"

/* Exit statuses that nothing else gives, so that a probe that did not run is never a pass. */
enum probe_outcome {
    PROBE_GOT_THROUGH = 40,
    PROBE_WAS_STOPPED = 41,
    PROBE_BROKE = 42
};
