/*
 * A virtio-fs server cannot notify its guest. To raise an inotify event for a host edit,
 * guest-init sets the file's mtime, and only that, to this time. The server leaves the file alone
 * and answers with its present attributes, in read-only shares too.
 */
#pragma once

enum {
    FS_TOUCH_SECONDS = 7,
    FS_TOUCH_NANOSECONDS = 707070707,
    /* For a file that no name leads to any more, where the first would be answered with ESTALE. */
    FS_TOUCH_DISPLACED_NANOSECONDS = 707070708,
};
