/* The bash tool, and the named shells that it runs in. */
#pragma once

#include "guest/control.h"
#include "guest/shell.h"

/* Adds the shell `main`, and may start it ahead of its first call. A failure is left for that call to report. */
void bash_add_main(bool start);

/* To be called when sbx-init's environment has changed. */
void bash_update_environment(void);

call_starter bash_run;
call_starter bash_close_shell;
call_task bash_list_shells;

/* NULL if it has been closed. */
struct shell *bash_main_shell(void);

/*
 * A call is answered before its shell has sent its exports. No later request may be served until this is true, or it
 * could end the shell or save it without them. control_resume() follows a false.
 */
bool bash_is_settled(void);
