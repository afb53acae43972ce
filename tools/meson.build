executable(
  'sbx-bench',
  files('benchmark/bulk.c', 'benchmark/latency.c', 'benchmark/load.c', 'benchmark/main.c', 'benchmark/steps.c'),
  files('benchmark/compile.c', 'benchmark/proxy.c', 'benchmark/snapshots.c'),
  dependencies: libsbx,
)

subdir('packaging')
