#pragma once

#include "images/oci/depot.h"

/*
 * `source` is an OCI layout, what `docker save` wrote or a root filesystem; each as a directory, as
 * a tar archive, or as "-" for an archive on stdin. PATH:TAG chooses one of several images.
 */
bool import_image(const struct depot *depot, const char *source, const struct image_name *name,
                  struct error *error);
