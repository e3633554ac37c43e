/*
 * A virtio-fs server cannot notify its guest. To raise an inotify event for a host edit,
 * guest-init sets the file's mtime, and only that, to this time. The server leaves the file alone
 * and answers with its present attributes, in read-only shares too.
 */
#pragma once

enum {
    FS_TOUCH_SECONDS = 7,
    FS_TOUCH_NANOSECONDS = 707070707,
};
