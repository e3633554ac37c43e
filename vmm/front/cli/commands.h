/* One entry point per command; struct command says what each kind returns. */
#pragma once

#include "vmm/front/arguments/invocation.h"

int command_run(struct invocation *invocation, struct error *error);
int command_exec(struct invocation *invocation, struct error *error);

int command_create(struct invocation *invocation, struct error *error);
int command_fork(struct invocation *invocation, struct error *error);
int command_pause(struct invocation *invocation, struct error *error);
int command_resume(struct invocation *invocation, struct error *error);
int command_rollback(struct invocation *invocation, struct error *error);
int command_discard(struct invocation *invocation, struct error *error);
int command_remove(struct invocation *invocation, struct error *error);
int command_collect(struct invocation *invocation, struct error *error);

int command_list(struct invocation *invocation, struct error *error);
int command_logs(struct invocation *invocation, struct error *error);
int command_verify(struct invocation *invocation, struct error *error);
int command_audit(struct invocation *invocation, struct error *error);
int command_copy(struct invocation *invocation, struct error *error);
int command_forward(struct invocation *invocation, struct error *error);

int command_allow(struct invocation *invocation, struct error *error);
int command_revoke(struct invocation *invocation, struct error *error);

int command_snapshot_create(struct invocation *invocation, struct error *error);
int command_snapshot_list(struct invocation *invocation, struct error *error);
int command_snapshot_remove(struct invocation *invocation, struct error *error);
int command_snapshot_export(struct invocation *invocation, struct error *error);
int command_snapshot_import(struct invocation *invocation, struct error *error);

int command_policy(struct invocation *invocation, struct error *error);
int command_trust(struct invocation *invocation, struct error *error);

int command_doctor(struct invocation *invocation, struct error *error);
int command_emulate(int count, char **arguments);
