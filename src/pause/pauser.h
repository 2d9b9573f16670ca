/* pauser.h - the process that holds threads at their hits. */
#pragma once

#include "pause/board.h"

/* In a new child of the main process. */
_Noreturn void pauser_run(const struct pause_setup *setup, int main_pid);
