executable(
  'sbx-bench',
  files('benchmark/bulk.c', 'benchmark/latency.c', 'benchmark/load.c', 'benchmark/main.c', 'benchmark/steps.c'),
  files('benchmark/compile.c', 'benchmark/episodes.c', 'benchmark/proxy.c', 'benchmark/snapshots.c'),
  files('benchmark/resets.c'),
  dependencies: libsbx,
)

install_data('gitlab-executor', install_dir: helper_dir, install_mode: 'rwxr-xr-x')

subdir('packaging')
