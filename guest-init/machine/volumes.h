/*
 * Container runtimes keep their layers in overlays, whose upper folder cannot be on an overlay such
 * as our root. They would copy every layer whole instead, so their storage is put on the bare disk.
 */
#pragma once

/* At boot. Leaves alone an image that has no /var/lib, and any folder in which it has files. */
void volumes_mount(const char *disk, const char *root);
