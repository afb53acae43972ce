ctl_units = declare_dependency(sources: files('units.c'), dependencies: libsbx)

# sbxctl's start-up is part of every `sbxctl run`, so it links nothing but cJSON and libc.
sbxctl = executable(
  'sbxctl',
  files(
    'advice.c',
    'approvals.c',
    'audit.c',
    'cache.c',
    'cache_store.c',
    'child.c',
    'collect.c',
    'command.c',
    'complete.c',
    'cp.c',
    'create.c',
    'derivation.c',
    'derivation_build.c',
    'diff.c',
    'doctor.c',
    'doctor_host.c',
    'exec.c',
    'forward.c',
    'help.c',
    'image.c',
    'image_export.c',
    'image_import.c',
    'image_pull.c',
    'info.c',
    'invocation.c',
    'job.c',
    'main.c',
    'manual.c',
    'mcp.c',
    'mount.c',
    'output.c',
    'parse.c',
    'policy.c',
    'progress.c',
    'recipe.c',
    'relay.c',
    'request.c',
    'run.c',
    'sandboxes.c',
    'session.c',
    'snapshot.c',
    'standalone.c',
    'suggest.c',
    'table.c',
    'terminal.c',
    'transfer.c',
    'upkeep.c',
  ),
  dependencies: [ctl_units, libsbx, mcp],
  install: true,
)

if meson.can_run_host_binaries()
  custom_target(
    output: 'sbxctl.1',
    command: [sbxctl, 'manual'],
    capture: true,
    install: true,
    install_dir: get_option('mandir') / 'man1',
  )
endif
install_man('../../docs/sbxd.8')

install_data('completion.bash', rename: 'sbxctl', install_dir: get_option('datadir') / 'bash-completion/completions')
install_data('completion.zsh', rename: '_sbxctl', install_dir: get_option('datadir') / 'zsh/site-functions')
