#pragma once

#include "server/call.h"

int method_diff(struct call *call, struct error *err);
