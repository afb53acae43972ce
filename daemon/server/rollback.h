#pragma once

#include "server/call.h"

int method_rollback(struct call *call, struct error *err);
