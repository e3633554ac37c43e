/* GET and POST of /files. Having succeeded, each has replied. */
#pragma once

#include "vmm/front/service/core/http.h"
#include "vmm/host/cordon.h"

bool contents_download(struct http_request *request, struct sandbox *sandbox,
                       const struct guest_place *place, struct error *error);

/* With an empty path, each part of a form names its own file. */
bool contents_upload(struct http_request *request, struct sandbox *sandbox,
                     const struct guest_place *place, struct error *error);
