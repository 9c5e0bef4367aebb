// llama-server's /infill, which editors' plug-ins use for autocomplete.
#pragma once

#include "server/request.h"

namespace headrace::server {

Request read_infill_request(const Field& body, const Served& served);

}  // namespace headrace::server
